"""Taking jobs out of the queue: those of runs that are held back, or all after Ctrl-C."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid.backends.hooks import is_training, job_id
from rlgrid.backends.patches.tools import overrides
from rlgrid.backends.queues import Unreachable, queue_of
from rlgrid.backends.remote.following import FollowingExecutor
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.requests import stop_requests


class QueueExecutor(FollowingExecutor):
    """The whole executor, which a backend subclasses to add `backend` and `submit`."""

    @overrides
    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        # The ids are set here, as a full disk may have kept them out of the records.
        ids = {self.folder(info.job): info.external_jobid for info in active_jobs}
        if jobs := {folder: replace(self._record(folder), id=id) for folder, id in ids.items()}:
            queue_of(self.backend).cancel(jobs)
        for folder in jobs:
            self._release(folder)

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
