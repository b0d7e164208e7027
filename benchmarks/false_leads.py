"""How often the answer names a lead between equal models, and how often it finds a real one.

Usage: python benchmarks/false_leads.py [--seed N] [--data FOLDER] [drawn] [real] [found]

FOLDER holds SimbaV2's `simbav2/simbaV2_utd2.csv` and ARLBench's `tuning/arlbench/*.csv.gz`.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from intervals_coverage import print_table, simbav2_scores
from rlgrid.analysis.stats.estimates import Array

# isort: off
import measuring  # noqa: F401 (it puts tests/ on the path)
from analysis.populations import BELL, Population, named_ahead, play, random_population

ENVS = [1, 2, 3, 5, 8, 26]
# Seeds to choose from, variants against one baseline, populations, and studies on each.
DESIGNS = {
    "2 to 10 seeds": ([2, 3, 3, 4, 5, 10], 1, 40, 1000),
    "A sweep of 8": ([3, 5], 8, 12, 500),
    "Rounds": ([(3, 10), (5, 30)], 1, 12, 500),
    "A sweep of 4, in rounds": ([(3, 10)], 4, 6, 300),
}


def drawn(random: np.random.Generator, data: Path | None) -> None:
    table: dict[str, dict[str, str]] = {name: {} for name in DESIGNS}
    for name, (choices, variants, populations, studies) in DESIGNS.items():
        for kind, shared in ("Independent", False), ("Shared seeds", True):
            rates = []
            for _ in range(populations):
                population = random_population(random, random.choice(ENVS[shared:]), shared)
                seeds = choices[random.integers(len(choices))]
                named = (play(population, random, seeds, variants)[0] for _ in range(studies))
                rates.append(np.mean([model is not None for model in named]))
            table[name] |= {kind: f"{np.mean(rates):.1%}", f"{kind}, worst": f"{max(rates):.1%}"}
    print_table("False leads", table)


def real(random: np.random.Generator, data: Path | None) -> None:
    """Both models get real seeds of one trainer, each with the scores that it had on every env."""
    if not data:
        return

    def rate(envs: Callable[[], Array], seeds: int) -> str:
        named = []
        for _ in range(2000):
            scores = random.permutation(envs(), axis=1)
            pair = {"a": scores[:, :seeds], "b": scores[:, seeds : 2 * seeds]}
            named.append(named_ahead(pair, {"a": "a", "b": "b"})[0] is not None)
        return f"{np.mean(named):.1%}"

    tasks, tables = simbav2_scores(data / "simbav2/simbaV2_utd2.csv"), list(_arlbench(data))
    sources = {
        "SimbaV2's tasks": lambda envs: random.permutation(tasks)[:envs],
        "ARLBench's tasks": lambda envs: random.permutation([*map(random.choice, tables)])[:envs],
        "ARLBench's configs of one task": lambda envs: random.choice(
            tables[random.integers(len(tables))], envs, replace=False
        ),
    }
    table = {
        name: {
            f"{envs} × {seeds}": rate(lambda: source(envs), seeds)  # noqa: B023
            for envs, seeds in [(1, 5), (3, 3), (8, 5), (16, 3)]
        }
        for name, source in sources.items()
    }
    print_table("False leads", table)


def _arlbench(data: Path) -> Iterator[Array]:
    """For each task: configs × seeds, from 0 for its worst final score or a crash to 1."""
    for path in sorted(data.glob("tuning/arlbench/*.csv.gz")):
        finals = pd.read_csv(path).pivot(index="config", columns="seed", values="100").to_numpy()
        yield np.nan_to_num((finals - np.nanmin(finals)) / (np.nanmax(finals) - np.nanmin(finals)))


def found(random: np.random.Generator, data: Path | None) -> None:
    table = {}
    for envs, seeds, lift in (1, 5, 2), (3, 3, 2), (8, 5, 0.7), (26, 3, 0.5):
        population = Population(np.tile(0.5 + 0.2 * BELL, (envs, 1)), np.zeros((envs, 1)))
        named = [play(population, random, seeds, lift=lift)[0] for _ in range(2000)]
        table[f"{envs} × {seeds}, {lift} SD"] = {"Found": f"{named.count('ours0') / 2000:.0%}"}
    print_table("Real leads", table)


def main() -> None:
    parts = {part.__name__: part for part in (drawn, real, found)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](np.random.default_rng(options.seed), options.data)


if __name__ == "__main__":
    main()
