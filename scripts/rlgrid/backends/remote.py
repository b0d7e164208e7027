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
from rlgrid.backends.hooks import CHECKUP, RUNNER_RULES, job_id, trains
from rlgrid.backends.packing import Pack, of_lanes
from rlgrid.backends.patches import overrides
from rlgrid.backends.queues import IN_TURN, PAUSE, JobState, Refused, Unreachable, follow, queue_of
from rlgrid.backends.submissions import Submissions
from rlgrid.runs.evaluations import folder_of_job
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job, JobEnding
from rlgrid.runs.requests import stop_requests


def runner_command(workflow: Any, job: Any, *options: str) -> str:
    """The rule's own command. A nested Snakemake would read the study file, edits and all."""
    command = " ".join([job.shellcmd, *map(shlex.quote, options)])
    if not job.conda_env:
        return command
    conda = Conda(prefix_path=workflow.conda_base_path)
    return f"exec bash -c {shlex.quote(conda.shellcmd(job.conda_env.address, command))}"


class FollowingExecutor(RemoteExecutor):
    backend: ClassVar[str]

    def __init__(self, workflow: Any, logger: Any) -> None:
        # The base class empties its own list during each check, when a cancel would miss jobs.
        self._open: dict[JobFolder, SubmittedJobInfo] = {}
        self._refusals: dict[str, str] = {}  # by request, so that thousands need not try it
        self._refused: dict[JobFolder, str] = {}  # their requests; `rlgrid retry` asks again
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
    def submit(self, pack: Pack) -> str | None:
        """Call `submitting`, and return the job's id. Or raise Unreachable or Refused.

        It may report and drop some of the jobs instead, or all.
        """

    def run_pack(self, pack: Pack) -> None:
        for job in pack.jobs:
            self.run_job_pre(job)
            self._withdrawn.discard(folder := self.folder(job))
            self._refusals.pop(self._refused.pop(folder, ""), None)
        self._submissions.add(pack)

    def _send(self, pack: Pack) -> None:
        try:
            self._adopt(pack)
            for job in filter(self._report_if_needless, pack.jobs):
                pack.drop(job)
            if pack.jobs and (refusal := self._refusals.get(pack.request)):
                raise Refused(refusal)
            if pack.jobs and (id := self.submit(pack)):
                for job in pack.jobs:
                    self._follow(job, id, pack)
        except Unreachable as problem:
            if any(job.name != CHECKUP for job in pack.jobs):
                raise
            with suppress(Unreachable):  # only the answer may have been lost
                self._adopt(pack)
            for job in pack.jobs:
                self._fail(job, str(problem), "refused")
        except Refused as refusal:
            for job in pack.jobs:
                self._refuse(job, pack, str(refusal))
        except (UserError, WorkflowError, OSError) as error:
            for job in pack.jobs:
                self._fail(job, str(error), "failed")
        except Exception as error:  # in this thread it would go unseen, and the call would hang
            self.workflow.scheduler.executor_error_callback(error)

    def _adopt(self, pack: Pack) -> None:
        """What a dead driver has sent, or another study's, or a call whose answer was lost."""
        jobs = {self.folder(job): job for job in pack.jobs}
        self._adopted.difference_update(jobs)
        sent = {folder: record for folder in jobs if (record := self._open_record(folder))}
        unsure = {folder: record for folder, record in sent.items() if not record.id}
        found = queue_of(self.backend).look(unsure) if unsure else {}
        for folder, record in sent.items():
            id = record.id or found[folder].id
            # One that came and went unseen counts too, or lost answers would repeat it for ever.
            if id or len(folder.read_attempts()) > record.attempts:
                self._adopted.add(folder)
                self._follow(jobs[folder], id, Pack([[jobs[folder]]]))
                pack.drop(jobs[folder])

    def _open_record(self, folder: JobFolder) -> Job | None:
        record = self._record(folder)
        return None if record.ended or record.backend != self.backend else record

    def _report_if_needless(self, job: Any) -> bool:
        if (folder := self.folder(job)).goal.exists():  # all this may have come while it waited
            self._amend(folder, ended=True, waits=None)
            self.report_job_success(SubmittedJobInfo(job))
        elif folder.id in stop_requests(folder.root):
            self._amend(folder, ended=True, waits=None)
            self.report_job_error(SubmittedJobInfo(job))
        elif folder in self._withdrawn:
            self._fail(job, "it was held back", "interrupted")
        else:
            return False
        return True

    def submitting(self, pack: Pack, where: Callable[[JobFolder], dict[str, str]]) -> None:
        """Recorded first, so that a driver that dies right after submitting leaves a trace."""
        for job, seat in pack.seats().items():
            attempts = len((folder := self.folder(job)).read_attempts())
            paced = where(folder) | {PAUSE: str(self._pause)}
            folder.write_job(Job(self.backend, where=paced, attempts=attempts, seat=seat))

    def command(self, pack: Pack) -> str:
        if (job := pack.lead).name not in RUNNER_RULES:
            return f"{super().format_job_exec(job)} && touch {shlex.quote(self.folder(job).target)}"
        return runner_command(self.workflow, job, *[f"--pack={pack.name}"] * (not pack.is_single))

    def stop_timeout(self, pack: Pack) -> float:
        return max(self.folder(job).stop_timeout for job in pack.jobs)

    def _put_off(self, pack: Pack, reason: str) -> None:
        self.say_once(f"{reason} Jobs wait until that passes, and use no retry.")
        with suppress(OSError):
            if self._record(self.folder(pack.lead)).waits != reason:
                for job in pack.jobs:
                    self._amend(self.folder(job), waits=reason)

    def _refuse(self, job: Any, pack: Pack, cause: str) -> None:
        self._refusals[pack.request] = cause
        self._refused[self.folder(job)] = pack.request
        self._fail(job, cause + of_lanes(pack.lanes), "refused")

    def _fail(self, job: Any, cause: str, verdict: JobEnding) -> None:
        folder, cause = self.folder(job), " ".join(cause.split())
        try:
            ending = {"ended": True, "attempts": len(folder.read_attempts()), "waits": None}
            self._amend(folder, **ending, verdict=verdict, cause=cause, fault=None)
        except (UserError, OSError):
            self.logger.error(cause)
        self.report_job_error(SubmittedJobInfo(job))

    def _follow(self, job: Any, id: str | None, pack: Pack) -> None:
        folder = self.folder(job)
        with suppress(OSError):  # the job is there, full disk or not
            record = self._record(folder)
            studies = sorted({*record.studies, self._study})
            # Another driver may have closed the record while we were still submitting.
            ended = record.ended and folder in self._adopted
            self._amend(folder, id=id, waits=None, studies=studies, ended=ended)
        self._open[folder] = SubmittedJobInfo(job, id, {"pack": pack})
        super().report_job_submission(self._open[folder])

    # Following.

    @overrides
    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        infos = {self.folder(info.job): info for info in active_jobs}
        jobs = {folder: folder.read_job() or Job(self.backend) for folder in infos}
        try:
            if news := follow(self.backend, jobs, fetch_live=False):
                with self.workflow.scheduler.at_once():
                    for folder, (job, seen) in news.items():
                        if self._take_note(infos[folder], jobs[folder], job, seen):
                            del infos[folder]
        except (UserError, OSError) as problem:
            self.say_once(f"{problem} The jobs go on, and rlgrid keeps asking.")
        for info in infos.values():
            yield info

    def _take_note(self, info: SubmittedJobInfo, before: Job, job: Job, seen: JobState) -> bool:
        """Returns whether the job is over."""
        if job.waits == IN_TURN:  # no cause for a warning, or for a write to each run
            job.waits = None
        if job == before and not (job.ended or seen.verdict):
            if job.waits:
                self.say_once(f"Jobs wait: {job.waits}")
            return False
        if ((folder := self.folder(info.job)).read_job() or Job(self.backend)) != before:
            return False  # called off or sent anew while we asked; the next look sees that
        if job.ended:
            folder.write_job(job)
            self._report_end(folder, info)
        elif job.waits != before.waits:  # a first reason may be provisional
            self._amend(folder, waits=job.waits)
        elif seen.verdict == "refused":
            self._give_up(folder, info, seen)
        return self._open.get(folder) is not info

    def _report_end(self, folder: JobFolder, info: SubmittedJobInfo) -> None:
        del self._open[folder]
        self._submissions.hurry()  # a limit on jobs has room again
        record = self._record(folder)
        if folder.goal.exists():
            self.report_job_success(info)
            return
        if folder in self._adopted and record.verdict == "refused":  # ours may ask for less
            cause = record.cause or f"job {record.id} could never start"
            self._amend(folder, verdict="postponed", cause=cause)
            self.workflow.scheduler.spare(info.job, "excused")
        elif record.verdict == "postponed":
            self.workflow.scheduler.spare(info.job, "no turn")
        elif record.verdict == "crowded" or record.fault == "machine":
            self.workflow.scheduler.spare(info.job, "excused")
        self.report_job_error(info)

    def _give_up(self, folder: JobFolder, info: Any, seen: JobState) -> None:
        self.cancel_jobs([info])
        if folder in self._adopted:
            self._amend(folder, ended=True, waits=None, verdict="refused", cause=seen.account)
            self._report_end(folder, info)
        else:
            del self._open[folder]
            self._refuse(info.job, info.aux["pack"], seen.account)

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

        waiting = (job for pack in self._submissions.waiting for job in pack.jobs)
        if unsent := of_held_runs(waiting) - self._withdrawn:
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

    def records_of(self, infos: list[SubmittedJobInfo]) -> dict[JobFolder, Job]:
        """With their ids, which a full disk may have kept from being stored."""
        ids = {self.folder(info.job): info.external_jobid for info in infos}
        return {folder: replace(self._record(folder), id=id) for folder, id in ids.items()}

    def _record(self, folder: JobFolder) -> Job:
        return folder.read_job() or Job(self.backend, ended=True)

    def _amend(self, folder: JobFolder, **changes: Any) -> None:
        folder.write_job(replace(self._record(folder), **changes))
