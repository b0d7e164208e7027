"""Any other executor whose jobs share the study folder, such as cluster-generic.

The plugin submits and follows its jobs by itself, so none is adopted. A job that is sent twice
waits for the run's lock, and then finds it finished.
"""

from typing import Any

from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import SharedFSUsage

from rlgrid import UserError
from rlgrid.backends.base import RUNNER, Backend
from rlgrid.backends.hooks import RUNNER_RULES
from rlgrid.backends.patches.tools import overrides
from rlgrid.backends.remote.sending import runner_command
from rlgrid.runs.run import Run


class GenericExecutor(RemoteExecutor):
    """A mixin that makes any plugin's executor start the runner, not a nested Snakemake."""

    @overrides
    def format_job_exec(self, job: Any) -> str:
        if job.name not in RUNNER_RULES:
            return str(super().format_job_exec(job))
        command = f"({runner_command(self.workflow, job)})"
        parts = [self.get_job_exec_prefix(job), command, self.get_job_exec_suffix(job)]
        # The script must outlive a signal, so that the run can save and the plugin learns its end.
        return f"trap : TERM INT HUP USR1; {' && '.join(filter(None, parts))}"

    @overrides
    def print_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        """Print only the errors of users' rules and of submissions. The driver shows the rest."""
        if job_info.job.name not in RUNNER_RULES:
            super().print_job_error(job_info, msg, **details)
        elif msg:
            self.logger.error(msg.strip())


class Generic(Backend):
    def executor(self) -> type:
        return type("Executor", (GenericExecutor, self.execution.plugin.executor), {})

    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        is_remote = issubclass(self.execution.plugin.executor, RemoteExecutor)
        needed = {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.SOFTWARE_DEPLOYMENT}
        shares_enough = needed <= self.execution.workflow.storage_settings.shared_fs_usage
        if not is_remote or not shares_enough:
            raise UserError(
                f"rlgrid cannot use the executor {self.name}. Except on AWS Batch, jobs must go "
                "to a cluster that shares the study folder and the Python environment."
            )
        for run in to_train:
            if run.nodes > 1:
                raise UserError(f"{run} asks for {run.nodes} nodes, which only Slurm can give.")
        return RUNNER
