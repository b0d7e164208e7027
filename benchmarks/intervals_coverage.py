"""How often the 95% intervals hold the truth, and how wide they are.

Usage: python benchmarks/intervals_coverage.py [--studies N] [--simbav2 simbaV2_utd2.csv]

The file is SimbaV2's published table, from dojeon-ai/SimbaV2. Without it, real scores are skipped.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtr
from scipy.stats import trim_mean

from rlgrid.analysis.baselines.published import match_env
from rlgrid.analysis.stats import calibrated, percentile
from rlgrid.analysis.stats.estimates import Array, Estimate
from rlgrid.study.sections.built_in_suites import BUILT_IN_SUITES

SHAPES = [(1, 3), (1, 5), (1, 10), (1, 20), (3, 3), (5, 5), (10, 3), (10, 5), (10, 10), (26, 5)]
SHAPES += [(50, 3), (50, 5), (50, 20)]
BATCH = 25  # studies from each population; the real one is drawn anew for each batch
SIZE = 1000  # of each env's population
QUANTILES = [0.1, 0.25, 0.5, 0.75, 0.9]  # at which profiles are read

random = np.random.default_rng(0)
Population = Callable[[int], Array]  # for a number of envs: envs × all possible scores


def levels(envs: int) -> Array:
    return np.linspace(0.3, 1.2, envs + 2)[1:-1, None]


def noise(envs: int) -> Array:
    return random.normal(size=(envs, SIZE))


def normal(envs: int) -> Array:
    return levels(envs) + 0.2 * noise(envs)


def skewed(envs: int) -> Array:
    return levels(envs) * np.exp(0.4 * noise(envs))


def unequal(envs: int) -> Array:
    spreads = random.permutation(np.geomspace(0.6, 0.02, envs))[:, None]
    return levels(envs) + spreads * noise(envs)


def two_peaked(envs: int) -> Array:
    failed = random.random((envs, SIZE)) < 0.3
    return levels(envs) * np.where(failed, 0.2, 1.2) + 0.1 * noise(envs)


def failing(share: float) -> Population:
    """Runs that fail outright or agree closely, at much the same level on every env."""

    def population(envs: int) -> Array:
        solved = random.uniform(0.8, 1, (envs, 1))
        return np.where(random.random((envs, SIZE)) < share, 0.05, solved) + 0.03 * noise(envs)

    return population


def simbav2_scores(path: Path) -> Array:
    """Each env's ten final scores, normalised as in the paper."""
    table = pd.read_csv(path).sort_values("env_step")
    finals = table.groupby(["env_name", "metric", "seed"])["value"].last()
    rows = []
    for suite in ("mujoco", "dmc_em", "dmc_hard", "myosuite", "hb_locomotion"):
        references = BUILT_IN_SUITES[suite]["normalize"]
        metric = "avg_success" if suite == "myosuite" else "avg_return"
        for name in sorted(set(table["env_name"])):
            if env := match_env(name, list(references)):
                low, high = references[env]
                rows.append((finals[name, metric].to_numpy() - low) / (high - low))
    return np.array(rows)


def simbav2(path: Path) -> Population:
    rows = simbav2_scores(path)
    return lambda envs: random.permutation(np.repeat(rows, 2, axis=1))[:envs]


def draw(population: Array, seeds: int, shared: float) -> list[Array]:
    """`shared` is the part of a run's luck that is its seed's."""
    own, common = random.normal(size=(len(population), BATCH, seeds)), noise(BATCH)[:, :seeds]
    places = ndtr(np.sqrt(shared) * common + np.sqrt(1 - shared) * own) * population.shape[1]
    return [np.sort(env)[at.astype(int)] for env, at in zip(population, places, strict=True)]


def true_values(ours: Array, theirs: Array, thresholds: Array) -> dict[str, Array]:
    means = ours.mean(axis=1)
    ranks = [
        np.searchsorted(np.sort(b), a, side)
        for a, b in zip(ours, theirs, strict=True)
        for side in ("left", "right")
    ]
    return {
        "IQM": trim_mean(ours, 0.25, axis=None),
        "Mean": means.mean(),
        "Median": np.median(means if len(ours) > 1 else ours),
        "Gap": np.maximum(1 - ours, 0).mean(),
        "Difference": trim_mean(ours, 0.25, axis=None) - trim_mean(theirs, 0.25, axis=None),
        "Improvement": np.mean(ranks) / theirs.shape[1],
        "Profile": (ours > thresholds[:, None, None]).mean(axis=(1, 2))[:, None],
    }


def estimates(method, ours: list[Array], theirs: list[Array], thresholds: Array) -> list[Estimate]:
    """In the order of `true_values`. The band of a curve is the mean's interval on one env."""
    four = method.aggregates(ours) if len(ours) > 1 else method.env_aggregates(ours[0])
    return [
        *four.values(),
        method.iqm_difference(ours, theirs),
        method.improvement(ours, theirs),
        Estimate(*np.swapaxes(method.profile(ours, thresholds), 0, 1)),
    ]


def measure(
    population: Population, envs: int, seeds: int, studies: int, shared: float
) -> Iterator[tuple]:
    """For each statistic: its coverage, and its mean width over the percentile interval's."""
    held, widths = defaultdict(list), defaultdict(list)
    for _ in range(studies // BATCH):
        ours = population(envs)
        theirs = ours - 0.5 * ours.std(axis=1, keepdims=True)
        thresholds = np.quantile(ours, QUANTILES)
        pair = draw(ours, seeds, shared), draw(theirs, seeds, shared)
        truths = true_values(ours, theirs, thresholds)
        found = estimates(calibrated, *pair, thresholds)
        for (name, truth), (_, low, high) in zip(truths.items(), found, strict=True):
            held[name].append(np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9)))
        if envs >= 10 and seeds >= 5:  # resampling is slow, so only the batch's first studies
            for index in range(3 if envs * seeds <= 100 else 1):
                one = ([env[index] for env in scores] for scores in pair)
                old = estimates(percentile, *one, thresholds)
                for name, a, b in zip(truths, found, old, strict=True):
                    widths[name].append(
                        [np.mean((a.high - a.low)[..., index]), np.mean(b.high - b.low)]
                    )
    for name, shares in held.items():
        yield name, np.mean(shares), np.divide(*np.mean(widths[name], axis=0)) if widths else np.nan


def print_table(title: str, cells: dict[str, dict[str, str]]) -> None:
    columns = list(next(iter(cells.values())))
    print(f"\n| {title} | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row.values())} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--simbav2", type=Path)
    options = parser.parse_args()
    percentile.RESAMPLES = 1000  # enough for a mean width
    populations = {"normal": normal, "skewed": skewed, "unequal": unequal, "two-peaked": two_peaked}
    groups = dict.fromkeys(populations, "Made up")
    for share in (0.1, 0.2, 0.3, 0.5, 0.9):
        populations[f"{share:.0%} fail"], groups[f"{share:.0%} fail"] = failing(share), "Failing"
    sharing = {"0.1 shared": 0.1, "0.5 shared": 0.5, "1 shared": 1}
    populations |= dict.fromkeys(sharing, normal)
    groups |= dict.fromkeys(sharing, "Shared seeds")
    if options.simbav2:
        populations["SimbaV2"] = simbav2(options.simbav2)

    rows = [
        (kind, f"{envs} × {seeds}", *found)
        for envs, seeds in SHAPES
        for kind, population in populations.items()
        for found in measure(population, envs, seeds, options.studies, sharing.get(kind, 0))
    ]
    table = pd.DataFrame(rows, columns=["kind", "shape", "statistic", "held", "width"])
    for group, part in table.groupby(table.kind.replace(groups), sort=False):
        for column, worst, style in ("held", "min", "{:.0%}"), ("width", "max", "{:.2f}"):
            grid = part.pivot_table(column, "shape", "statistic", worst, sort=False)
            print_table(f"{group}: {column}", grid.map(style.format).to_dict("index"))


if __name__ == "__main__":
    main()
