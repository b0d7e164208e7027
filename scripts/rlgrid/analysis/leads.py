"""Ranking models, testing their leads, and the stopping rule of `seeds: {min, max}`.

docs/statistics.md has the method, and benchmarks/adding_seeds.py measures it.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import ndtr

from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.stats.lead import Lead
from rlgrid.analysis.stats.standard_errors import TAIL, TINY, TrimmedMean
from rlgrid.study.seed_rounds import SeedRounds, next_round

ROUNDS = 8  # the fewest rounds corrected for, so that raising `max` that far changes no test


def tail(seed_rounds: SeedRounds | None) -> float:
    """Return the chance that one test may name a false lead: TAIL, or less if seeds are added."""
    if not seed_rounds:
        return TAIL
    return _pocock_tail(seed_rounds.least, max(len(seed_rounds.rounds), ROUNDS))


@cache
def _pocock_tail(least: int, rounds: int) -> float:
    """Simulate equal models to find the tail per round that gives TAIL over all (Pocock)."""
    seeds = [least]
    while len(seeds) < rounds:
        seeds.append(next_round(seeds[-1]))
    steps = np.random.RandomState(0).normal(size=(rounds, 50_000)).T
    walks = (steps * np.sqrt(np.diff([0, *seeds]))).cumsum(axis=1) / np.sqrt(seeds)
    return float(ndtr(-np.quantile(np.abs(walks).max(axis=1), 1 - 2 * TAIL)))


def best_first(values: dict[str, float]) -> list[str]:
    return sorted(values, key=lambda model: -round(values[model], 12))  # ignore errors of rounding


@dataclass(frozen=True)
class Standings:
    """The models' IQMs or means on the same envs, from which any lead among them is tested."""

    averages: dict[str, TrimmedMean]
    family: dict[str, str]  # of all models, as in `Evidence`

    @staticmethod
    @np.errstate(over="ignore", invalid="ignore")  # scores too large to square get no interval
    def of(evidence: Evidence) -> "Standings":
        """Return the IQMs of the models that a round of seeds can judge."""
        envs = evidence.shared_envs(evidence.envs)
        cells = {model: [evidence.cell(env, model) for env in envs] for model in evidence.family}
        if not any(cell.scores for row in cells.values() for cell in row):
            return Standings({}, evidence.family)
        iqms = {}
        for model, row in cells.items():
            # A lone published score has no spread, so no number of our seeds could decide a lead.
            needed = 2 if model in evidence.published else 1
            if min(cell.finished for cell in row) >= needed:
                iqms[model] = TrimmedMean(evidence.scores(model, envs))
        return Standings(iqms, evidence.family)

    @property
    def ranking(self) -> list[str]:
        return best_first({model: average.value for model, average in self.averages.items()})

    def lead(self, first: str, second: str, tail: float) -> Lead:
        """Return the lead of `first`, corrected for its sweep unless `second` is in that sweep."""
        averages, family = self.averages, self.family
        variants = []
        if family[first] != family[second]:
            variants = [averages[model] for model in averages if family[model] == family[first]]
        return Lead(averages[first], averages[second], variants, tail)


@np.errstate(over="ignore", invalid="ignore")
def judge_round(seed_rounds: SeedRounds, standings: Standings) -> SeedRounds:
    """Test the lead after a finished round, and return the next round or the end.

    `standings` must be of exactly the seeds that `seed_rounds` gives.
    """
    if len(standings.averages) < 2:
        return replace(seed_rounds, settled=True)
    leader, *others = standings.ranking

    def seems_behind(model: str, tail: float) -> bool:
        return bool(standings.lead(leader, model, tail).estimate.low >= TINY)

    # A dropped model has lost a test. It comes back only if even a plain interval includes zero.
    dropped = [m for m in others if m in seed_rounds.dropped and seems_behind(m, TAIL)]
    contending = [m for m in others if m not in dropped]
    corrected = tail(seed_rounds)
    undecided = [m for m in contending if not standings.lead(leader, m, corrected).is_decided]
    unjudged = tuple(m for m in seed_rounds.seeds | standings.family if m not in standings.averages)
    found = replace(seed_rounds, leader=leader, undecided=tuple(undecided), unjudged=unjudged)

    # A leader may beat an equal by luck, so dropping one divides the tail by the number of rivals.
    beaten = [m for m in contending if m not in undecided and seems_behind(m, TAIL / len(others))]
    behind = [m for m in others if m in dropped or m in beaten]
    continuing = [m for m in (leader, *others) if m in seed_rounds.seeds and m not in behind]
    # Published models are not in `seeds`, and get none.
    fewest = min(seed_rounds.seeds.get(model, seed_rounds.most) for model in (leader, *undecided))
    if not undecided or fewest == seed_rounds.most:
        return replace(found, settled=True, dropped=tuple(dropped))
    # A dropped model that has come back catches up in seeds before the others get more.
    goal = max(seed_rounds.reached, next(count for count in seed_rounds.rounds if count > fewest))
    seeds = seed_rounds.seeds | dict.fromkeys(continuing, goal)
    return replace(found, seeds=seeds, dropped=tuple(behind))


def rival(ranking: list[str], family: dict[str, str], seed_rounds: SeedRounds | None) -> str:
    """Return the model that the headline sets against the first of `ranking`.

    That is the next best outside the leader's sweep, if there is one. Once rounds of seeds have
    ended, those against which the lead is undecided come first.
    """
    first, *others = ranking
    if seed_rounds and seed_rounds.settled and seed_rounds.leader == first:
        others = [model for model in others if model not in seed_rounds.unjudged]
        others.sort(key=lambda model: model not in seed_rounds.undecided)
    # Among many variants, the next best model says more than the leader's own variant.
    return next((model for model in others if family[model] != family[first]), others[0])
