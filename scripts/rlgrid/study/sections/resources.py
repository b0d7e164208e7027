from typing import Annotated

from pydantic import Field

from rlgrid.study.sections.values import Count, Mebibytes, Seconds, Section, Whole, Word


class Resources(Section):
    """What a run needs. The profile gives whatever is not set."""

    threads: Count | None = None
    """CPU cores, and the size of the trainer's thread pools."""
    mem: Mebibytes | None = None
    """Memory, such as 8GB."""
    runtime: Seconds | None = None
    """The time limit of one Slurm or Batch job, such as 4h."""
    gpus: Whole | None = None
    """GPUs per node."""
    runs_per_gpu: Count | None = None
    """How many runs share a GPU, side by side. `threads` and `mem` are those of each."""
    runs_per_job: Count | None = None
    """How many runs one Slurm or Batch job works through, at most."""
    nodes: Count | None = None
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    gpu_model: Annotated[Word, Field(pattern=r"^[\w.+-]+$")] | None = None
    comment: Word | None = None
    """For the Slurm job, as `squeue -o %k` shows it."""
