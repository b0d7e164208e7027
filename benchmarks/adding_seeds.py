"""`seeds: {min, max}` by simulation: false leads, the leads it finds, and the runs it takes.

Usage: python benchmarks/adding_seeds.py [--studies N] [rule] [harder] [intervals] [adastop]

Every study goes through `looks.look`, as a real one does. Only the IQMs that it is given are worked
out for many studies at once. AdaStop is in the `bench` extra.
"""

import argparse
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product

import numpy as np
from scipy.stats import trim_mean

import intervals_coverage
from intervals_coverage import draw, failing, normal, print_table, skewed, two_peaked, unequal
from rlgrid.analysis import calibrated, looks
from rlgrid.analysis.estimates import Array
from rlgrid.study.seeding import Seeding

POPULATIONS = {"normal": normal, "skewed": skewed, "two-peaked": two_peaked}
POPULATIONS["half fail"] = failing(0.5)
ENVS = [1, 3, 10]
LIMITS = [(3, 10), (5, 20), (5, 30)]
BATCH = 500
Table = dict[str, dict[str, str]]


class Batch:
    """Studies of models that are alike, but for what `shifts` adds to the scores of each."""

    def __init__(self, population: Array, shifts: Sequence[float], most: int) -> None:
        self.scores = {
            str(model): np.array(draw(population, most, BATCH)) + shift  # envs × studies × seeds
            for model, shift in enumerate(shifts)
        }
        self.envs, self.family = len(population), {model: model for model in self.scores}
        self.iqms = cache(self._iqms)

    def _iqms(self, model: str, seeds: int) -> list[calibrated.Iqm]:
        value, exact, wider, error, *ends = calibrated.summarise(self.scores[model][..., :seeds])
        errors = map(type(error), *error)
        return list(map(calibrated.Iqm, value, exact, wider, errors, *ends))

    def standings(self, study: int, seeds: dict[str, int]) -> looks.Standings:
        iqms = {model: self.iqms(model, count)[study] for model, count in seeds.items()}
        return looks.Standings(iqms, self.family, self.envs)

    def play(self, least: int, most: int) -> Iterator[tuple[Seeding, str | None]]:
        """How each study ends, and the model that its headline says is ahead."""
        for study in range(BATCH):
            seeding = Seeding(least, most, dict.fromkeys(self.scores, least), settled=False)
            while not seeding.settled:
                standings = self.standings(study, seeding.seeds)
                seeding = looks.look(seeding, standings)
            rival = looks.rival(standings.ranking, self.family, seeding)
            yield seeding, None if rival in seeding.undecided else seeding.leader


def batches(population: Array, shifts: Sequence[float], most: int, studies: int) -> Iterator[Batch]:
    return (Batch(population, shifts, most) for _ in range(math.ceil(studies / BATCH)))


def play(studies: Iterable[Batch], least: int, most: int) -> list[tuple[Seeding, str | None]]:
    return [ending for batch in studies for ending in batch.play(least, most)]


def sure_lead(population: Array, models: int, seeds: int, studies: int) -> list[float]:
    """Shifts with which the headline of a plain `seeds` names the first model 99 times in 100."""
    needed = []
    for batch in batches(population, [0] * models, seeds, studies):
        first, *others = batch.scores.values()
        best = np.argmax([calibrated.iqm(other).value for other in others], axis=0)
        second = np.array(others)[best, :, np.arange(BATCH)].swapaxes(0, 1)
        needed.append(-calibrated.iqm_difference(first, second).low)
    return [np.quantile(needed, 0.99), *[0] * (models - 1)]


def percent(values: Iterable[float]) -> str:
    """With its standard error."""
    percents = 100 * np.fromiter(values, float)
    return f"{percents.mean():.1f} ± {percents.std() / math.sqrt(len(percents)):.1f}"


def runs_used(seeding: Seeding) -> float:
    return sum(seeding.seeds.values()) / (len(seeding.seeds) * seeding.most)


def figures(population: Array, models: int, least: int, most: int, studies: int) -> dict[str, str]:
    alike = play(batches(population, [0] * models, most, studies), least, most)
    shifts = sure_lead(population, models, most, 10_000)
    apart = play(batches(population, shifts, most, studies), least, most)
    return {
        "False leads": percent(ahead is not None for _, ahead in alike),
        "Studies with a wrong drop": percent(bool(seeding.dropped) for seeding, _ in alike),
        "Models dropped": percent(len(seeding.dropped) / models for seeding, _ in alike),
        "Finds a sure lead": percent(ahead == "0" for _, ahead in apart),
        "Runs used": percent(runs_used(seeding) for seeding, _ in apart),
    }


def rule(studies: int) -> None:
    for models, count in (2, studies), (5, studies // 4):
        table = {
            f"{least}–{most}, {envs} envs, {kind}": figures(each(envs), models, least, most, count)
            for (least, most), envs, (kind, each) in product(LIMITS, ENVS, POPULATIONS.items())
        }
        print_table(f"{models} models, %", table)


def harder(studies: int) -> None:
    table = {
        f"{least}–{most}, {envs} envs, {each.__name__}": figures(
            each(envs), 2, least, most, studies
        )
        for each, envs, least, most in [
            *[(normal, 10, 3, 30), (normal, 10, 5, 100), (normal, 26, 3, 10)],
            *[(unequal, 10, 3, 10), (unequal, 10, 5, 30), (normal, 1, 2, 10), (normal, 1, 5, 10)],
        ]
    }
    table["5–20, 3 envs, normal, 20 models"] = figures(normal(3), 20, 5, 20, studies // 8)
    print_table("2 models, %", table)

    false: Table = {}
    for envs in (1, 10):
        population, raised, swept = normal(envs), [], []
        for batch in batches(population, [0, 0], 30, studies):
            tries = zip(*(batch.play(5, most) for most in range(10, 31, 5)), strict=True)
            raised += [any(ahead for _, ahead in endings) for endings in tries]
        for batch in batches(population, [0] * 9, 20, studies // 4):
            batch.family = {
                model: "baseline" if model == "0" else "swept" for model in batch.family
            }
            swept += [ahead is not None for _, ahead in batch.play(5, 20)]
        crowd = play(batches(population, [0, 0, -1, -1, -1], 20, studies), 5, 20)
        false[f"{envs} envs"] = {
            "5–10, raised by 5 up to 30": percent(raised),
            "5–20, a sweep of 8 and a baseline": percent(swept),
            "5–20, 2 alike and 3 far behind": percent(ahead is not None for _, ahead in crowd),
        }
    print_table("False leads, %", false)


def intervals(studies: int) -> None:
    """What stopping does to the tables, where the lead is none, half a sure one, or a sure one."""
    table: Table = {}
    for (kind, each), envs in product(list(POPULATIONS.items())[:3], (1, 10)):
        population = each(envs)
        sure, truth = sure_lead(population, 2, 20, 5000)[0], trim_mean(population, 0.25, axis=None)
        for shift in (0, sure / 2, sure):
            held, fixed, leads, marked = [], [], [], []
            for batch in batches(population, [0, -shift], 20, studies):
                ours, theirs = batch.scores.values()
                ends = np.array([seeding.reached for seeding, _ in batch.play(5, 20)])
                for seeds in np.unique(ends):
                    pair = [scores[:, ends == seeds, :seeds] for scores in (ours, theirs)]
                    held += list(holds(pair[0], truth))
                    leads += list(calibrated.iqm_difference(*pair).value)
                fixed += list(holds(ours, truth))
                gaps = [
                    calibrated.mean_difference(ours[0, :, :n], theirs[0, :, :n], looks.TAIL)
                    for n in range(5, 21)
                ]
                missed = [(gap.low > shift) | (gap.high < shift) for gap in gaps]
                marked += list(np.any(missed, axis=0))
            table[f"{envs} envs, {kind}, lead {shift / sure:.1f}"] = {
                "IQM held, 20 seeds": percent(fixed),
                "IQM held, stopped": percent(held),
                "Lead overstated by": percent(np.divide(leads, shift) - 1) if shift else "",
                "An env's difference misses after any seed": percent(marked),
            }
    print_table("5–20, %", table)


def holds(scores: Array, truth: float) -> Array:
    _, low, high = calibrated.iqm(scores)
    return (low <= truth) & (truth <= high)


def adastop(studies: int) -> None:
    """On the same scores of one env, with its rounds of 5 seeds.

    Version 0.1.3 sets an absolute difference against signed permutations, so its `alpha` is spent
    once in each direction. Half of it gives the 5% that is comparable.
    """
    from adastop import MultipleAgentsComparator

    def theirs(batch: Batch, study: int, alpha: float) -> tuple[float, str | None]:
        comparator = MultipleAgentsComparator(n=5, K=4, alpha=alpha, seed=study)
        while not comparator.is_finished:
            seeds = 5 * (comparator.k + 1)
            scores = {model: drawn[0, study, :seeds] for model, drawn in batch.scores.items()}
            comparator.partial_compare(scores, verbose=False)
        return seeds / 20, {"larger": "0", "smaller": "1"}.get(*comparator.decisions.values())

    table: Table = {}
    for kind, each in list(POPULATIONS.items())[:3]:
        population = each(1)
        sure = sure_lead(population, 2, 20, 10_000)
        cases = [list(batches(population, s, 20, studies // 8)) for s in ([0, 0], sure)]
        endings = {
            "rlgrid": [[(runs_used(s), ahead) for s, ahead in play(c, 5, 20)] for c in cases]
        }
        for alpha in (0.025, 0.05):
            endings[f"AdaStop at {alpha}"] = [
                [theirs(batch, study, alpha) for batch in case for study in range(BATCH)]
                for case in cases
            ]
        for name, (alike, apart) in endings.items():
            table[f"{kind}, {name}"] = {
                "False leads": percent(ahead is not None for _, ahead in alike),
                "Finds a sure lead": percent(ahead == "0" for _, ahead in apart),
                "Runs used": percent(used for used, _ in apart),
            }
    print_table("5–20 on one env, %", table)


def main() -> None:
    parts = {part.__name__: part for part in (rule, harder, intervals, adastop)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4000)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no part is called {min(unknown)}")
    for name in options.parts:
        intervals_coverage.random = np.random.default_rng(0)  # whichever parts came before
        parts[name](options.studies)


if __name__ == "__main__":
    main()
