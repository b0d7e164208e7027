"""The user's code: which files a run can reach, their snapshots, and which runs are outdated."""
