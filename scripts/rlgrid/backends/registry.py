"""The list of backends. They are named and not imported, so `rlgrid status` loads no Snakemake."""

from typing import NamedTuple


class Registration(NamedTuple):
    backend: str  # a subclass of `base.Backend`, which only the driver imports
    queue: str | None = None  # a module with the functions of `queues.Queue`, if jobs are followed


# By the name of Snakemake's executor, both relative to this package.
BACKENDS = {
    "local": Registration("local.Local"),
    "slurm": Registration("slurm.executor.Slurm", queue="slurm.queue"),
    "aws-batch": Registration("batch.executor.Batch", queue="batch.queue"),
}
ANY_OTHER = Registration("generic.Generic")
