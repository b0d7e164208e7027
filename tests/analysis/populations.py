"""Populations of scores that are themselves drawn at random, and studies played on them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from rlgrid.analysis import leads
from rlgrid.analysis.stats.standard_errors import TAIL, TrimmedMean
from rlgrid.study.seed_rounds import SeedRounds

QUANTILES = (np.arange(1000) + 0.5) / 1000
BELL = ndtri(QUANTILES)
# Each gives 1,000 equally likely scores, in order, for a `share` between 0 and 1.
SHAPES = {
    "normal": lambda share: BELL,
    "skewed": lambda share: np.exp(2 * share * BELL),
    "heavy tails": lambda share: np.tan(np.pi * (QUANTILES - 0.5)),
    "binary": lambda share: 3.0 * (share < QUANTILES),
    "ties": lambda share: (BELL + share).round(),
    "floor": lambda share: np.maximum(BELL - ndtri(share), 0),
    "ceiling": lambda share: np.minimum(BELL - ndtri(share), 0),
    "failing": lambda share: 5 * (share < QUANTILES) + 0.1 * BELL,
}


@dataclass
class Population:
    scores: np.ndarray  # envs × equally likely scores, in order
    sharing: np.ndarray  # for each env, the part of a run's luck that is its seed's

    def draw(self, random, seeds, lift=0.0):
        """A model's envs × seeds. `lift` makes its runs luckier, by that many SDs."""
        own, common = random.normal(size=(len(self.scores), seeds)), random.normal(size=seeds)
        luck = lift + np.sqrt(self.sharing) * common + np.sqrt(1 - self.sharing) * own
        places = (ndtr(luck) * self.scores.shape[1]).astype(int)
        return np.take_along_axis(self.scores, places.clip(max=self.scores.shape[1] - 1), axis=1)


def random_population(random, envs, shared):
    """Its envs are alike or mixed, and half the time some are stuck at a floor or a ceiling."""
    kinds = random.choice(list(SHAPES), envs if random.random() < 0.5 else 1)
    shapes = np.array([SHAPES[kind](random.uniform(0.1, 0.9)) for kind in kinds])
    levels = random.choice([0, 0.3, 1]) * random.random((envs, 1))
    scores = levels + 0.15 * random.lognormal(0, random.choice([0, 1]), (envs, 1)) * shapes
    sharing = random_sharing(random, envs) * shared
    if random.random() < 0.5:
        stuck = int(envs * random.uniform(0.3, 0.8))
        ends = np.arange(stuck)[:, None] % random.choice([1, 2]) * np.quantile(scores, 0.99)
        scores[:stuck], sharing[:stuck] = ends + random.choice([0, 0.005]) * BELL, 0
    return Population(scores, sharing)


def random_sharing(random, envs):
    """Weak sharing is the hardest to notice, so most draws are weak. Some envs may have none."""
    strength = min(np.exp(random.uniform(np.log(0.5 / envs), np.log(1.5))), 1)
    return strength * (random.random((envs, 1)) < random.choice([0.6, 1]))


def named_ahead(scores, family, rounds=None):
    """The model that the headline names, if any, and with `rounds` of (min, max) how they end."""

    def standings(seeds):
        iqms = {model: TrimmedMean(scores[model][:, :count]) for model, count in seeds.items()}
        return leads.Standings(iqms, family)

    if not rounds:
        found = standings(dict.fromkeys(scores))
        first, second = found.ranking[0], leads.rival(found.ranking, family, None)
        return (first if found.lead(first, second, TAIL).is_decided else None), None
    seed_rounds = SeedRounds(*rounds, dict.fromkeys(scores, rounds[0]), settled=False)
    while not seed_rounds.settled:
        found = standings(seed_rounds.seeds)
        seed_rounds = leads.judge_round(seed_rounds, found)
    rival = leads.rival(found.ranking, family, seed_rounds)
    return (None if rival in seed_rounds.undecided else seed_rounds.leader), seed_rounds


def play(population, random, seeds, variants=1, lift=0.0):
    """A baseline against a sweep, whose first variant has the `lift`. `seeds` may be (min, max)."""
    rounds = seeds if isinstance(seeds, tuple) else None
    family = {"baseline": "baseline"} | {f"ours{index}": "ours" for index in range(variants)}
    scores = {
        model: population.draw(random, rounds[1] if rounds else seeds, lift * (model == "ours0"))
        for model in family
    }
    return named_ahead(scores, family, rounds)
