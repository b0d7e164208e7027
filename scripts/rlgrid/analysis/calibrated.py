"""The statistics with intervals that hold the truth as often as they claim, even with few seeds.

Most are Student's t intervals from each env's variance. docs/statistics.md has the methods, and
benchmarks/intervals_coverage.py measures them. The small constants were chosen on it, so run it
after any change here.

Scores are normalised. Seeds lie along the last axis, so any axes before it are worked on at once.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

from rlgrid.analysis.estimates import STATISTICS, Array, Estimate, Scores

NAME = "calibrated 95% intervals"
TAIL = 0.025
Z = 1.96
MEDIAN_DRAWS = 2000
MANY_RUNS = 50
AMPLE_FREEDOM = 8
CUT_ERRORS = 1.75


def aggregates(scores: Scores) -> dict[str, Estimate]:
    """IQM, mean, median of env means, and optimality gap."""
    runs = _Runs(scores)
    found = (_iqm(runs), _mean(runs), _median_of_envs(runs), _optimality_gap(runs))
    return dict(zip(STATISTICS, found, strict=True))


def env_aggregates(scores: Array) -> dict[str, Estimate]:
    """The same for one env, where the median is that of the seeds."""
    found = aggregates([scores])
    return found | {"median": _median_of_seeds(scores, found["mean"])}


def iqm(scores: Scores) -> Estimate:
    return _iqm(_Runs(scores))


def iqm_difference(
    first: Scores, second: Scores, among: Sequence[Scores] = (), tail: float = TAIL
) -> Estimate:
    """If `first` was picked as the best `among` several, the interval allows for that luck."""
    return lead(summarise(first), summarise(second), list(map(summarise, among)), tail)


def summarise(scores: Scores) -> "Iqm":
    """All that `lead` needs to know of a model."""
    return Iqm.of(_Runs(scores))


def lead(ours: "Iqm", theirs: "Iqm", among: Sequence["Iqm"], tail: float) -> Estimate:
    """`tail` is the chance that the truth lies below the interval, and that it lies above."""
    errors = [ours.error, theirs.error]
    if len(among) > 1:
        # Of many variants, one will have seeds that agree by chance. The others tell the spread.
        variances, freedoms = zip(*(variant.error for variant in among), strict=True)
        usual = _Error(np.nan_to_num(np.median(variances, axis=0)), np.sum(freedoms, axis=0) / 2)
        errors = [error.at_least(usual) for error in errors]
        tail = 3 * tail / (len(among) + 2)  # close to Dunnett's correction
    margin = _sum(*errors).margin(tail)
    leads = np.subtract(ours[:3], theirs[:3])  # however the runs are cut
    return Estimate(leads[0], leads.min(axis=0) - margin, leads.max(axis=0) + margin)


def mean_difference(first: Array, second: Array, tail: float = TAIL) -> Estimate:
    """Welch's, on one env."""
    errors = (runs.error(runs.values) for runs in (_Runs([first]), _Runs([second])))
    value, margin = first.mean(axis=-1) - second.mean(axis=-1), _sum(*errors).margin(tail)
    return Estimate(value, value - margin, value + margin)


def improvement(first: Scores, second: Scores) -> Estimate:
    """The chance that a run of `first` beats one of `second` on a random env. Ties count half."""
    pairs = [(a[..., :, None], b[..., None, :]) for a, b in zip(first, second, strict=True)]
    wins = [(a > b) + (a == b) / 2 for a, b in pairs]
    ours, theirs = (_Runs([table.mean(axis) for table in wins]) for axis in (-1, -2))
    margin = _sum(ours.error(ours.values), theirs.error(theirs.values)).margin()
    return _share(ours.mean(ours.values), margin, min(ours.count, theirs.count))


def profile(scores: Scores, thresholds: Array) -> list[Estimate]:
    """The share of runs that score above each threshold."""
    runs = _Runs(scores)
    above = np.greater.outer(runs.values, thresholds).astype(float)
    above = np.moveaxis(above, -1, 0)
    shares = _share(runs.mean(above), runs.margin(runs.error(above)), runs.count)
    return [Estimate(*share) for share in np.stack(shares, axis=1)]


def mean_curve(rows: Array) -> Array:
    """(value, low, high) for each column of seeds × points."""
    return np.column_stack(_mean(_Runs([rows.T])))


class _Error(NamedTuple):
    """An estimate's variance, and the degrees of freedom with which that is known."""

    variance: Any
    freedom: Any

    @staticmethod
    def total(variances: Array, freedoms: Array) -> "_Error":
        """Of a sum of independent parts, after Satterthwaite."""
        variance = variances.sum(axis=-1, keepdims=True)
        even = np.full(variances.shape, 1 / variances.shape[-1])
        shares = np.divide(variances, variance, out=even, where=variance > 0)
        return _Error(variances.sum(axis=-1), 1 / (shares**2 / freedoms).sum(axis=-1))

    def at_least(self, other: "_Error") -> "_Error":
        larger = other.variance > self.variance
        return _Error(*(np.where(larger, a, b) for a, b in zip(other, self, strict=True)))

    def margin(self, tail: float = TAIL) -> Any:
        return stdtrit(self.freedom, 1 - tail) * np.sqrt(self.variance)


class _Runs:
    """The runs of all envs in one row. Every env weighs the same."""

    def __init__(self, scores: Scores) -> None:
        self.values = np.concatenate([np.sort(env) for env in scores], axis=-1)
        self.sizes = np.array([env.shape[-1] for env in scores])
        self.envs, self.count = len(scores), int(self.sizes.sum())
        # A lone seed shows nothing of its env's spread: the NaN leaves no interval.
        self.freedoms = np.where(self.sizes > 1, self.sizes - 1, np.nan)

    def env_means(self, values: Array) -> Any:
        return np.add.reduceat(values, self.sizes.cumsum() - self.sizes, axis=-1) / self.sizes

    def mean(self, values: Array) -> Any:
        return self.env_means(values).mean(axis=-1)

    def deviations(self, values: Array) -> Any:
        return values - np.repeat(self.env_means(values), self.sizes, axis=-1)

    def env_variances(self, values: Array) -> Any:
        """Of each env's mean."""
        return self.env_means(self.deviations(values) ** 2) / self.freedoms

    def skewness(self) -> Any:
        second, third = (self.mean(self.deviations(self.values) ** power) for power in (2, 3))
        return third / np.where(second > 1e-24, second, 1) ** 1.5

    def error(self, values: Array) -> _Error:
        """Of the mean of `values`."""
        return _Error.total(self.env_variances(values) / self.envs**2, self.freedoms)

    def margin(self, error: _Error) -> Any:
        """Among many runs, the t of one noisy env's few seeds is wider than it needs to be."""
        least = min(self.count / 5, AMPLE_FREEDOM)
        return _Error(error.variance, np.maximum(error.freedom, least)).margin()

    def interval(self, value: Any, low: Any, high: Any, trimmed: bool = False) -> Estimate:
        """A few runs may all miss a way to fail or to succeed, and then agree too well.

        So the interval goes part of the way to 0 and to 1: as far as the share of the population
        that one study in ten would miss. A `trimmed` statistic feels only what passes a quarter.
        """
        missed = 1 - 0.1 ** (1 / self.count) if self.count < MANY_RUNS else 0
        part = 2 * (missed - 0.25) if trimmed else missed
        return _reaching(Estimate(value, low, high), max(part, 3 / self.count**2))


class Iqm(NamedTuple):
    value: Any  # with whole runs cut from each end
    exact: Any  # with exact quarters cut, as from the population
    wider: Any  # with fewer runs cut
    error: _Error
    unlucky: Any  # with those of the worst runs that may have been cut only by chance
    lucky: Any  # the same with the best

    @staticmethod
    def of(runs: _Runs) -> "Iqm":
        order = np.argsort(runs.values, kind="stable")
        ordered = np.take_along_axis(runs.values, order, axis=-1)
        weights = np.repeat(runs.sizes.mean() / runs.sizes, runs.sizes)[order]
        after = weights.cumsum(axis=-1)

        def kept(worst: Any, best: Any) -> Any:
            """Each run's share in the mean of what is left once so many are cut."""
            start, end = (np.expand_dims(end, -1) for end in (worst, runs.count - best))
            return (after.clip(start, end) - (after - weights).clip(start, end)) / (end - start)

        def ends(cut: int) -> list[Any]:
            left = np.where(kept(cut, cut) > 1e-12, ordered, np.nan)
            return [end(left, axis=-1, keepdims=True) for end in (np.nanmin, np.nanmax)]

        def mean(worst: Any, best: Any) -> Any:
            return (kept(worst, best) * ordered).sum(axis=-1)

        def error(cut: int) -> _Error:
            """Yuen's: from the scores clipped to the range of those that are left."""
            share = 1 - 2 * cut / runs.count
            variance, freedom = runs.error(runs.values.clip(*ends(cut)) / share)
            return _Error(variance, freedom * share)

        def surely(beyond: Array) -> Any:
            """The quarter, less the error in the number of runs `beyond` it."""
            doubt = CUT_ERRORS * runs.count * np.sqrt(runs.error(1.0 * beyond).variance)
            return np.maximum(quarter - doubt, 0)

        # Luck decides whether failures stay within the quarter that is cut, where Yuen's error
        # does not see them.
        cut, quarter = runs.count // 4, runs.count / 4
        lesser = max(0, cut - math.isqrt(runs.count) // runs.envs)
        least, most = ends(cut)
        return Iqm(
            value=mean(cut, cut),
            exact=mean(quarter, quarter),
            wider=mean(lesser, lesser),
            error=error(cut).at_least(error(lesser)),
            unlucky=mean(surely(runs.values < least), quarter),
            lucky=mean(quarter, surely(runs.values > most)),
        )


def _sum(*errors: _Error) -> _Error:
    return _Error.total(*(np.stack(parts, axis=-1) for parts in zip(*errors, strict=True)))


def _iqm(runs: _Runs) -> Estimate:
    value, exact, _, error, unlucky, lucky = Iqm.of(runs)
    margin = runs.margin(error)
    low, high = np.minimum(value, exact) - margin, np.maximum(value, exact) + margin
    return runs.interval(value, np.minimum(low, unlucky), np.maximum(high, lucky), trimmed=True)


def _mean(runs: _Runs) -> Estimate:
    value, margin = runs.mean(runs.values), runs.margin(runs.error(runs.values))
    return runs.interval(value, value - margin, value + margin)


def _optimality_gap(runs: _Runs) -> Estimate:
    shortfalls = np.maximum(1 - runs.values, 0)
    value, margin = runs.mean(shortfalls), runs.margin(runs.error(shortfalls))
    # Even if no run fell short, a few in the population may, by about the spread of the scores.
    spread = np.sqrt((runs.env_variances(runs.values) * runs.sizes).mean(axis=-1))
    shortfall = np.where(spread < 1e-12, 1, np.minimum(1.25 * spread, 1))
    above = np.maximum(margin, shortfall * _unseen(runs.count))
    return runs.interval(value, np.maximum(value - margin, 0), value + above)


def _median_of_envs(runs: _Runs) -> Estimate:
    """Its error is simulated, by giving each env's mean its own."""
    mean = _mean(runs)
    if runs.envs < 3:
        return mean
    means, errors = runs.env_means(runs.values), np.sqrt(runs.env_variances(runs.values))
    noise = np.random.default_rng(0).normal(size=(MEDIAN_DRAWS, runs.envs))
    medians = _middle(np.sort(means[..., None, :] + errors[..., None, :] * noise))
    # It rests on the few envs in the middle, and so on few seeds.
    freedom = np.minimum(runs.freedoms.mean() * np.clip(runs.envs / 5, 1, 2), AMPLE_FREEDOM)
    value, t = _middle(np.sort(means)), stdtrit(freedom, 1 - TAIL)
    # Most means of skewed scores fall short of the long tail, and so does their median.
    own, tilt = t * medians.std(axis=-1), 0.15 * np.clip(runs.skewness(), -2, 2)
    # The middle envs may merely not have shown the bad seeds that others have.
    usual = t * errors.mean(axis=-1) / math.sqrt(runs.envs)
    low, high = value - np.maximum(own * (1 - tilt), 1.5 * usual), value + own * (1 + tilt)
    # As far as the env means differ only by chance, their true median is their mean. With rare
    # failures, that lies well away from what most envs show.
    chance = 1.5 * (errors**2).mean(axis=-1) / np.maximum(means.var(axis=-1, ddof=1), 1e-24)
    low = low + np.minimum(chance, 1) * np.minimum(mean.low - low, 0)
    high = high + np.minimum(chance, 1) * np.maximum(mean.high - high, 0)
    return runs.interval(value, low, high)


def _median_of_seeds(scores: Array, mean: Estimate) -> Estimate:
    """Between two of the scores, as far out as the sign test asks."""
    ordered, count = np.sort(scores), scores.shape[-1]
    outside = int((bdtr(np.arange(count), count, 0.5) <= TAIL).sum())
    low, high = (ordered.take(i, axis=-1) for i in (max(outside - 1, 0), -max(outside, 1)))
    if not outside:  # with up to five seeds, even the lowest and the highest are not enough
        low, high = np.minimum(low, mean.low), np.maximum(high, mean.high)
    return _Runs([scores]).interval(_middle(ordered), low, high, trimmed=True)


def _share(value: Any, margin: Any, count: int) -> Estimate:
    """It stays within 0 and 1, and has a width even if the runs show no variance."""
    within = Estimate(value, np.maximum(value - margin, 0), np.minimum(value + margin, 1))
    return _reaching(within, _unseen(count))


def _unseen(count: int) -> float:
    """The share of the population that `count` runs may all have missed: Wilson's bound."""
    return Z**2 / (count + Z**2)


def _reaching(estimate: Estimate, part: float) -> Estimate:
    """Widened to go at least this part of the way to 0, and of the way to 1."""
    value, low, high = estimate
    low, high = np.minimum(low, value - part * value), np.maximum(high, value + part * (1 - value))
    return Estimate(value, low, high)


def _middle(ordered: Array) -> Any:
    count = ordered.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
