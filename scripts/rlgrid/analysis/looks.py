"""The stopping rule of `seeds: {min, max}`: what a look at a finished round decides.

docs/statistics.md has the method, and benchmarks/adding_seeds.py measures it.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtr

from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.stats.errors import TAIL, TINY, TrimmedMean
from rlgrid.analysis.stats.verdict import Lead
from rlgrid.study.seeding import Seeding, next_round

ROUNDS = 8  # always allowed for, so that `max` can be raised that far without changing a look


def tail(seeding: Seeding | None) -> float:
    """That of each look, such that all of them together have the tail of a single one."""
    return _pocock(seeding.least, max(len(seeding.rounds), ROUNDS)) if seeding else TAIL


@cache
def _pocock(least: int, rounds: int) -> float:
    """Pocock's level, from how far the lead of equal models strays over these rounds."""
    seeds = [least]
    while len(seeds) < rounds:
        seeds.append(next_round(seeds[-1]))
    steps = np.random.RandomState(0).normal(size=(rounds, 50_000)).T
    leads = (steps * np.sqrt(np.diff([0, *seeds]))).cumsum(axis=1) / np.sqrt(seeds)
    return float(ndtr(-np.quantile(np.abs(leads).max(axis=1), 1 - 2 * TAIL)))


@dataclass(frozen=True)
class Standings:
    """The models that a look can compare, on the envs that they share."""

    iqms: dict[str, TrimmedMean]
    family: dict[str, str]  # of all models, as in `Evidence`

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def of(evidence: Evidence) -> "Standings":
        envs = evidence.shared(evidence.envs)
        cells = {model: [evidence.cell(env, model) for env in envs] for model in evidence.family}
        if not any(cell.scores for row in cells.values() for cell in row):
            return Standings({}, evidence.family)
        # No number of our seeds makes up for the spread that a lone published score lacks.
        iqms = {
            model: TrimmedMean(evidence.scores(model, envs))
            for model, row in cells.items()
            if min(cell.finished for cell in row) > (model in evidence.published)
        }
        return Standings(iqms, evidence.family)

    @property
    def ranking(self) -> list[str]:
        return sorted(self.iqms, key=lambda model: -round(self.iqms[model].value, 12))

    def lead(self, first: str, second: str, tail: float) -> Lead:
        among = [self.iqms[model] for model in tries(first, second, self.iqms, self.family)]
        return Lead(self.iqms[first], self.iqms[second], among, tail)


def tries(first: str, second: str, models: Collection[str], family: dict[str, str]) -> list[str]:
    """The best of a sweep had several tries at beating another model, but one at its own kin."""
    return [model for model in models if family[model] == family[first] != family[second]]


@np.errstate(over="ignore", invalid="ignore")
def look(seeding: Seeding, standings: Standings) -> Seeding:
    """The next round, or the end. `standings` are of exactly the seeds that `seeding` gives."""
    if len(standings.iqms) < 2:
        return replace(seeding, settled=True)
    leader, *others = standings.ranking

    def seems_behind(model: str, tail: float) -> bool:
        return bool(standings.lead(leader, model, tail).estimate.low >= TINY)

    # A dropped model has been tested. It is back only if even a plain interval now doubts that.
    dropped = [m for m in others if m in seeding.dropped and seems_behind(m, TAIL)]
    contending = [m for m in others if m not in dropped]
    undecided = [m for m in contending if not standings.lead(leader, m, tail(seeding)).is_clear]
    unjudged = tuple(m for m in seeding.seeds | standings.family if m not in standings.iqms)
    found = replace(seeding, leader=leader, undecided=tuple(undecided), unjudged=unjudged)

    # The best of many is lucky enough to beat some of its equals, so dropping then takes more.
    beaten = [m for m in contending if m not in undecided and seems_behind(m, TAIL / len(others))]
    behind = [m for m in others if m in dropped or m in beaten]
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
