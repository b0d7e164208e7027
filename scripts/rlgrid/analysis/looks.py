"""The stopping rule of `seeds: {min, max}`: what a look at a finished round decides.

docs/statistics.md has the method. The levels were chosen by simulation, so run
benchmarks/adding_seeds.py after any change here.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from rlgrid.analysis import calibrated
from rlgrid.analysis.estimates import Estimate
from rlgrid.analysis.evidence import Evidence
from rlgrid.study.seeding import Seeding

TINY = 1e-12  # a lead below this is an error of rounding
TAIL = 0.0055  # at each look, where a single look has 0.025
FEW_RUNS_TAIL = 0.012
FEW_RIVALS = 4


def tail(seeding: Seeding, envs: int) -> float:
    """For a difference of IQMs, whose interval is wider than it needs to be with few runs.

    It does not depend on `max`, so raising that changes no earlier decision.
    """
    runs = envs * seeding.reached
    return min(max(FEW_RUNS_TAIL * math.sqrt(9 / runs), TAIL), FEW_RUNS_TAIL)


@dataclass(frozen=True)
class Standings:
    """The models that a look can compare, on the envs that they share."""

    iqms: dict[str, calibrated.Iqm]
    family: dict[str, str]  # of all models, as in `Evidence`
    envs: int

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def of(evidence: Evidence) -> "Standings":
        envs = evidence.shared(evidence.envs)
        cells = {model: [evidence.cell(env, model) for env in envs] for model in evidence.family}
        if not any(cell.scores for row in cells.values() for cell in row):
            return Standings({}, evidence.family, len(envs))
        # No number of our seeds makes up for the spread that a lone published score lacks.
        iqms = {
            model: calibrated.summarise(evidence.scores(model, envs))
            for model, row in cells.items()
            if min(cell.finished for cell in row) > (model in evidence.published)
        }
        return Standings(iqms, evidence.family, len(envs))

    @property
    def ranking(self) -> list[str]:
        return sorted(self.iqms, key=lambda model: -round(self.iqms[model].value, 12))

    def lead(self, first: str, second: str, tail: float) -> Estimate:
        among = [self.iqms[model] for model in tries(first, second, self.iqms, self.family)]
        return calibrated.lead(self.iqms[first], self.iqms[second], among, tail)


def tries(first: str, second: str, models: Collection[str], family: dict[str, str]) -> list[str]:
    """The best of a sweep had several tries at beating another model, but one at its own kin."""
    return [model for model in models if family[model] == family[first] != family[second]]


@np.errstate(over="ignore", invalid="ignore")
def look(seeding: Seeding, standings: Standings) -> Seeding:
    """The next round, or the end. `standings` are of exactly the seeds that `seeding` gives."""
    if len(standings.iqms) < 2:
        return replace(seeding, settled=True)
    leader, *others = standings.ranking
    level = tail(seeding, standings.envs)

    def is_behind(model: str, tail: float) -> bool:
        return bool(standings.lead(leader, model, tail).low >= TINY)

    # A dropped model has been tested. It is back only if even a plain interval now doubts that.
    dropped = [m for m in others if m in seeding.dropped and is_behind(m, calibrated.TAIL)]
    undecided = [m for m in others if m not in dropped and not is_behind(m, level)]
    unjudged = tuple(m for m in seeding.seeds | standings.family if m not in standings.iqms)
    found = replace(seeding, leader=leader, undecided=tuple(undecided), unjudged=unjudged)

    # The best of many is lucky enough to beat some of its equals, so dropping then takes more.
    strict = level * min(1, FEW_RIVALS / len(others))
    behind = [m for m in others if m in dropped or (m not in undecided and is_behind(m, strict))]
    going = [m for m in (leader, *others) if m in seeding.seeds and m not in behind]
    # Published models are not in `seeds`, and get none.
    fewest = min(seeding.seeds.get(model, seeding.most) for model in (leader, *undecided))
    if not undecided or fewest == seeding.most:
        return replace(found, settled=True, dropped=tuple(dropped))
    # A model that is back catches up before the others go on.
    goal = max(seeding.reached, next(count for count in seeding.rounds if count > fewest))
    return replace(found, seeds=seeding.seeds | dict.fromkeys(going, goal), dropped=tuple(behind))


def rival(ranking: list[str], family: dict[str, str], seeding: Seeding | None) -> str:
    """Whom the headline sets against the first of `ranking`: the next best, or one undecided."""
    first, *others = ranking
    if seeding and seeding.settled and seeding.leader == first:
        others = [model for model in others if model not in seeding.unjudged]
        others.sort(key=lambda model: model not in seeding.undecided)
    # Among many variants, the next best model says more than the leader's own near twin.
    return next((model for model in others if family[model] != family[first]), others[0])
