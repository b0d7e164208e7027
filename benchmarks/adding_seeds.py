"""`seeds: {min, max}` by simulation: false leads, the leads it finds, and the runs it takes.

Usage: python benchmarks/adding_seeds.py [--studies N] [rule] [intervals] [adastop]

Every study goes through `looks.look`, as a real one does. AdaStop is in the `bench` extra.
"""

import argparse
import math
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
from scipy.stats import trim_mean

import intervals_coverage
from intervals_coverage import failing, normal, print_table, skewed, two_peaked
from rlgrid.analysis.stats import calibrated
from rlgrid.analysis.stats.estimates import Array
from rlgrid.study.seed_rounds import SeedRounds

# isort: off
import measuring  # noqa: F401 (it puts tests/ on the path)
from analysis.populations import named_ahead

POPULATIONS = {"normal": normal, "skewed": skewed, "two-peaked": two_peaked}
Table = dict[str, dict[str, str]]
Ending = tuple[
    str | None, SeedRounds
]  # the model that the headline says is ahead, and the last look


def draw(population: Array, shifts: Sequence[float], seeds: int, studies: int) -> Array:
    """Studies × models × envs × seeds. The models are alike, but for their `shifts`."""
    size = (studies, len(shifts), seeds)
    scores = np.stack([intervals_coverage.random.choice(env, size) for env in population], axis=2)
    return scores + np.reshape(shifts, (-1, 1, 1))


def play(studies: Array, least: int) -> list[Ending]:
    family = {str(model): str(model) for model in range(studies.shape[1])}
    rounds = least, studies.shape[-1]
    return [named_ahead(dict(zip(family, study, strict=True)), family, rounds) for study in studies]


def sure_lead(population: Array, seeds: int) -> float:
    """The shift whose plain interval excludes zero 99 times in 100."""
    ours, theirs = np.moveaxis(draw(population, [0, 0], seeds, 5000), 0, 2)
    return np.quantile(-calibrated.iqm_difference(ours, theirs).low, 0.99)


def percent(values: Iterable[float]) -> str:
    """With its standard error."""
    percents = 100 * np.fromiter(values, float)
    return f"{percents.mean():.1f} ± {percents.std() / math.sqrt(len(percents)):.1f}"


def runs_used(seed_rounds: SeedRounds) -> float:
    return sum(seed_rounds.seeds.values()) / (len(seed_rounds.seeds) * seed_rounds.most)


def rule(studies: int) -> None:
    populations = POPULATIONS | {"half fail": failing(0.5)}
    for models, (least, most) in product((2, 5), [(3, 10), (5, 30)]):
        table, count = {}, 2 * studies // models
        for envs, (kind, each) in product((1, 10), populations.items()):
            population, shifts = each(envs), [0.0] * models
            alike = play(draw(population, shifts, most, count), least)
            shifts[0] = sure_lead(population, most)
            apart = play(draw(population, shifts, most, count // 2), least)
            table[f"{envs} envs, {kind}"] = {
                "False leads": percent(ahead is not None for ahead, _ in alike),
                "Models dropped": percent(
                    len(seed_rounds.dropped) / models for _, seed_rounds in alike
                ),
                "Finds a sure lead": percent(ahead == "0" for ahead, _ in apart),
                "Runs used": percent(runs_used(seed_rounds) for _, seed_rounds in apart),
            }
        print_table(f"{models} models, {least}–{most}, %", table)


def intervals(studies: int) -> None:
    """What stopping does to the tables, where the lead is half a sure one, or a sure one."""
    table: Table = {}
    for (kind, each), envs, size in product(POPULATIONS.items(), (1, 10), (0.5, 1)):
        population = each(envs)
        shift, truth = size * sure_lead(population, 20), trim_mean(population, 0.25, axis=None)
        drawn = draw(population, [0, -shift], 20, studies // 2)
        ends = [seed_rounds.reached for _, seed_rounds in play(drawn, 5)]
        stopped = [study[..., :seeds] for study, seeds in zip(drawn, ends, strict=True)]
        leads = [calibrated.iqm_difference(*study).value for study in stopped]
        table[f"{envs} envs, {kind}, lead {size}"] = {
            "IQM held, 20 seeds": percent(holds(study[0], truth) for study in drawn),
            "IQM held, stopped": percent(holds(study[0], truth) for study in stopped),
            "Lead overstated by": percent(np.divide(leads, shift) - 1),
        }
    print_table("5–20, %", table)


def holds(scores: Array, truth: float) -> bool:
    _, low, high = calibrated.iqm(scores)
    return low <= truth <= high


def adastop(studies: int) -> None:
    """On the same scores of one env, with its rounds of 5 seeds.

    Version 0.1.3 sets an absolute difference against signed permutations, so its `alpha` is spent
    once in each direction. Half of it gives the 5% that is comparable.
    """
    from adastop import MultipleAgentsComparator

    def theirs(study: Array, seed: int) -> tuple[float, str | None]:
        comparator = MultipleAgentsComparator(n=5, K=4, alpha=0.025, seed=seed)
        while not comparator.is_finished:
            seeds = 5 * (comparator.k + 1)
            scores = {str(model): drawn[0, :seeds] for model, drawn in enumerate(study)}
            comparator.partial_compare(scores, verbose=False)
        return seeds / 20, {"larger": "0", "smaller": "1"}.get(*comparator.decisions.values())

    table: Table = {}
    for kind, each in POPULATIONS.items():
        population = each(1)
        cases = [draw(population, [s, 0], 20, studies) for s in (0, sure_lead(population, 20))]
        endings = {
            "rlgrid": [[(runs_used(s), ahead) for ahead, s in play(case, 5)] for case in cases],
            "AdaStop": [list(map(theirs, case, range(studies))) for case in cases],
        }
        for name, (alike, apart) in endings.items():
            table[f"{kind}, {name}"] = {
                "False leads": percent(ahead is not None for _, ahead in alike),
                "Finds a sure lead": percent(ahead == "0" for _, ahead in apart),
                "Runs used": percent(used for used, _ in apart),
            }
    print_table("5–20 on one env, %", table)


def main() -> None:
    parts = {part.__name__: part for part in (rule, intervals, adastop)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no part is called {min(unknown)}")
    for name in options.parts:
        intervals_coverage.random = np.random.default_rng(0)  # whichever parts came before
        parts[name](options.studies)


if __name__ == "__main__":
    main()
