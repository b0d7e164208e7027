"""Where we use or overrule private names of the Slurm plugin."""

from typing import Any

import snakemake_executor_plugin_slurm as plugin

from rlgrid.backends.patches.tools import change, existing


def ignore_array_limit() -> None:
    """Let the plugin start on a cluster that forbids job arrays. We send none."""
    change(plugin, get_max_array_size=lambda: 1000)


def leave_partition_to_sbatch(slurm_executor: Any) -> None:
    """Keep the plugin from naming the default partition, which overrules SBATCH_PARTITION."""
    change(slurm_executor, _fallback_partition="")


def sbatch_call(executor: Any, job: Any, resources: dict[str, Any], name: str, log: str) -> str:
    """Return the plugin's sbatch command for the job, as if it asked for these `resources`."""
    asked = job.resources
    change(job, _resources=type(asked)(fromdict=resources))
    try:
        plugin.validate_slurm_extra(job)
        wildcards = plugin.get_job_wildcards(job)
        comment = f"rule_{job.name}_wildcards_{wildcards}" if wildcards else f"rule_{job.name}"
        parts = {
            "run_uuid": name,
            "slurm_logfile": log,
            "comment_str": comment,
            "account": next(executor.get_account_arg(job)),
            "partition": executor.get_partition_arg(job),
            "workdir": executor.workflow.workdir_init,
        }
        settings = executor.workflow.executor_settings
        call = plugin.get_submit_command(job, parts, settings, existing(executor, "_failed_nodes"))
        return str(call + plugin.set_gres_string(job))
    finally:
        change(job, _resources=asked)
