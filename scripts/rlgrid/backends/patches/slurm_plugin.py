"""The private side of the Slurm plugin."""

from typing import Any

from rlgrid.backends.patches.tools import change


def set_resources(job: Any, resources: dict[str, Any]) -> None:
    change(job, _resources=type(job.resources)(fromdict=resources))


def leave_partition_to_sbatch(slurm_executor: Any) -> None:
    """The plugin would name the cluster's default, and so overrule SBATCH_PARTITION."""
    change(slurm_executor, _fallback_partition="")
