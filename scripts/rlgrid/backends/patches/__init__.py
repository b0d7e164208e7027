"""Every place where we overrule Snakemake or its plugins, or touch their private names.

A patch whose target is gone would silently do nothing. So each goes through `patch`, `overrides` or
`change`, which fail instead, and pyproject.toml holds the packages to their tested series.
"""

import snakemake.api  # noqa: F401 - first, or snakemake.workflow runs into an import cycle

from rlgrid.backends.patches.defaults import on_inspection, set_defaults
from rlgrid.backends.patches.execution import Execution, on_execution
from rlgrid.backends.patches.freshness import let_hooks_decide
from rlgrid.backends.patches.local_executor import LocalExecutor

__all__ = [
    "Execution",
    "LocalExecutor",
    "let_hooks_decide",
    "on_execution",
    "on_inspection",
    "set_defaults",
]
