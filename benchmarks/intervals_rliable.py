"""rlgrid's percentile method beside rliable on random matrices: values, intervals, CPU time.

rliable needs pandas below 3, so this runs in an environment of its own:

    python3 -m venv /tmp/rliable
    /tmp/rliable/bin/pip install -r benchmarks/intervals_rliable.txt
    /tmp/rliable/bin/python benchmarks/intervals_rliable.py
"""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from rliable import library, metrics

# The module needs only numpy, so the package around it, which needs more, is left empty.
for package in ("rlgrid", "rlgrid.analysis"):
    sys.modules[package] = ModuleType(package)
    sys.modules[package].__path__ = [
        str(Path(__file__).parents[1].joinpath("scripts", *package.split(".")))
    ]
OURS = runpy.run_module("rlgrid.analysis.stats.percentile")
REPS = OURS["RESAMPLES"]
THRESHOLDS = np.linspace(0.25, 2, 8)
AGGREGATES = [
    metrics.aggregate_iqm,
    metrics.aggregate_mean,
    metrics.aggregate_median,
    metrics.aggregate_optimality_gap,
]


def their_aggregates(scores: Any) -> Any:
    def all_four(sample: Any) -> Any:
        return np.array([aggregate(sample) for aggregate in AGGREGATES])

    return library.get_interval_estimates({"": scores}, all_four, reps=REPS)


def their_profile(scores: Any) -> Any:
    return library.create_performance_profile({"": scores}, THRESHOLDS, reps=REPS)


def their_improvement(*pair: Any) -> Any:
    return library.get_interval_estimates({"": pair}, metrics.probability_of_improvement, reps=REPS)


def compare(name: str, theirs: Callable[..., Any], ours: Callable[..., Any], *scores: Any) -> bool:
    """`scores` are seeds × envs."""
    OURS["_counts"].cache_clear()
    start = time.process_time()
    found = np.array(ours(*(list(matrix.T) for matrix in scores))).reshape(-1, 3)
    middle = time.process_time()
    values, intervals = theirs(*scores)
    their_time, our_time = time.process_time() - middle, middle - start

    ends = intervals[""].T.reshape(-1, 2)
    value_gap = np.abs(found[:, 0] - values[""]).max()
    gaps, widths = np.abs(found[:, 1:] - ends), np.maximum(np.diff(ends), 1e-9)
    end_gap = (gaps / widths).max()
    seeds, envs = scores[0].shape
    print(
        f"| {name} | {envs} × {seeds} | {value_gap:.0e} | {end_gap:.1%} | {their_time:.1f} s "
        f"| {our_time * 1000:.0f} ms | {their_time / our_time:.0f} |"
    )
    # A share of runs moves in steps of one run, so an end may fall on the neighbouring step.
    noise = 0.08 * widths + (name == "Profile") / scores[0].size
    return bool(value_gap < 1e-12 and (gaps <= noise).all() and their_time > 10 * our_time)


def main() -> None:
    random = np.random.default_rng(0)

    def matrix(envs: int, seeds: int) -> Any:
        return random.lognormal(random.normal(-0.3, 0.5, envs), 0.4, (seeds, envs))

    def aggregates(scores: Any) -> Any:
        return list(OURS["aggregates"](scores).values())

    def profile(scores: Any) -> Any:
        return OURS["profile"](scores, THRESHOLDS)

    print("| Statistic | Envs × seeds | Values differ | Ends differ | rliable | rlgrid | Ratio |")
    print("| --- | --- |" + " ---: |" * 5)
    passed = [
        compare("Four aggregates", their_aggregates, aggregates, matrix(*shape))
        for shape in [(2, 3), (26, 5), (57, 10)]
    ]
    passed.append(compare("Profile", their_profile, profile, matrix(26, 5)))
    pair = matrix(5, 5).round(1), matrix(5, 5).round(1)  # with ties
    passed.append(compare("Improvement", their_improvement, OURS["improvement"], *pair))
    sys.exit(0 if all(passed) else "A value, an interval or a time is off.")


if __name__ == "__main__":
    main()
