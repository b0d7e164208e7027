"""Asking the queue about the jobs that were sent, and telling Snakemake how each has ended."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid import UserError
from rlgrid.backends.hooks import RUNNER_RULES
from rlgrid.backends.patches.tools import overrides
from rlgrid.backends.queues import WAITS_IN_PACK, JobState, follow
from rlgrid.backends.remote.sending import SendingExecutor
from rlgrid.files import explain
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job


class FollowingExecutor(SendingExecutor):
    @overrides
    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Ask the queue once, report the jobs that have ended, and yield the others."""
        infos = {self.folder(info.job): info for info in active_jobs}
        jobs = {folder: folder.read_job() or Job(self.backend) for folder in infos}
        try:
            if news := follow(self.backend, jobs, fetch_live=False):
                with self.workflow.scheduler.paused():
                    for folder, (job, seen) in news.items():
                        if self._handle_state(infos[folder], jobs[folder], job, seen):
                            del infos[folder]
        except (UserError, OSError) as problem:
            self.warn_once(f"{explain(problem)} The jobs go on, and rlgrid keeps asking.")
        for info in infos.values():
            yield info

    def _handle_state(self, info: SubmittedJobInfo, before: Job, job: Job, seen: JobState) -> bool:
        """Act on what a status check says of one job, and return whether the job is over.

        `before` is its record as it was read for the check, and `job` is that record updated.
        """
        if job.waits == WAITS_IN_PACK:  # no cause for a warning, or for a write to each run
            job.waits = None
        if job == before and not job.ended and not seen.verdict:
            if job.waits:
                self.warn_once(f"Jobs wait: {job.waits}")
            return False
        folder = self.folder(info.job)
        if (folder.read_job() or Job(self.backend)) != before:
            return False  # cancelled or sent anew while we asked; the next check sees that
        if job.ended:
            with suppress(OSError):  # report the end even on a full disk, or the call hangs
                folder.write_job(job)
            self._report_end(folder, info)
        elif job.waits != before.waits:  # it may be provisional, so act only at the next check
            self._update_record(folder, waits=job.waits)
        elif seen.verdict == "refused":
            self._cancel_hopeless(folder, info, seen)
        return self._followed.get(folder) is not info

    def _report_end(self, folder: JobFolder, info: SubmittedJobInfo) -> None:
        """Tell Snakemake how a job has ended, with an excuse if a failure was not its own fault."""
        del self._followed[folder]
        self._release(folder)
        self._submissions.try_now()  # packs that met a limit on queued jobs may fit now
        record = self._record(folder)
        if folder.goal.exists():
            self.report_job_success(info)
            return
        if folder in self._adopted and record.verdict == "refused":  # a new job may ask for less
            cause = record.cause or f"job {record.id} could never start"
            self._update_record(folder, verdict="postponed", cause=cause)
            self.workflow.scheduler.excuse_failure(info.job, "excused")
        elif record.verdict == "postponed":
            self.workflow.scheduler.excuse_failure(info.job, "no turn")
        elif record.verdict == "crowded" or record.fault == "machine":
            self.workflow.scheduler.excuse_failure(info.job, "excused")
        self.report_job_error(info)

    def _cancel_hopeless(self, folder: JobFolder, info: Any, seen: JobState) -> None:
        """Cancel a queued job that can never start. Fail its run, unless another job may."""
        self.cancel_jobs([info])
        if seen.is_stuck:
            self._adopted.add(folder)  # like an adopted job, it is replaced
        if folder in self._adopted:
            cause = seen.explanation
            self._update_record(folder, ended=True, waits=None, verdict="refused", cause=cause)
            self._report_end(folder, info)
        else:
            del self._followed[folder]
            self._refuse(info.job, info.aux["pack"], seen.explanation)

    @overrides
    def print_job_error(self, job_info: Any, msg: str | None = None, **_: Any) -> None:
        """Print the error of a user's own rule. The driver shows those of the runner's jobs."""
        if job_info.job.name not in RUNNER_RULES:
            super().print_job_error(job_info, f"{self._record(self.folder(job_info.job)).cause}. ")

    @overrides
    async def sleep(self) -> None:
        """Wait for the next status check. Unlike the base class, wake at a shutdown."""
        deadline = time.monotonic() + self._pause
        while self.wait and time.monotonic() < deadline:
            await asyncio.sleep(0.25)
