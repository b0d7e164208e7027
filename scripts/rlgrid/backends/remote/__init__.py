"""The executor of Slurm and Batch: `sending.py`, and on top of it `following.py`, `cancelling.py`.

The plugins' own executors do not follow jobs here, since each has states in which it waits for
ever, and neither can adopt the jobs of a driver that died.
"""
