"""One attempt at one run: lock, GPUs, processes, signals and result.

The runner reads `run.json`, never the study file, which may have been edited since. It starts once
per job, often as a fork, so it imports nothing that is heavy or starts a thread.
"""
