"""What the Slurm and Batch executors share.

The plugins submit. Following a job is done here, since each plugin has states in which it waits for
ever, and neither can adopt the jobs of a driver that died.
"""

import asyncio
import os
import shlex
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from snakemake.deployment.conda import Conda
from snakemake.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from rlgrid import UserError
from rlgrid.backends.patches import overrides
from rlgrid.backends.queues import Unreachable, follow, queue_of
from rlgrid.backends.stage import RUNNER_RULES, job_id
from rlgrid.runs.evaluations import folder_of_job
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job
from rlgrid.runs.requests import stop_requests


def runner_command(workflow: Any, job: Any) -> str:
    """The rule's own command. A nested Snakemake would read the study file, edits and all."""
    if not job.conda_env:
        return str(job.shellcmd)
    conda = Conda(prefix_path=workflow.conda_base_path)
    return f"exec bash -c {shlex.quote(conda.shellcmd(job.conda_env.address, job.shellcmd))}"


class FollowingExecutor(RemoteExecutor):
    backend: ClassVar[str]

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class empties its own list during each check, when a cancel would miss jobs.
        self._open: dict[JobFolder, SubmittedJobInfo] = {}
        self._last_problem = ""
        self._call = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        super().__init__(workflow, logger)

    def submit(self, job: Any, folder: JobFolder) -> None:
        """Call `submitting`, then `report_job_submission` or `report_job_error`."""
        super().run_job(job)

    @overrides
    def run_job(self, job: Any) -> None:
        folder = self.folder(job)
        try:
            record = folder.read_job()
            if record and not record.ended and record.backend == self.backend:
                self.report_job_submission(SubmittedJobInfo(job, record.id))
            elif folder.id in stop_requests(folder.root):  # while it waited to be submitted
                self.report_job_error(SubmittedJobInfo(job))
            else:
                self.submit(job, folder)
        except (UserError, WorkflowError, OSError) as error:
            # Raised, it would end the whole call or, in Slurm's own thread, go unseen for ever.
            self.report_job_error(SubmittedJobInfo(job), str(error))

    def submitting(self, folder: JobFolder, where: dict[str, str]) -> None:
        """Recorded first, so that a driver that dies right after submitting leaves a trace."""
        folder.write_job(Job(self.backend, where=where, attempts=len(folder.read_attempts())))

    @overrides
    def format_job_exec(self, job: Any) -> str:
        if job.name in RUNNER_RULES:
            return runner_command(self.workflow, job)
        return f"{super().format_job_exec(job)} && touch {shlex.quote(self.folder(job).target)}"

    @overrides
    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        folder = self.folder(job_info.job)
        self._amend(folder, id=job_info.external_jobid)
        self._open[folder] = job_info
        super().report_job_submission(job_info, register_job)

    @overrides
    def print_job_error(self, job_info: Any, msg: str | None = None, **_: Any) -> None:
        """The driver shows the error of our jobs. A message means that the submission failed."""
        if job_info.job.name not in RUNNER_RULES:
            super().print_job_error(
                job_info, msg or f"{self._record(self.folder(job_info.job)).cause}. "
            )
        if msg:
            self.logger.info(msg)
            cause = " ".join(msg.partition("sbatch call:")[0].split())
            try:
                self._amend(self.folder(job_info.job), ended=True, verdict="failed", cause=cause)
            except (UserError, OSError):
                self.logger.error(cause)

    @overrides
    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        infos = {self.folder(info.job): info for info in active_jobs}
        try:
            jobs = {folder: self._record(folder) for folder in infos}
            for folder, (job, _) in follow(self.backend, jobs, fetch_live=False).items():
                if job.ended:
                    folder.write_job(job)
                    self._report_end(folder, infos.pop(folder))
        except (UserError, OSError) as problem:
            self.warn_once(f"{problem} The jobs go on, and rlgrid keeps asking.")
        for info in infos.values():
            yield info

    def _report_end(self, folder: JobFolder, info: SubmittedJobInfo) -> None:
        del self._open[folder]
        if folder.result_json.exists():
            self.report_job_success(info)
        else:
            self.report_job_error(info)

    def warn_once(self, warning: str) -> None:
        if warning != self._last_problem:
            self.logger.warning(warning)
        self._last_problem = warning

    @overrides
    async def sleep(self) -> None:
        """The base class sleeps through a shutdown."""
        pause = self.workflow.remote_execution_settings.seconds_between_status_checks
        deadline = time.monotonic() + pause
        while self.wait and time.monotonic() < deadline:
            await asyncio.sleep(0.25)

    def withdraw(self, held: Callable[[str], bool]) -> None:
        """Take the held runs' jobs out of the queue, and leave those that have started."""
        jobs = {folder: self._record(folder) for folder in list(self._open) if held(folder.id)}
        stopped = {f: jobs.pop(f) for f in list(jobs) if f.id in stop_requests(f.root)}
        with suppress(Unreachable):
            if stopped:  # `rlgrid stop` may have been typed where the queue is out of reach
                queue_of(self.backend).stop(stopped)
            seen_jobs = queue_of(self.backend).look(jobs) if jobs else {}
            self._call_off([f for f, seen in seen_jobs.items() if seen.state == "queued"])

    def _call_off(self, folders: list[JobFolder]) -> None:
        for folder in folders:  # so that nobody takes it for the user's own scancel
            self._amend(folder, verdict="interrupted")
        self.cancel_jobs([info for folder in folders if (info := self._open.get(folder))])

    @overrides
    def cancel(self) -> None:
        """Only Ctrl-C ends the jobs. After SIGTERM or an error they go on, and can be adopted."""
        asked = isinstance(sys.exception(), KeyboardInterrupt)
        self.shutdown()
        if asked and not self.workflow.scheduler.terminated:
            self._call_off(list(self._open))

    def folder(self, job: Any) -> JobFolder:
        if job.name in RUNNER_RULES:
            return folder_of_job(Path.cwd(), job_id(job))
        # Its inputs may change from call to call, so no other call may adopt it.
        return JobFolder(Path.cwd(), f"{job.name}/{self._call}-{job.jobid}")

    def _record(self, folder: JobFolder) -> Job:
        return folder.read_job() or Job(self.backend)

    def _amend(self, folder: JobFolder, **changes: Any) -> None:
        folder.write_job(replace(self._record(folder), **changes))
