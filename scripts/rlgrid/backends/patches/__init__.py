"""Every place where we overrule Snakemake or its plugins, or touch their private names.

A patch whose target is gone would silently do nothing. So each goes through `patch`, `overrides` or
`change`, which fail instead, and pyproject.toml holds the packages to their tested series.
"""

import snakemake.api  # noqa: F401 - first, or snakemake.workflow runs into an import cycle

from rlgrid.backends.patches.defaults import (
    default_resources,
    on_inspection,
    set_cores,
    set_defaults,
    set_jobs,
)
from rlgrid.backends.patches.execution import Execution, on_execution
from rlgrid.backends.patches.freshness import consult
from rlgrid.backends.patches.local_executor import LocalExecutor
from rlgrid.backends.patches.slurm_plugin import leave_partition_to_sbatch, set_resources
from rlgrid.backends.patches.tools import change, overrides

__all__ = [
    "Execution",
    "LocalExecutor",
    "change",
    "consult",
    "default_resources",
    "leave_partition_to_sbatch",
    "on_execution",
    "on_inspection",
    "overrides",
    "set_cores",
    "set_defaults",
    "set_jobs",
    "set_resources",
]
