"""The private side of the Slurm plugin."""

from typing import Any

import snakemake_executor_plugin_slurm as plugin

from rlgrid.backends.patches.tools import change, existing


def ignore_array_limit() -> None:
    """The plugin would not start on a cluster that forbids arrays, though we send none."""
    change(plugin, get_max_array_size=lambda: 1000)


def leave_partition_to_sbatch(slurm_executor: Any) -> None:
    """The plugin would name the cluster's default, and so overrule SBATCH_PARTITION."""
    change(slurm_executor, _fallback_partition="")


def sbatch_call(executor: Any, job: Any, resources: dict[str, Any], name: str, log: str) -> str:
    """The plugin's line for a shell. We run it, as the plugin would drop most of the answer."""
    asked = job.resources
    change(job, _resources=type(asked)(fromdict=resources))
    try:
        plugin.validate_slurm_extra(job)
        wildcards = plugin.get_job_wildcards(job)
        parts = {
            "run_uuid": name,
            "slurm_logfile": log,
            "comment_str": f"rule_{job.name}" + f"_wildcards_{wildcards}" * bool(wildcards),
            "account": next(executor.get_account_arg(job)),
            "partition": executor.get_partition_arg(job),
            "workdir": executor.workflow.workdir_init,
        }
        settings, shunned = executor.workflow.executor_settings, existing(executor, "_failed_nodes")
        call = plugin.get_submit_command(job, parts, settings, shunned)
        return str(call + plugin.set_gres_string(job))
    finally:
        change(job, _resources=asked)
