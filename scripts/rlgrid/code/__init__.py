"""The user's code: its snapshots, and which runs an edit has outdated.

| Module | Job |
| `draft.py`, `editable.py` | Take a snapshot |
| `worktree.py`, `keeps.py` | Tell which of the files that a job read have changed |
| `stored.py`, `editions.py`, `evaluations.py` | Choose the folder of each run and evaluation |
| `differences.py` | Find what a study's finished runs differ in |
| `old_formats.py` | Upgrade what formats 1 and 2 stored about code |
"""
