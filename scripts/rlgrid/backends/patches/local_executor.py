"""Snakemake's local executor, with plain errors and a `cancel` that signals the jobs."""

from concurrent.futures import Future, wait
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

from snakemake.executors.local import Executor
from snakemake.logging import logger
from snakemake.shell import shell

from rlgrid import UserError
from rlgrid.backends.patches.forked_runners import fork_runners
from rlgrid.backends.patches.tools import change, overrides
from rlgrid.files import explain, write_text


def fail(scheduler: Any, job: Any, error: BaseException) -> None:
    """Fail the job without a traceback. Write the error to its log, where its hooks look."""
    if not isinstance(error, CalledProcessError):
        try:
            write_text(Path(job.log[0]), f"{explain(error)}\n", durable=False)
        except OSError:  # such as a full disk
            logger.error(explain(error))
    scheduler.error_callback(job)


class LocalExecutor(Executor):
    @overrides
    def __post_init__(self) -> None:
        super().__post_init__()
        self._live: dict[Future[None], int] = {}  # Snakemake's id of each running job
        fork_runners()

    # The --cores of a job's own process. A call that uses a cluster may have given none.
    cores = overrides(property(lambda self: self.workflow.resource_settings.cores or "all"))

    @overrides
    def run_single_job(self, job: Any) -> Future[None]:
        # Our `run:` rules use threads, since a new process would read the edited study file. A
        # user's get a process, since threads share the working directory and pyplot's figure.
        asked = self.workflow.execution_settings.use_threads and self.workflow.local_exec
        change(self, use_threads=asked or job.name in self.workflow.scheduler.hooks)
        future: Future[None] = super().run_single_job(job)
        self._live[future] = job.jobid
        future.add_done_callback(self._live.pop)
        return future

    @overrides
    def _callback(self, job_info: Any, future: Future[None]) -> None:
        scheduler, error = self.workflow.scheduler, future.exception()
        cause = error and error.__context__
        expected = isinstance(cause, CalledProcessError | UserError | OSError)
        if cause and expected and job_info.job.name in scheduler.hooks:
            fail(scheduler, job_info.job, cause)
        else:
            super()._callback(job_info, future)

    @overrides
    def cancel(self) -> None:
        """Terminate the running jobs. Snakemake leaves that to the terminal, and so to Ctrl-C."""
        while live := dict(self._live):
            for jobid in live.values():
                shell.terminate(jobid)
            wait(live, timeout=0.2)
        super().cancel()
