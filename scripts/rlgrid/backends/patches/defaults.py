"""Changes to Snakemake's settings, most of them made before the rules are read."""

import io
import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from snakemake.cli import parse_args
from snakemake.exceptions import WorkflowError
from snakemake.logging import logger
from snakemake.resources import Resources
from snakemake.utils import available_cpu_count
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from rlgrid.backends.patches.tools import change, existing, patch

# Our rules declare their outputs there with `update`, which keeps them when a job fails.
UPDATED_TREES = ("runs", "evaluations", "jobs/doctor", "publish")


def set_defaults(workflow: Any) -> bool:
    """Set our defaults for Snakemake. In profiles/default they would override all other profiles.

    Return whether we chose the number of cores, because the user gave neither --cores nor --jobs.
    """
    # We mirror job folders ourselves, so the Batch plugin needs no storage plugin and no `pip`.
    batch: Any = ExecutorPluginRegistry().get_plugin("aws-batch")
    batch.common_settings = replace(
        batch.common_settings,
        implies_no_shared_fs=False,
        job_deploy_sources=False,
        auto_deploy_default_storage_provider=False,
    )
    logging.raiseExceptions = False  # or a full disk prints a traceback for each line of the log
    needless = (
        "unrestricted shared filesystem",
        "Missing metadata for file results/",
        "not present when the DAG was created:\n{'results/",  # another call has made it since
        *(f"Restored previous version of results/{tree}/" for tree in UPDATED_TREES),
    )
    logger.addFilter(lambda record: not any(text in str(record.msg) for text in needless))

    @patch(workflow)
    def localrule(original: Any, value: bool) -> Any:
        """Store `localrule: False` as None, since Snakemake's own default is False too."""
        return original(value or None)

    limits = workflow.resource_settings
    cores_are_ours = limits.cores is None and limits.nodes is None
    if cores_are_ours:
        set_cores(workflow, available_cpu_count())
    return cores_are_ours


def limits_as_typed() -> tuple[int | None, int | None]:
    """Return the cores of a local call and the jobs of a cluster's, where the user has given them.

    For a dry run, Snakemake replaces the executor and sets one core, so parse its options again.
    """
    with redirect_stderr(io.StringIO()):  # it would name the profiles again
        options = parse_args(sys.argv[1:])[1]
    plugin = ExecutorPluginRegistry().get_plugin(options.executor or "local")
    if plugin.common_settings.local_exec:
        return options.cores or options.jobs, None
    return None, options.jobs


def set_cores(workflow: Any, cores: int) -> None:
    change(workflow.resource_settings, cores=cores)
    workflow.register_resource("_cores", cores)


def default_resources(workflow: Any) -> Any:
    return existing(workflow.resource_settings, "_parsed_default_resources")


def drop_default_memory(workflow: Any, only_null: bool) -> None:
    """Remove a default of `mem_mb: null`, on which Snakemake fails.

    Unless `only_null`, also remove the default that Snakemake adds where a profile has none.
    """
    defaults = default_resources(workflow)
    memory = defaults.get("mem_mb")
    if memory.raw == "None" or (not only_null and _is_snakemakes_own(memory)):
        for resources in [defaults, *(rule.resources for rule in workflow.rules)]:
            if resources.get("mem_mb") == memory:
                del existing(resources, "_data")["mem_mb"]


def _is_snakemakes_own(memory: Any) -> bool:
    """Return whether this is Snakemake's default formula, by comparing results for two inputs."""

    def amounts(formula: Any) -> list[Any]:
        rest = {"attempt": 1, "threads": 1, "rulename": "", "async_run": None}
        inputs = (SimpleNamespace(size_mb=size) for size in (0, 1234))
        return [formula.evaluate(None, input=input, **rest).value for input in inputs]

    with suppress(WorkflowError):  # a user's own may need a real job
        return memory.raw is None and amounts(memory) == amounts(Resources.default()["mem_mb"])
    return False


def on_inspection(workflow: Any, callback: Callable[[], None]) -> None:
    """Have the callback called before --dag, --summary and other commands that only inspect."""

    def inspect(original: Any, *arguments: Any, **options: Any) -> None:
        callback()
        change(workflow.dag_settings, force_incomplete=True)
        original(*arguments, **options)

    for name in ("printdag", "printrulegraph", "printfilegraph", "printd3dag", "summary"):
        patch(workflow, name)(inspect)
    patch(workflow, "create_report")(inspect)
