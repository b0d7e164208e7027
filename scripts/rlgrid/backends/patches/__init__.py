"""Every place where we overrule Snakemake or its plugins, or touch their private names.

A patch whose target is gone would silently do nothing. So each goes through `patch`, `overrides` or
`change`, which fail instead, and pyproject.toml holds the packages to their tested series.
"""

import snakemake.api  # noqa: F401 - first, or snakemake.workflow runs into an import cycle

from rlgrid.backends.patches.defaults import (
    default_resources,
    drop_default_memory,
    on_inspection,
    set_cores,
    set_defaults,
    set_jobs,
)
from rlgrid.backends.patches.execution import Execution, on_execution
from rlgrid.backends.patches.freshness import let_hooks_decide
from rlgrid.backends.patches.local_executor import LocalExecutor
from rlgrid.backends.patches.slurm_plugin import (
    ignore_array_limit,
    leave_partition_to_sbatch,
    sbatch_call,
)
from rlgrid.backends.patches.tools import change, overrides

__all__ = [
    "Execution",
    "LocalExecutor",
    "change",
    "default_resources",
    "drop_default_memory",
    "ignore_array_limit",
    "leave_partition_to_sbatch",
    "let_hooks_decide",
    "on_execution",
    "on_inspection",
    "overrides",
    "sbatch_call",
    "set_cores",
    "set_defaults",
    "set_jobs",
]
