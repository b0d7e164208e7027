"""The statistics with rliable's intervals: percentiles of a stratified bootstrap.

A resample is held as the number of times that it draws each run. The scores are then sorted once,
not once per resample, and models with the same numbers of runs share their draws. The public
functions mirror those of calibrated.py, which says what each returns.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from rlgrid.analysis.stats.estimates import Array, Estimate, Scores, median_of_sorted

RESAMPLES = 10_000
NAME = f"95% percentile intervals (stratified bootstrap, {RESAMPLES:,} resamples)"


def aggregates(scores: Scores) -> dict[str, Estimate]:
    sample = _Bootstrap(scores)
    means = sample.env_means(sample.values)
    series = {
        "iqm": sample.iqm(),
        "mean": means.mean(axis=0),
        "median": median_of_sorted(np.sort(means, axis=0).T),
        "optimality_gap": sample.env_means(np.maximum(1 - sample.values, 0)).mean(axis=0),
    }
    return {name: _estimate(values) for name, values in series.items()}


def env_aggregates(scores: Array) -> dict[str, Estimate]:
    sample = _Bootstrap([scores])
    drawn = sample.counts.cumsum(axis=0)  # a resample's median is where this passes half
    middle = [(drawn <= rank).sum(axis=0) for rank in ((len(scores) - 1) // 2, len(scores) // 2)]
    return aggregates([scores]) | {"median": _estimate(sample.values[middle].mean(axis=0))}


def iqm(scores: Scores) -> Estimate:
    return _estimate(_Bootstrap(scores).iqm())


def iqm_curve(points: Array) -> Estimate:
    return Estimate(*np.transpose(list(map(iqm, points))))


def iqm_difference(first: Scores, second: Scores) -> Estimate:
    ours, theirs = _independent_pair(first, second)
    return _estimate(ours.iqm() - theirs.iqm())


def mean_difference(first: Array, second: Array) -> Estimate:
    ours, theirs = _independent_pair([first], [second])
    return _estimate(ours.env_means(ours.values)[0] - theirs.env_means(theirs.values)[0])


def improvement(first: Scores, second: Scores) -> Estimate:
    ours, theirs = _independent_pair(first, second)
    chances = []
    for a, b in zip(ours.envs, theirs.envs, strict=True):
        drawn = np.insert(theirs.counts[b].cumsum(axis=0, dtype=np.int32), 0, 0, axis=0)
        below = drawn[np.searchsorted(theirs.values[b], ours.values[a], "left")]
        up_to = drawn[np.searchsorted(theirs.values[b], ours.values[a], "right")]
        wins = (ours.counts[a] * (below + up_to)).sum(axis=0) / 2
        chances.append(wins / (len(ours.values[a]) * len(theirs.values[b])))
    return _estimate(np.mean(chances, axis=0))


def profile(scores: Scores, thresholds: Array) -> list[Estimate]:
    sample = _Bootstrap(scores)
    total = len(sample.values)
    ranks = np.searchsorted(np.sort(sample.values), thresholds, side="right").tolist()
    shares = {0: _estimate(np.ones(sample.counts.shape[1]))}
    for rank, weight in enumerate(sample.running_weights(), start=1):
        if rank in ranks:
            shares[rank] = _estimate(np.clip(1 - weight / total, 0, 1))
    return [shares[rank] for rank in ranks]


def mean_curve(rows: Array) -> Array:
    weights = _counts((len(rows),), 0, len(rows) > 1) / len(rows)
    return np.array(_estimates(np.einsum("sp,sr->pr", rows, weights)))


class _Bootstrap:
    """A model's runs and their resamples.

    Each statistic comes as a series: its value for the real runs, then that for each resample.
    Two models that are compared each take a `stream` of their own, so their draws are independent.
    """

    def __init__(self, scores: Scores, stream: int = 0, resample: bool = True) -> None:
        scores = [env[~np.isnan(env)] for env in scores]
        self.sizes = tuple(map(len, scores))
        self.values = np.concatenate([np.sort(env) for env in scores])
        ends = np.cumsum(self.sizes).tolist()
        self.envs = [slice(end - size, end) for end, size in zip(ends, self.sizes, strict=True)]
        # A lone seed shows nothing of its env's spread, so any interval would be too narrow.
        self.counts = _counts(self.sizes, stream, resample and min(self.sizes) > 1)

    def env_means(self, values: Array) -> Array:
        # Unlike BLAS, einsum sums in one order whatever the number of threads.
        sums = [np.einsum("s,sr->r", values[env], self.counts[env]) for env in self.envs]
        return np.array([row / size for row, size in zip(sums, self.sizes, strict=True)])

    def running_weights(self) -> Iterator[Array]:
        """Yield the weight drawn up to each run, from worst to best. A run weighs 1 on average."""
        weights = np.repeat(np.mean(self.sizes) / np.array(self.sizes), self.sizes)
        drawn = np.zeros(self.counts.shape[1])
        for run in np.argsort(self.values, kind="stable"):
            drawn += self.counts[run] * weights[run]
            yield drawn

    def iqm(self) -> Array:
        cut = len(self.values) // 4
        end = len(self.values) - cut
        total = np.zeros(self.counts.shape[1])
        before = total + cut
        for value, drawn in zip(np.sort(self.values), self.running_weights(), strict=True):
            kept = drawn.clip(cut, end)
            total += value * (kept - before)
            before = kept
        return total / (end - cut)


def _independent_pair(first: Scores, second: Scores) -> tuple[_Bootstrap, _Bootstrap]:
    resample = min((~np.isnan(env)).sum() for env in [*first, *second]) > 1
    return _Bootstrap(first, 0, resample), _Bootstrap(second, 1, resample)


@lru_cache(maxsize=8)
def _counts(sizes: tuple[int, ...], stream: int, resample: bool) -> Array:
    """Return how often each run is drawn, as runs × resamples.

    Seeds are drawn within their own env. The first column is the real sample.
    """
    counts = np.ones((sum(sizes), 1 + RESAMPLES if resample else 1), np.min_scalar_type(max(sizes)))
    if resample:
        generator = np.random.default_rng(stream)
        for size, end in zip(sizes, np.cumsum(sizes), strict=True):
            places = generator.integers(size, size=(size, RESAMPLES)) * RESAMPLES
            places += np.arange(RESAMPLES)
            drawn = np.bincount(places.ravel(), minlength=places.size)
            counts[end - size : end, 1:] = drawn.reshape(size, RESAMPLES)
    return counts


def _estimate(series: Array) -> Estimate:
    return _estimates(series[None])[0]


def _estimates(series: Array) -> list[Estimate]:
    """Return the value and the percentile interval of each row, which is a series."""
    if series.shape[1] == 1:
        return [Estimate(value, np.nan, np.nan) for value in series[:, 0].tolist()]
    tail = RESAMPLES // 40  # 2.5% at each end
    ends = np.sort(series[:, 1:], axis=1)[:, [tail, -1 - tail]]
    return [Estimate(*row) for row in np.column_stack([series[:, 0], ends]).tolist()]
