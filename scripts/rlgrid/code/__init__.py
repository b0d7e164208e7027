"""The user's code: its snapshots, and which runs an edit has outdated.

`draft.py` takes a snapshot. `worktree.py` tells which of the files that a job read have changed.
From that, `editions.py` chooses each run's folder among those that `stored.py` finds.
"""
