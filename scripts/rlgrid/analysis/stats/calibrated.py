"""The statistics with intervals that hold the truth as often as they claim, even with few seeds.

Most are Student's t intervals from each env's variance. docs/statistics.md has the methods, and
benchmarks/intervals_coverage.py measures them. The small constants were chosen on it, so run it
after any change here. None of them bears on a verdict.

Scores are normalised. Seeds lie along the last axis, so any axes before it are worked on at once.
`shared` says whether a seed's luck carries across envs. `tail` is the chance beyond each end.
"""

import math
from typing import Any

import numpy as np
from scipy.special import bdtr, stdtrit

from rlgrid.analysis.stats.estimates import Array, Estimate, Scores, median_of_sorted
from rlgrid.analysis.stats.standard_errors import (
    TAIL,
    TINY,
    Sample,
    SamplingError,
    TrimmedMean,
    is_shared,
)

NAME = "calibrated 95% intervals"
Z = 1.96
MEDIAN_DRAWS = 2000
MEDIAN_FREEDOM = 8  # the most degrees of freedom that a median of envs gets
MANY_RUNS = 50  # enough to have seen every common outcome
CUT_ERRORS = 1.75  # standard errors by which the number of runs that an IQM cuts may be off


def aggregates(scores: Scores) -> dict[str, Estimate]:
    runs = Sample(scores)
    return {
        "iqm": _iqm(TrimmedMean(runs), is_shared(runs)),
        "mean": _mean(runs),
        "median": _median_of_envs(runs),
        "optimality_gap": _optimality_gap(runs),
    }


def env_aggregates(scores: Array) -> dict[str, Estimate]:
    """Return the aggregates of one env, where the median is that of the seeds."""
    found = aggregates([scores])
    return found | {"median": _median_of_seeds(scores, found["mean"])}


def iqm(scores: Scores) -> Estimate:
    middle = TrimmedMean(scores)
    return _iqm(middle, is_shared(middle.runs))


def iqm_curve(points: Array) -> Estimate:
    """Return the IQM at each point of points × envs × seeds.

    Shared luck is tested once for all points, or the band would jump.
    """
    return _iqm(TrimmedMean(points.swapaxes(0, 1)), is_shared(Sample(points.mean(axis=0))))


def iqm_difference(first: Scores, second: Scores, tail: float = TAIL) -> Estimate:
    return difference(TrimmedMean(first), TrimmedMean(second), tail=tail)


def difference(
    ours: TrimmedMean, theirs: TrimmedMean, error: SamplingError | None = None, tail: float = TAIL
) -> Estimate:
    """Return `ours` less `theirs`. If no `error` is given, it is computed from their runs."""
    if error is None:
        shared = is_shared(ours.runs, theirs.runs)
        error = ours.error(shared).plus(theirs.error(shared))
    value, exact = ours.value - theirs.value, ours.exact - theirs.exact
    # If all runs agree, the margin is zero. Use a share of the lead instead, or of 1 for a tie.
    part = least_reach(min(ours.runs.count, theirs.runs.count), trimmed=bool(ours.share))
    least = part * np.where(np.abs(value) < TINY, 1, np.abs(value))
    margin = error.margin(tail)
    margin = np.where(margin < TINY, least, margin)
    return Estimate(value, np.minimum(value, exact) - margin, np.maximum(value, exact) + margin)


def improvement(first: Scores, second: Scores) -> Estimate:
    """Return how often a run of `first` beats one of `second` on a random env. A tie is half."""
    ours, theirs = _wins(first, second), _wins(second, first)
    shared = is_shared(Sample(first), Sample(second))
    error = ours.error(ours.values, shared).plus(theirs.error(theirs.values, shared))
    samples = np.minimum(ours.effective_count(shared), theirs.effective_count(shared))
    return _share_estimate(ours.mean(ours.values), error.margin(), samples)


def profile(scores: Scores, thresholds: Array) -> list[Estimate]:
    """Return the share of runs that score above each threshold."""
    runs = Sample(scores)
    shared = is_shared(runs)
    above = np.moveaxis(np.greater.outer(runs.values, thresholds).astype(float), -1, 0)
    margin = runs.error(above, shared).margin()
    shares = _share_estimate(runs.mean(above), margin, runs.effective_count(shared))
    return [Estimate(*share) for share in np.stack(shares, axis=1)]


def mean_curve(rows: Array) -> Array:
    """Return (mean, low, high) for each column of seeds × points."""
    return np.column_stack(_mean(Sample([rows.T])))


def least_reach(count: Any, trimmed: bool = False) -> Any:
    """Return the share of the way to 0 and to 1 that an interval must cover at the least.

    A few runs may all miss a way to fail or to succeed, and then agree too well. `missed` is how
    common an outcome can be while one in ten studies of `count` samples never sees it. A `trimmed`
    statistic is moved only by what exceeds a quarter. 3 / count² is a floor for both.
    """
    missed = np.where(count < MANY_RUNS, 1 - 0.1 ** (1 / count), 0)
    return np.maximum(2 * (missed - 0.25) if trimmed else missed, 3 / count**2)


def _wins(first: Scores, second: Scores) -> Sample:
    """Return, for each run of `first`, the share of `second`'s runs on its env that it beats."""
    shares = []
    for a, b in zip(first, second, strict=True):
        wins = (np.sign(a[..., :, None] - b[..., None, :]) + 1) / 2
        others = np.isfinite(b).sum(axis=-1, keepdims=True)
        shares.append(np.where(np.isnan(a), np.nan, np.nansum(wins, axis=-1) / others))
    return Sample(shares)


def _iqm(middle: TrimmedMean, shared: Any) -> Estimate:
    runs = middle.runs
    quarter = runs.count / 4
    least, most = middle.kept_range(middle.cut)

    def surely_cut(beyond: Array) -> Any:
        """Return how many runs are cut even with bad luck in the number that lie `beyond`."""
        doubt = CUT_ERRORS * runs.count * np.sqrt(runs.error(1.0 * beyond, shared).variance)
        return np.maximum(quarter - doubt, 0)

    # Yuen's error does not see the runs that are cut, but other seeds might give more such runs
    # than a quarter. So the interval also spans the means with fewer cut at either end.
    unlucky = middle.mean_without(surely_cut(runs.values < least), quarter)
    lucky = middle.mean_without(quarter, surely_cut(runs.values > most))
    margin = middle.error(shared).margin()
    low = np.minimum(np.minimum(middle.value, middle.exact) - margin, unlucky)
    high = np.maximum(np.maximum(middle.value, middle.exact) + margin, lucky)
    reach = least_reach(runs.effective_count(shared), trimmed=True)
    return _widened(middle.value, low, high, reach)


def _mean(runs: Sample) -> Estimate:
    shared = is_shared(runs)
    value, margin = runs.mean(runs.values), runs.error(runs.values, shared).margin()
    reach = least_reach(runs.effective_count(shared))
    return _widened(value, value - margin, value + margin, reach)


def _optimality_gap(runs: Sample) -> Estimate:
    shortfalls = np.maximum(1 - runs.values, 0)
    shared = is_shared(runs)
    value, margin = runs.mean(shortfalls), runs.error(shortfalls, shared).margin()
    # Even if no run fell short, a few in the population may, by about the spread of the scores.
    spread = np.sqrt((runs.env_variances(runs.values) * runs.sizes).mean(axis=-1))
    shortfall = np.where(spread < TINY, 1, np.minimum(1.25 * spread, 1))
    above = np.maximum(margin, shortfall * _wilson_bound(runs.count))
    low = np.maximum(value - margin, 0)
    return _widened(value, low, value + above, least_reach(runs.effective_count(shared)))


def _median_of_envs(runs: Sample) -> Estimate:
    """Return the median of the env means. Its error is simulated from theirs."""
    mean = _mean(runs)
    shared = is_shared(runs)
    if runs.envs < 3:  # the median of one or two values is their mean
        return mean
    means, errors = runs.env_means(runs.values), np.sqrt(runs.env_variances(runs.values))
    noise = np.random.default_rng(0).normal(size=(MEDIAN_DRAWS, runs.envs))
    medians = median_of_sorted(np.sort(means[..., None, :] + errors[..., None, :] * noise))
    # A median rests on the one or two envs in the middle, so it gets few degrees of freedom.
    freedom = np.minimum(runs.freedoms.mean() * np.clip(runs.envs / 5, 1, 2), MEDIAN_FREEDOM)
    value = median_of_sorted(np.sort(means))
    # Most means of skewed scores fall short of the long tail, and so does their median.
    second, third = (runs.mean(runs.deviations(runs.values) ** power) for power in (2, 3))
    skewness = third / np.where(second > TINY**2, second, 1) ** 1.5
    tilt = 0.15 * np.clip(skewness, -2, 2)
    simulated = SamplingError(medians.var(axis=-1), freedom)
    own = runs.widen_by_seed(simulated, runs.values, np.median, shared).margin()
    # The middle envs may have missed bad seeds by luck, so `low` also allows for the average error.
    usual = stdtrit(freedom, 1 - TAIL) * errors.mean(axis=-1) / math.sqrt(runs.envs)
    low, high = value - np.maximum(own * (1 - tilt), 1.5 * usual), value + own * (1 + tilt)
    # As far as the env means differ only by chance, their true median is their mean. With rare
    # failures, that lies well away from what most envs show.
    chance = 1.5 * (errors**2).mean(axis=-1) / np.maximum(means.var(axis=-1, ddof=1), 1e-24)
    low = low + np.minimum(chance, 1) * np.minimum(mean.low - low, 0)
    high = high + np.minimum(chance, 1) * np.maximum(mean.high - high, 0)
    return _widened(value, low, high, least_reach(runs.effective_count(shared)))


def _median_of_seeds(scores: Array, mean: Estimate) -> Estimate:
    """Return the median, with an interval between the two scores that the sign test picks."""
    ordered, count = np.sort(scores), scores.shape[-1]
    outside = int((bdtr(np.arange(count), count, 0.5) <= TAIL).sum())
    low, high = (ordered.take(i, axis=-1) for i in (max(outside - 1, 0), -max(outside, 1)))
    if not outside:  # up to five seeds: even their whole range is short of 95%
        low, high = np.minimum(low, mean.low), np.maximum(high, mean.high)
    return _widened(median_of_sorted(ordered), low, high, least_reach(count, trimmed=True))


def _share_estimate(value: Any, margin: Any, count: Any) -> Estimate:
    low, high = np.maximum(value - margin, 0), np.minimum(value + margin, 1)
    return _widened(value, low, high, _wilson_bound(count))


def _wilson_bound(count: Any) -> Any:
    """Return the share of the population that `count` runs may all have missed."""
    return Z**2 / (count + Z**2)


def _widened(value: Any, low: Any, high: Any, part: Any) -> Estimate:
    """Widen the interval to cover at least this part of the way to 0, and of the way to 1."""
    low, high = np.minimum(low, value - part * value), np.maximum(high, value + part * (1 - value))
    return Estimate(value, low, high)
