"""Sending jobs to Slurm or Batch, or adopting those that an earlier call has sent."""

import os
import shlex
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from snakemake.deployment.conda import Conda
from snakemake.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from rlgrid import UserError
from rlgrid.backends.hooks import CHECKUP, RUNNER_RULES, folder_of
from rlgrid.backends.packing import Pack, remark_on_lanes
from rlgrid.backends.queues import PAUSE, Refused, Unreachable, queue_of
from rlgrid.backends.remote.submissions import Submissions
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


class SendingExecutor(RemoteExecutor):
    """Sends each pack once, and keeps a record of its job in each run's job.json."""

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
            self._report_finished(job)
        elif folder.id in stop_requests(folder.root):
            self._update_record(folder, ended=True, waits=None)
            self.report_job_error(SubmittedJobInfo(job))
        elif folder in self._withdrawn:
            self._fail(job, "it was held back", "interrupted")
        else:
            return False
        return True

    def _report_finished(self, job: Any) -> None:
        self._update_record(self.folder(job), ended=True, waits=None)
        self.report_job_success(SubmittedJobInfo(job))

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
        """Return the job's shell command: the runner, or a nested Snakemake for a user's rule."""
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
        self._release(folder)
        cause = " ".join(cause.split())
        try:
            ending = {"ended": True, "attempts": len(folder.read_attempts()), "waits": None}
            self._update_record(folder, **ending, verdict=verdict, cause=cause, fault=None)
        except (UserError, OSError):
            self.logger.error(cause)
        self.report_job_error(SubmittedJobInfo(job))

    def _release(self, folder: JobFolder) -> None:
        """Drop what `submit` has set up on the backend for a job that is now over."""

    def _follow(self, job: Any, id: str | None, pack: Pack) -> None:
        """Add a sent or adopted job to those whose state is polled. `id` is the queue's."""
        folder = self.folder(job)
        with suppress(OSError):  # the job was sent, so follow it even if the disk is full
            record = self._record(folder)
            studies = sorted({*record.studies, self._study})
            # Reopen the record of a job that we sent: another driver may have closed it meanwhile.
            ended = record.ended and folder in self._adopted
            self._update_record(folder, id=id, waits=None, studies=studies, ended=ended)
        self._followed[folder] = SubmittedJobInfo(job, id, {"pack": pack})
        super().report_job_submission(self._followed[folder])

    def warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self.logger.warning(warning)

    def folder(self, job: Any) -> JobFolder:
        if job.name in RUNNER_RULES:
            return folder_of(job)
        # The inputs of a user's rule may change from call to call, so no other call may adopt it.
        return JobFolder(Path.cwd(), f"{job.name}/{self._call}-{job.jobid}")

    def _record(self, folder: JobFolder) -> Job:
        """Return the folder's job.json, or a blank record that has ended if there is none."""
        return folder.read_job() or Job(self.backend, ended=True)

    def _update_record(self, folder: JobFolder, **changes: Any) -> None:
        folder.write_job(replace(self._record(folder), **changes))
