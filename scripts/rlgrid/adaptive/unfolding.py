"""A study as far as its results have decided it, with each run in its folder."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rlgrid.adaptive.seeds import in_rounds
from rlgrid.adaptive.tuner import Tuner
from rlgrid.code.editions import Editions, Policy, has_driver
from rlgrid.code.today import Today
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status, inspect
from rlgrid.study import Study
from rlgrid.study.tunings import Params


def standing(study: Study, root: Path) -> Study:
    """For whoever only looks: the runs of a live driver, or else the best that each run has."""
    return Unfolding(Today(study, root), "pinned" if has_driver(study, root) else "stand").study()


class Unfolding:
    def __init__(self, today: Today, policy: Policy) -> None:
        self.editions, self._planned = Editions(today, policy), today.study
        self.tuners = [Tuner(tuning, self.editions) for tuning in today.study.tunings]
        self._winners: dict[tuple[str, str], Params] | None = None
        self._runs: list[Run] = []

    def study(self, status_of: Callable[[Run], Status] | None = None) -> Study:
        tuned, editions = [tuner.state for tuner in self.tuners], self.editions
        winners = {
            (env, state.tuning.model): state.winner
            for state in tuned
            for env in state.tuning.envs
            if state.winner
        }
        if winners != self._winners:
            grid, self._winners = self._planned.grid, winners
            runs = grid.runs(winners) if grid and winners else self._planned.runs
            self._runs = list(map(editions.place, runs))
        study = replace(self._planned, runs=self._runs, parents=editions.parents, tuned=tuned)
        if study.least_seeds:
            study = in_rounds(study, status_of or self._inspect)
            asked = {run.id for run in study.runs}
            spare = [run for run in self._runs if run.id not in asked]
            study = replace(study, parents=editions.parents, spare_seeds=spare)
        wanted = (run.id for run in study.all_runs) if editions.outdated else ()
        changes = {id: editions.outdated[id] for id in wanted if id in editions.outdated}
        return replace(study, outdated=changes)

    def _inspect(self, run: Run) -> Status:
        return inspect(run, RunFolder(self.editions.root, run.id))
