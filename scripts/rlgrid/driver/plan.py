"""Which runs a call asks Snakemake for. Their folders are read only once a rule wants to know."""

from functools import cached_property
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.backends.queues import survey
from rlgrid.code.worktree import Worktree
from rlgrid.gc_paused import gc_paused
from rlgrid.runs import scoring
from rlgrid.runs.glance import is_absent
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE, Status, still_to_train
from rlgrid.study import Study
from rlgrid.terminal import plain_errors, warn_unreachable
from rlgrid.watch.watch import record_leftovers


class Plan:
    def __init__(self, study: Study, root: Path) -> None:
        self.study, self.root = study, root
        self.trains = True
        self.shows_all = False
        self.has_trained = False  # in an earlier run of Snakemake, within this call
        # The runs that Snakemake has yet to be told of, each with the number of those ahead of it.
        self.later: dict[str, int] = {}
        self._latest: list[Status] | None = None

    def show_all(self) -> None:
        """For a call that only inspects the DAG."""
        self.shows_all = True

    @cached_property
    def statuses(self) -> list[Status]:
        """As the call found them."""
        with gc_paused():
            return self.latest()

    def latest(self) -> list[Status]:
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
        return self._unfinished if self.trains and not self.has_trained else []

    def will_train(self, run: str) -> bool:
        return self.trains and not self.has_trained and run in self._priorities

    def rank(self, run: str) -> int:
        return self._priorities.get(run, 0)

    def follow(self, study: Study) -> None:
        """Take on the runs that results have called for."""
        known, planned = self.by_id, {status.target for status in self._unfinished}
        new = [r for r in study.all_runs if r.id not in known or _goes_further(r, known[r.id].run)]
        known |= {status.run.id: status for status in survey(new, self.root, warn_unreachable)}
        self.study, self.statuses = study, [known[run.id] for run in study.all_runs]
        self.note_change()
        self._unfinished = still_to_train(self.statuses)
        self._priorities |= _in_order(self._unfinished)
        added = [status for status in self._unfinished if status.target not in planned]
        self._write_folders([known[run.id] for run in new], added)

    def renew_code(self, run_id: str) -> None:
        """A run that has failed goes on with today's code, also in the same call."""
        status, worktree = self.by_id[run_id], Worktree(self.study, self.root)
        status.run = status.run.placed(run_id, worktree.code)
        worktree.draft.save()
        status.folder.write_run(status.run)

    # What the rules ask.

    def results(self, _: Any) -> list[str]:
        runs = self.statuses if self.shows_all else self._given
        return [s.target for s in runs if not s.run.trial and s.run.purpose != "placeholder"]

    def trials(self) -> list[str]:
        return [status.target for status in self._unfinished if status.run.hold]

    def run(self, wildcards: Any) -> Run:
        name = f"{wildcards.env}/{wildcards.model}/{wildcards.seed}-{wildcards.hash}"
        if name not in self.by_id:
            with plain_errors():
                raise UserError(f"{name} is no run of the study {self.study.name!r}.")
        return self.by_id[name].run

    def parent(self, wildcards: Any) -> list[str]:
        run = self.run(wildcards)
        waits = self.will_train(run.id) and self.will_train(run.parent_id or "")
        if run.parent_id and (waits or self.shows_all):
            return [self.by_id[run.parent_id].folder.target]
        return []

    def priority(self, wildcards: Any) -> int:
        return self.rank(self.run(wildcards).id)

    # Before the first job.

    def check(self, backend: str) -> None:
        """A job on another backend is neither ours to follow, nor safe to duplicate."""
        for status in self.to_train:
            if (job := status.job) and not job.ended and job.backend != backend:
                raise UserError(
                    f"The study has jobs on {job.backend}, such as {job.id} for {status.run}. "
                    "Go on with that profile, or cancel them first. "
                    "If they are long gone, delete the job.json of those runs."
                )

    def write_folders(self, for_all: bool = True) -> None:
        """Or else a run of a later portion gets its first folder with that portion."""
        can_wait = () if for_all else self.later
        now = [s for s in self.to_train if not (s.run.id in can_wait and is_absent(s.folder))]
        self._write_folders(self.statuses, now)

    def write_missing_folder(self, run: str) -> None:
        if not (status := self.by_id[run]).folder.run_json.exists():
            status.folder.write_run(status.run)

    def _write_folders(self, found: list[Status], to_train: list[Status]) -> None:
        for status in found:
            if status.job and status.job.ended:
                status.job.waits = None  # what an earlier call was told
            if status.job and status.job != status.folder.read_job():
                status.folder.write_job(status.job)
            if status.result and not status.stored:
                record_leftovers(status.run, status.folder)
                scoring.store(status.run, status.folder)
                self.note_change()
        for status in to_train:
            # Also for a live run, which is then scored as we will score it. Its hash is the same.
            status.folder.write_run(status.run)

    @property
    def _given(self) -> list[Status]:
        return [status for status in self.to_train if status.run.id not in self.later]

    @cached_property
    def _unfinished(self) -> list[Status]:
        return still_to_train(self.statuses)

    @cached_property
    def _priorities(self) -> dict[str, int]:
        return _in_order(self._unfinished)


def _in_order(statuses: list[Status]) -> dict[str, int]:
    # Seed by seed. But those that a dead driver left behind already occupy slots, and those that
    # failed before must not get their trainer held back before the others have had a go.
    ordered = sorted(statuses, key=lambda s: (s.state not in LIVE, s.state == "failed"))
    return {status.run.id: len(ordered) - index for index, status in enumerate(ordered)}


def _goes_further(run: Run, before: Run) -> bool:
    return bool(run.hold) and run.hold != before.hold
