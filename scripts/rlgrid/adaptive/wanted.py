"""Which runs a study wants, given its results. The driver, `status` and `gc` all ask here."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rlgrid.adaptive.seeds import in_rounds
from rlgrid.adaptive.tuner import Tuner
from rlgrid.code.editions import Editions
from rlgrid.code.evaluations import outdated_evaluations
from rlgrid.code.stored import StoredRuns
from rlgrid.code.worktree import Worktree
from rlgrid.runs.call_records import CallRecord
from rlgrid.runs.folder import RunFolder, driver_lock
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status, read_status
from rlgrid.study import ResolvedStudy, Study
from rlgrid.study.tunings import Params


class WantedRuns:
    """A study's runs as `current` and `as_stored`, which differ until outdated runs are replaced.

    While a driver is live, both views show the runs of its call. With `carries_on`, which resumes
    an interrupted call, they show those of the latest call. With `trains`, each unfinished run has
    the code that it would train with.
    """

    def __init__(
        self, study: Study, root: Path, trains: bool = False, carries_on: bool = False
    ) -> None:
        self.worktree = Worktree(study, root)
        self.stored = StoredRuns(self.worktree)
        self.call: CallRecord | None = None
        if holder := driver_lock(root, study.name).holder():
            self.call = next((c for c in CallRecord.all(root) if c.driver == str(holder)), None)
        if carries_on and not self.call:
            self.call = next(reversed(CallRecord.all(root, study.folder_name)), None)
        self.replaces = self.call.replaces if self.call else study.file.on_code_change != "keep"
        self._trains = trains

    @cached_property
    def resolver(self) -> "Resolver":
        return Resolver(Editions(self.stored, self.replaces, self.call, self._trains))

    @cached_property
    def current(self) -> ResolvedStudy:
        """The study with the runs that a call would train and report."""
        return self.resolver.study()

    @cached_property
    def as_stored(self) -> ResolvedStudy:
        """The study with the best stored edition of each run. Outdated ones are marked."""
        # `current` serves if it is cached already, and has given no run a new edition.
        is_same = "current" in vars(self) and not self.resolver.editions.has_replaced
        if self.call or is_same:
            study = self.current
        else:
            study = Resolver(Editions(self.stored, replaces=False, call=None, trains=False)).study()
        return replace(study, outdated_evaluations=outdated_evaluations(study, self.worktree))


class Resolver:
    """Makes the `ResolvedStudy`, again as results come in. Its fields only save repeated work."""

    def __init__(self, editions: Editions) -> None:
        self.editions, self._planned = editions, editions.worktree.study
        self.tuners = [Tuner(tuning, editions) for tuning in self._planned.tunings]
        self._winners: dict[tuple[str, str], Params] | None = None
        self._runs: list[Run] = []

    def study(self, status_of: Callable[[Run], Status] | None = None) -> ResolvedStudy:
        """Return the study with the trials, winners and seeds that its results call for so far."""
        tuned, editions = [tuner.state for tuner in self.tuners], self.editions
        winners = {
            (env, state.tuning.model): state.winner
            for state in tuned
            for env in state.tuning.envs
            if state.winner is not None
        }
        if winners != self._winners:
            grid, self._winners = self._planned.grid, winners
            runs = grid.runs(winners) if grid and winners else self._planned.runs
            self._runs = list(map(editions.place, runs))
        parents = dict(editions.parents)
        study = ResolvedStudy.of(self._planned, runs=self._runs, parents=parents, tuned=tuned)
        study = in_rounds(study, status_of or self._inspect)
        if not editions.outdated:
            return study
        ids = (run.id for run in study.all_runs if run.id in editions.outdated)
        return replace(study, outdated={id: editions.outdated[id] for id in ids})

    def _inspect(self, run: Run) -> Status:
        return read_status(run, RunFolder(self.editions.worktree.root, run.id))
