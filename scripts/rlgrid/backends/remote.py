"""What the Slurm and Batch executors share.

The plugins submit. Following a job is done here, since each plugin has states in which it waits for
ever, and neither can adopt the jobs of a driver that died.
"""

import asyncio
import os
import shlex
import sys
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable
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
from rlgrid.backends.queues import JobState, Refused, Unreachable, follow, queue_of
from rlgrid.backends.stage import RUNNER_RULES, job_id, trains
from rlgrid.backends.submissions import Submissions, request_of
from rlgrid.runs.evaluations import folder_of_job
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job, Verdict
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
        self._refusals: dict[str, str] = {}  # by request, so that thousands need not try it
        self._refused: set[JobFolder] = set()  # only `rlgrid retry` brings these back
        self._adopted: set[JobFolder] = set()  # their jobs may have asked for something else
        self._withdrawn: set[JobFolder] = set()  # before they were sent
        self._said: set[str] = set()
        self._call = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self._study: str = workflow.config["name"]
        self._pause = workflow.remote_execution_settings.seconds_between_status_checks
        self._submissions = Submissions(self._send, self._put_off, self._pause)
        super().__init__(workflow, logger)

    # Sending.

    @abstractmethod
    def submit(self, job: Any, folder: JobFolder) -> None:
        """Call `submitting`, then `report_job_submission`. Or raise Unreachable or Refused."""

    @overrides
    def run_jobs(self, jobs: list[Any]) -> None:
        for job in jobs:
            self.run_job_pre(job)
            self._withdrawn.discard(folder := self.folder(job))
            if folder in self._refused:
                self._refused.discard(folder)
                self._refusals.pop(request_of(job), None)
            self._submissions.add(job)

    def _send(self, job: Any) -> None:
        folder = self.folder(job)
        self._adopted.discard(folder)
        try:
            if sent := self._already_sent(folder):
                self._adopted.add(folder)
                self.report_job_submission(SubmittedJobInfo(job, sent))
            elif folder.goal.exists():  # this and a stop may have come while it waited
                self._amend(folder, ended=True, waits=None)
                self.report_job_success(SubmittedJobInfo(job))
            elif folder.id in stop_requests(folder.root):
                self._amend(folder, ended=True, waits=None)
                self.report_job_error(SubmittedJobInfo(job))
            elif folder in self._withdrawn:
                self._fail(job, "it was held back", "interrupted")
            elif refusal := self._refusals.get(request_of(job)):
                raise Refused(refusal)
            else:
                self.submit(job, folder)
        except Unreachable:
            raise
        except Refused as refusal:
            self._refuse(job, str(refusal))
        except (UserError, WorkflowError, OSError) as error:
            self._fail(job, str(error), "failed")
        except Exception as error:  # in this thread it would go unseen, and the call would hang
            self.workflow.scheduler.executor_error_callback(error)

    def _already_sent(self, folder: JobFolder) -> str | None:
        """By a driver that has died, by another study's, or by a call whose answer was lost."""
        if not (record := folder.read_job()) or record.ended or record.backend != self.backend:
            return None
        return record.id or queue_of(self.backend).look({folder: record})[folder].id

    def submitting(self, folder: JobFolder, where: dict[str, str]) -> None:
        """Recorded first, so that a driver that dies right after submitting leaves a trace."""
        folder.write_job(Job(self.backend, where=where, attempts=len(folder.read_attempts())))

    def _put_off(self, job: Any, reason: str) -> None:
        self.say_once(f"{reason} Jobs wait until that passes, and use no retry.")
        with suppress(OSError):
            if self._record(folder := self.folder(job)).waits != reason:
                self._amend(folder, waits=reason)

    def _refuse(self, job: Any, cause: str) -> None:
        self._refusals[request_of(job)] = cause
        self._refused.add(self.folder(job))
        self._fail(job, cause, "refused")

    def _fail(self, job: Any, cause: str, verdict: Verdict) -> None:
        folder, cause = self.folder(job), " ".join(cause.split())
        try:
            ending = {"ended": True, "attempts": len(folder.read_attempts()), "waits": None}
            self._amend(folder, **ending, verdict=verdict, cause=cause)
        except (UserError, OSError):
            self.logger.error(cause)
        self.report_job_error(SubmittedJobInfo(job))

    @overrides
    def format_job_exec(self, job: Any) -> str:
        if job.name in RUNNER_RULES:
            return runner_command(self.workflow, job)
        return f"{super().format_job_exec(job)} && touch {shlex.quote(self.folder(job).target)}"

    @overrides
    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        folder = self.folder(job_info.job)
        record = self._record(folder)
        studies = sorted({*record.studies, self._study})
        # Another driver may have closed the record while we were still submitting.
        ended = record.ended and folder in self._adopted
        with suppress(OSError):  # the job is there, full disk or not
            self._amend(
                folder, id=job_info.external_jobid, waits=None, studies=studies, ended=ended
            )
        self._open[folder] = job_info
        super().report_job_submission(job_info, register_job)

    # Following.

    @overrides
    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        infos = {self.folder(info.job): info for info in active_jobs}
        jobs = {folder: folder.read_job() or Job(self.backend) for folder in infos}
        try:
            for folder, (job, seen) in follow(self.backend, jobs, fetch_live=False).items():
                if (folder.read_job() or Job(self.backend)) != jobs[folder]:
                    continue  # called off or sent anew while we asked; the next look sees that
                if job.ended:
                    folder.write_job(job)
                    self._report_end(folder, infos.pop(folder))
                elif job.waits != jobs[folder].waits:  # a first reason may be provisional
                    self._amend(folder, waits=job.waits)
                elif seen.verdict == "refused":
                    self._give_up(folder, infos[folder], seen)
                    del infos[folder]
                elif job.waits:
                    self.say_once(f"Jobs wait: {job.waits}")
        except (UserError, OSError) as problem:
            self.say_once(f"{problem} The jobs go on, and rlgrid keeps asking.")
        for info in infos.values():
            yield info

    def _report_end(self, folder: JobFolder, info: SubmittedJobInfo) -> None:
        del self._open[folder]
        self._submissions.hurry()  # a limit on jobs has room again
        if folder.goal.exists():
            self.report_job_success(info)
        elif folder in self._adopted and self._record(folder).verdict == "refused":
            self._submissions.add(info.job)
        else:
            self.report_job_error(info)

    def _give_up(self, folder: JobFolder, info: SubmittedJobInfo, seen: JobState) -> None:
        self.cancel_jobs([info])
        if folder in self._adopted:
            self._amend(folder, ended=True, waits=None, verdict="refused")
            self._report_end(folder, info)
        else:
            del self._open[folder]
            self._refuse(info.job, seen.account)

    @overrides
    def print_job_error(self, job_info: Any, msg: str | None = None, **_: Any) -> None:
        """The driver shows the errors of our own jobs."""
        if job_info.job.name not in RUNNER_RULES:
            super().print_job_error(job_info, f"{self._record(self.folder(job_info.job)).cause}. ")

    def say_once(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            self.logger.warning(warning)

    @overrides
    async def sleep(self) -> None:
        """The base class sleeps through a shutdown."""
        deadline = time.monotonic() + self._pause
        while self.wait and time.monotonic() < deadline:
            await asyncio.sleep(0.25)

    # Calling off.

    def withdraw(self, held: Callable[[str], bool]) -> None:
        """Take the held runs' jobs out of the queue, and leave those that have started."""

        def of_held_runs(jobs: Iterable[Any]) -> set[JobFolder]:
            return {self.folder(job) for job in jobs if trains(job) and held(job_id(job))}

        if unsent := of_held_runs(self._submissions.waiting) - self._withdrawn:
            self._withdrawn |= unsent
            self._submissions.hurry()
        sent = of_held_runs(info.job for info in list(self._open.values()))
        jobs = {folder: self._record(folder) for folder in sent}
        stopped = {f: jobs.pop(f) for f in list(jobs) if f.id in stop_requests(f.root)}
        with suppress(Unreachable):
            if stopped:  # `rlgrid stop` may have been typed where the queue is out of reach
                queue_of(self.backend).stop(stopped)
            seen_jobs = queue_of(self.backend).look(jobs) if jobs else {}
            self._call_off([f for f, seen in seen_jobs.items() if seen.state == "queued"])

    def _call_off(self, folders: list[JobFolder]) -> None:
        """A job that another study has sent or adopted goes on for that one."""
        ours = []
        for folder in folders:
            if others := [name for name in self._record(folder).studies if name != self._study]:
                self._amend(folder, studies=others)
                self.say_once(f"Jobs go on for the study {others[0]}; `rlgrid stop` ends them.")
            elif info := self._open.get(folder):
                self._amend(folder, verdict="interrupted")  # unlike the user's own scancel
                ours.append(info)
        self.cancel_jobs(ours)

    @overrides
    def shutdown(self) -> None:
        self._submissions.close()
        super().shutdown()

    @overrides
    def cancel(self) -> None:
        """Only Ctrl-C ends the jobs. After SIGTERM or an error they go on, and can be adopted."""
        asked = isinstance(sys.exception(), KeyboardInterrupt)
        self.shutdown()
        if asked and not self.workflow.scheduler.terminated:
            try:
                self._call_off(list(self._open))
            except Unreachable as problem:
                self.logger.error(f"{problem} The jobs go on; `rlgrid stop` ends them.")

    def folder(self, job: Any) -> JobFolder:
        if job.name in RUNNER_RULES:
            return folder_of_job(Path.cwd(), job_id(job))
        # Its inputs may change from call to call, so no other call may adopt it.
        return JobFolder(Path.cwd(), f"{job.name}/{self._call}-{job.jobid}")

    def _record(self, folder: JobFolder) -> Job:
        return folder.read_job() or Job(self.backend, ended=True)

    def _amend(self, folder: JobFolder, **changes: Any) -> None:
        folder.write_job(replace(self._record(folder), **changes))
