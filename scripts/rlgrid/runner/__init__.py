"""The runner: rlgrid's process inside a job.

`job.py` takes the locks and hands over to `training.py`, `evaluation.py` or `checkup.py`. They use:

    attempts/    one start of a trainer, from preparing its folder to recording its end
    devices/     the GPUs and cores that a run gets
    software/    its Python, conda environment or container
    processes/   the command of each of its processes; starting and killing them
    nodes/       runs that span several machines

The runner reads `run.json`, never the study file, which may have been edited since. It starts once
per job, often as a fork, so it imports nothing that is heavy or starts a thread.
"""
