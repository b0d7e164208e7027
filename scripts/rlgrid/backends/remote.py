"""Sending, following, adopting and cancelling the jobs of Slurm and Batch.

The plugins' own executors do not follow jobs here, since each has states in which it waits for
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
from rlgrid.backends.hooks import CHECKUP, RUNNER_RULES, folder_of, is_training, job_id
from rlgrid.backends.packing import Pack, remark_on_lanes
from rlgrid.backends.patches.tools import overrides
from rlgrid.backends.queues import (
    PAUSE,
    WAITS_IN_PACK,
    JobState,
    Refused,
    Unreachable,
    follow,
    queue_of,
)
from rlgrid.backends.submissions import Submissions
from rlgrid.files import explain
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job, JobEnding
from rlgrid.runs.requests import stop_requests


def runner_command(workflow: Any, job: Any, *options: str) -> str:
    """Return the rule's own shell command with these options, in its conda environment if any.

    The plugins would start a nested Snakemake, which reads the study file, edits and all.
    """
    command = " ".join([job.shellcmd, *map(shlex.quote, options)])
    if not job.conda_env:
        return command
    conda = Conda(prefix_path=workflow.conda_base_path)
    return f"exec bash -c {shlex.quote(conda.shellcmd(job.conda_env.address, command))}"


class FollowingExecutor(RemoteExecutor):
    """The base of executors whose jobs have records in job.json. A subclass adds `submit`."""

    backend: ClassVar[str]  # its name in the registry

    def __init__(self, workflow: Any, logger: Any) -> None:
        # Our own list of jobs: the base class empties its list during each check, hiding them.
        self._followed: dict[JobFolder, SubmittedJobInfo] = {}
        # Why a request was refused, so that thousands of runs need not try the same.
        self._refusal_by_request: dict[str, str] = {}
        self._refused_request: dict[JobFolder, str] = {}  # so that `rlgrid retry` can ask again
        self._adopted: set[JobFolder] = set()  # their jobs may have asked for other resources
        self._withdrawn: set[JobFolder] = set()  # held back before they were sent
        self._warned: set[str] = set()
        self._call = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self._study: str = workflow.config["name"]
        self._pause = workflow.remote_execution_settings.seconds_between_status_checks
        self._submissions = Submissions(self._send, self._note_wait, self._pause)
        super().__init__(workflow, logger)

    # Sending.

    @abstractmethod
    def submit(self, pack: Pack) -> str | None:
        """Submit the pack as one job, and return its id. Call `record_submission` first.

        It may raise Unreachable or Refused. It may also report and drop jobs that need not be sent,
        and returns None if none is left.
        """

    def run_pack(self, pack: Pack) -> None:
        """Take a pack from the scheduler, to be sent on the thread of `Submissions`."""
        for job in pack.jobs:
            self.run_job_pre(job)
            folder = self.folder(job)
            self._withdrawn.discard(folder)
            if request := self._refused_request.pop(folder, None):
                self._refusal_by_request.pop(request, None)
        self._submissions.add(pack)

    def _send(self, pack: Pack) -> None:
        """Adopt, submit or fail each of the pack's jobs. Raise Unreachable to be tried again."""
        try:
            self._adopt(pack)
            for job in pack.jobs:
                if self._report_if_needless(job):
                    pack.drop(job)
            if not pack.jobs:
                return
            if refusal := self._refusal_by_request.get(pack.request):
                raise Refused(refusal)
            if id := self.submit(pack):
                for job in pack.jobs:
                    self._follow(job, id, pack)
        except Unreachable as problem:
            if any(job.name != CHECKUP for job in pack.jobs):
                raise  # `Submissions` tries again until the outage has passed
            # These are checkups of `rlgrid doctor`, which reports an outage at once.
            with suppress(Unreachable):  # the job may have arrived, and only the answer be lost
                self._adopt(pack)
            for job in pack.jobs:
                self._fail(job, str(problem), "refused")
        except Refused as refusal:
            for job in pack.jobs:
                self._refuse(job, pack, str(refusal))
        except (UserError, WorkflowError, OSError) as error:
            for job in pack.jobs:
                self._fail(job, explain(error), "failed")
        except Exception as error:  # in this thread it would go unseen, and the call would hang
            self.workflow.scheduler.executor_error_callback(error)

    def _adopt(self, pack: Pack) -> None:
        """Follow those of the pack's jobs that were already sent, and drop them from the pack.

        They may come from a dead driver, another study, or a submission whose answer was lost.
        """
        jobs = {self.folder(job): job for job in pack.jobs}
        self._adopted.difference_update(jobs)
        sent = {folder: record for folder in jobs if (record := self._open_record(folder))}
        without_id = {folder: record for folder, record in sent.items() if not record.id}
        found = queue_of(self.backend).look(without_id) if without_id else {}
        for folder, record in sent.items():
            id = record.id or found[folder].id
            # A job that ran and left the queue unseen counts too, or it could be sent for ever.
            if id or len(folder.read_attempts()) > record.attempts:
                self._adopted.add(folder)
                self._follow(jobs[folder], id, Pack([[jobs[folder]]]))
                pack.drop(jobs[folder])

    def _open_record(self, folder: JobFolder) -> Job | None:
        """Return the folder's record if it names a job on this backend that may be adopted."""
        record = self._record(folder)
        return None if record.ended or record.backend != self.backend else record

    def _report_if_needless(self, job: Any) -> bool:
        """If the job has finished, was stopped or is held back, report its end and return True."""
        folder = self.folder(job)
        if folder.goal.exists():
            self._update_record(folder, ended=True, waits=None)
            self.report_job_success(SubmittedJobInfo(job))
        elif folder.id in stop_requests(folder.root):
            self._update_record(folder, ended=True, waits=None)
            self.report_job_error(SubmittedJobInfo(job))
        elif folder in self._withdrawn:
            self._fail(job, "it was held back", "interrupted")
        else:
            return False
        return True

    def record_submission(self, pack: Pack, where: Callable[[JobFolder], dict[str, str]]) -> None:
        """Write each run's record before its job is sent, in case the driver dies right after.

        `where` gives what the backend needs to find a folder's job again.
        """
        for job, place in pack.places().items():
            folder = self.folder(job)
            whereabouts = where(folder) | {PAUSE: str(self._pause)}
            attempts = len(folder.read_attempts())
            folder.write_job(Job(self.backend, where=whereabouts, attempts=attempts, seat=place))

    def command(self, pack: Pack) -> str:
        job = pack.first_job
        if job.name not in RUNNER_RULES:
            return f"{super().format_job_exec(job)} && touch {shlex.quote(self.folder(job).target)}"
        options = [] if pack.is_single else [f"--pack={pack.name}"]
        return runner_command(self.workflow, job, *options)

    def stop_timeout(self, pack: Pack) -> float:
        return max(self.folder(job).stop_timeout for job in pack.jobs)

    def _note_wait(self, pack: Pack, reason: str) -> None:
        """Tell the user, and each run's record, why the pack cannot be sent for now."""
        self.warn_once(f"{reason} Jobs wait until that passes, and use no retry.")
        with suppress(OSError):
            if self._record(self.folder(pack.first_job)).waits != reason:
                for job in pack.jobs:
                    self._update_record(self.folder(job), waits=reason)

    def _refuse(self, job: Any, pack: Pack, cause: str) -> None:
        """Fail a job that can never start, and remember to send no other with its request."""
        self._refusal_by_request[pack.request] = cause
        self._refused_request[self.folder(job)] = pack.request
        self._fail(job, cause + remark_on_lanes(pack.lanes), "refused")

    def _fail(self, job: Any, cause: str, verdict: JobEnding) -> None:
        folder = self.folder(job)
        cause = " ".join(cause.split())
        try:
            ending = {"ended": True, "attempts": len(folder.read_attempts()), "waits": None}
            self._update_record(folder, **ending, verdict=verdict, cause=cause, fault=None)
        except (UserError, OSError):
            self.logger.error(cause)
        self.report_job_error(SubmittedJobInfo(job))

    def _follow(self, job: Any, id: str | None, pack: Pack) -> None:
        folder = self.folder(job)
        with suppress(OSError):  # the job was sent, so follow it even if the disk is full
            record = self._record(folder)
            studies = sorted({*record.studies, self._study})
            # Reopen the record of a job that we sent: another driver may have closed it meanwhile.
            ended = record.ended and folder in self._adopted
            self._update_record(folder, id=id, waits=None, studies=studies, ended=ended)
        self._followed[folder] = SubmittedJobInfo(job, id, {"pack": pack})
        super().report_job_submission(self._followed[folder])

    # Following.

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
        """Cancel a queued job that can never start. Fail its run, unless the job was adopted."""
        self.cancel_jobs([info])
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

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self.logger.warning(warning)

    @overrides
    async def sleep(self) -> None:
        """Wait for the next status check. Unlike the base class, wake at a shutdown."""
        deadline = time.monotonic() + self._pause
        while self.wait and time.monotonic() < deadline:
            await asyncio.sleep(0.25)

    # Cancelling.

    def withdraw(self, held: Callable[[str], bool]) -> None:
        """Take the jobs of runs that are held back out of the queue. Leave those that run."""

        def of_held_runs(jobs: Iterable[Any]) -> set[JobFolder]:
            return {self.folder(job) for job in jobs if is_training(job) and held(job_id(job))}

        waiting = (job for pack in self._submissions.waiting for job in pack.jobs)
        if unsent := of_held_runs(waiting) - self._withdrawn:
            self._withdrawn |= unsent
            self._submissions.try_now()
        sent = of_held_runs(info.job for info in list(self._followed.values()))
        jobs = {folder: self._record(folder) for folder in sent}
        stopped = {f: jobs.pop(f) for f in list(jobs) if f.id in stop_requests(f.root)}
        with suppress(Unreachable):
            if stopped:  # `rlgrid stop` may have been typed where the queue is out of reach
                queue_of(self.backend).stop(stopped)
            seen_jobs = queue_of(self.backend).look(jobs) if jobs else {}
            queued = [folder for folder, seen in seen_jobs.items() if seen.state == "queued"]
            self._cancel_unless_shared(queued)

    def _cancel_unless_shared(self, folders: list[JobFolder]) -> None:
        """Cancel these jobs, except those that another study has sent or adopted too."""
        ours = []
        for folder in folders:
            if others := [name for name in self._record(folder).studies if name != self._study]:
                self._update_record(folder, studies=others)
                self.warn_once(f"Jobs go on for the study {others[0]}; `rlgrid stop` ends them.")
            elif info := self._followed.get(folder):
                # The queue would say "cancelled", which stands for the user's own cancellation.
                self._update_record(folder, verdict="interrupted")
                ours.append(info)
        self.cancel_jobs(ours)

    @overrides
    def shutdown(self) -> None:
        self._submissions.close()
        super().shutdown()

    @overrides
    def cancel(self) -> None:
        """Shut down, and after Ctrl-C cancel the jobs. After SIGTERM or an error they go on."""
        interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        self.shutdown()
        if interrupted and not self.workflow.scheduler.terminated:
            try:
                self._cancel_unless_shared(list(self._followed))
            except Unreachable as problem:
                self.logger.error(f"{problem} The jobs go on; `rlgrid stop` ends them.")

    # Folders and records.

    def folder(self, job: Any) -> JobFolder:
        if job.name in RUNNER_RULES:
            return folder_of(job)
        # The inputs of a user's rule may change from call to call, so no other call may adopt it.
        return JobFolder(Path.cwd(), f"{job.name}/{self._call}-{job.jobid}")

    def records_of(self, infos: list[SubmittedJobInfo]) -> dict[JobFolder, Job]:
        """Return the jobs' records, with ids even where a full disk kept them from being stored."""
        ids = {self.folder(info.job): info.external_jobid for info in infos}
        return {folder: replace(self._record(folder), id=id) for folder, id in ids.items()}

    def _record(self, folder: JobFolder) -> Job:
        return folder.read_job() or Job(self.backend, ended=True)

    def _update_record(self, folder: JobFolder, **changes: Any) -> None:
        folder.write_job(replace(self._record(folder), **changes))
