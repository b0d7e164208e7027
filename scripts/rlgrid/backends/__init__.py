"""Where jobs run: this machine, Slurm, AWS Batch or another cluster.

A job goes through these modules in turn:

- `patches/` takes over Snakemake's scheduler, and calls the driver's `hooks` around each job.
- `packing` gathers ready jobs into seed groups and packs.
- `remote/` sends them to a queue or adopts them, and then follows and cancels them.
- `queues` and `packed_runs` turn the queue's answers into a state for each run.
- `retries` decides whether a job that ended without its result is sent again.
"""
