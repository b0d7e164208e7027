"""The user's code: its snapshots, and which runs an edit has outdated."""
