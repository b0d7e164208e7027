"""Which runs a call asks Snakemake for. Their folders are read only once a rule asks."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.backends.queues import survey
from rlgrid.code.worktree import Worktree
from rlgrid.driver.agenda import Agenda
from rlgrid.driver.portions import Portions
from rlgrid.gc_paused import gc_paused
from rlgrid.runs import scoring
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE, Status, still_to_train
from rlgrid.study import ResolvedStudy
from rlgrid.terminal import plain_errors, warn_unreachable
from rlgrid.watch.watch import record_leftovers


class Plan:
    def __init__(self, study: ResolvedStudy, root: Path, agenda: Agenda | None = None) -> None:
        self.study, self.root, self.agenda = study, root, agenda or Agenda()
        self.portions = Portions()
        self._latest: list[Status] | None = None

    @cached_property
    def statuses(self) -> list[Status]:
        """The status of each run, as the call found it."""
        with gc_paused():
            return self.latest()

    def latest(self) -> list[Status]:
        """Return the status of each run. They are read again only after `note_change`."""
        if self._latest is None:
            with plain_errors():
                self._latest = survey(self.study.all_runs, self.root, warn_unreachable)
        return self._latest

    def note_change(self) -> None:
        self._latest = None

    @property
    def complete(self) -> bool:
        return all(status.result for status in self.latest() if status.run.is_compared)

    @cached_property
    def by_id(self) -> dict[str, Status]:
        return {status.run.id: status for status in self.statuses}

    @property
    def to_train(self) -> list[Status]:
        return self._unfinished if self.agenda.trains_now else []

    def will_train(self, run: str) -> bool:
        return self.agenda.trains_now and run in self._priorities

    @property
    def later(self) -> Collection[str]:
        """The ids of the runs that Snakemake has yet to be told of."""
        return self.portions.later

    def split_into_portions(self) -> None:
        """Hold back all but the first portion, if all of the study's runs are known."""
        if self.study.is_settled and not self.study.seed_rounds:
            in_turn = sorted(self.to_train, key=lambda status: -self._priorities[status.run.id])
            self.portions = Portions(in_turn)

    def release_portion(self) -> None:
        for run in self.portions.release():
            with suppress(OSError):  # a full disk fails the run when it starts, and not the call
                self.write_missing_folder(run)

    def follow(self, study: ResolvedStudy) -> None:
        """Plan the new runs of the study, which a tuning or a round of seeds has changed."""
        known, planned = self.by_id, {status.target for status in self._unfinished}
        new = [  # a trial counts as new for each further check
            run
            for run in study.all_runs
            if run.id not in known or (run.hold and run.hold != known[run.id].run.hold)
        ]
        known |= {status.run.id: status for status in survey(new, self.root, warn_unreachable)}
        self.study, self.statuses = study, [known[run.id] for run in study.all_runs]
        self.note_change()
        self._unfinished = still_to_train(self.statuses)
        self._priorities |= _priorities_of(self._unfinished)
        added = [status for status in self._unfinished if status.target not in planned]
        self._write_folders([known[run.id] for run in new], added)

    def renew_code(self, run_id: str) -> None:
        """Give a failed run the present code, which may hold its fix, for `rlgrid retry`."""
        status, worktree = self.by_id[run_id], Worktree(self.study, self.root)
        status.run = status.run.placed(run_id, worktree.code)
        worktree.draft.save()
        status.folder.write_run(status.run)

    # What the rules ask.

    def results(self, _: Any) -> list[str]:
        """Return the result.json of the runs that the tables wait for, without any trials."""
        given = (status for status in self.to_train if status.run.id not in self.later)
        runs = self.statuses if self.agenda.shows_all else given
        return [s.target for s in runs if s.run.purpose in ("compared", "parent")]

    def trials(self) -> list[str]:
        """Return the targets of the trials that are to reach a check."""
        return [status.target for status in self._unfinished if status.run.hold]

    def run(self, wildcards: Any) -> Run:
        name = f"{wildcards.env}/{wildcards.model}/{wildcards.seed}-{wildcards.hash}"
        if name not in self.by_id:
            with plain_errors():
                raise UserError(f"{name} is no run of the study {self.study.name!r}.")
        return self.by_id[name].run

    def parent(self, wildcards: Any) -> list[str]:
        """Return the parent's result if both runs train in this pass, or the DAG is only shown."""
        run = self.run(wildcards)
        waits = self.will_train(run.id) and self.will_train(run.parent_id or "")
        if run.parent_id and (waits or self.agenda.shows_all):
            return [self.by_id[run.parent_id].folder.target]
        return []

    def priority(self, wildcards: Any) -> int:
        return self._priorities.get(self.run(wildcards).id, 0)

    # Before the first job.

    def check(self, backend: str) -> None:
        """Refuse to train runs that have jobs on another backend, which we could not follow."""
        for status in self.to_train:
            if (job := status.open_job) and job.backend != backend:
                raise UserError(
                    f"The study has jobs on {job.backend}, such as {job.id} for {status.run}. "
                    "Go on with that profile, or cancel them first. "
                    "If they are long gone, delete the job.json of those runs."
                )

    def write_folders(self, for_all: bool = True) -> None:
        """Write run.json for the runs to train. Without `for_all`, later portions get it later."""
        can_wait = () if for_all else self.later
        now = [s for s in self.to_train if s.has_folder or s.run.id not in can_wait]
        self._write_folders(self.statuses, now)

    def write_missing_folder(self, run: str) -> None:
        if not (status := self.by_id[run]).folder.run_json.exists():
            status.folder.write_run(status.run)

    def _write_folders(self, found: list[Status], to_train: list[Status]) -> None:
        """Store job records and unwritten results of `found`, and run.json for `to_train`."""
        for status in found:
            if status.job and status.job.ended:
                status.job.waits = None  # an ended job no longer has a reason to wait
            if status.job and status.job != status.folder.read_job():
                status.folder.write_job(status.job)
            if status.result and not status.stored:
                record_leftovers(status.run, status.folder)
                scoring.store(status.run, status.folder)
                self.note_change()
        for status in to_train:
            # A live run gets it too, so that its runner scores it by our settings.
            status.folder.write_run(status.run)

    @cached_property
    def _unfinished(self) -> list[Status]:
        return still_to_train(self.statuses)

    @cached_property
    def _priorities(self) -> dict[str, int]:
        return _priorities_of(self._unfinished)


def _priorities_of(statuses: list[Status]) -> dict[str, int]:
    """Return a priority for each run, by id.

    Runs keep the study's order, seed by seed. Those that a dead driver left behind go first, since
    they already hold slots. Those that failed before go last, or they could trip the breaker.
    """
    ordered = sorted(statuses, key=lambda s: (s.state not in LIVE, s.state == "failed"))
    return {status.run.id: len(ordered) - index for index, status in enumerate(ordered)}
