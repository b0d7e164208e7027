"""Standard errors of statistics over a model's runs.

A seed's luck is "shared" if a seed that does well on one env tends to do well on the others. Each
seed then counts as one sample, in place of each run. Arguments called `shared` say whether it is.

Scores are normalised. Seeds lie along the last axis, so any axes before it are worked on at once.
"""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc, stdtrit

from rlgrid.analysis.stats.estimates import Array, Scores

TAIL = 0.025  # the chance that the truth lies below a 95% interval, and that it lies above
TINY = 1e-12  # a difference below this is an error of rounding
# The p-values below which luck counts as shared. Overlooking it costs more than assuming it.
SHARING_LEVEL = 1 / 6
TWO_SEEDS_LEVEL = 0.4  # higher still, since two seeds show little of it


class SamplingError(NamedTuple):
    """An estimate's variance, and the degrees of freedom with which that is known."""

    variance: Any
    freedom: Any

    @staticmethod
    def total(variances: Array, freedoms: Array) -> "SamplingError":
        """Return the error of a sum of independent parts.

        The degrees of freedom are Welch's (1947), since Satterthwaite's undercount many parts.
        """
        variance = variances.sum(axis=-1, keepdims=True)
        even = np.full(variances.shape, 1 / variances.shape[-1])
        shares = np.divide(variances, variance, out=even, where=variance > 0)
        freedom = 1 / (shares**2 / (freedoms + 2)).sum(axis=-1) - 2
        return SamplingError(variances.sum(axis=-1), np.minimum(freedom, freedoms.sum(axis=-1)))

    def plus(self, other: "SamplingError") -> "SamplingError":
        parts = (np.stack(np.broadcast_arrays(a, b), -1) for a, b in zip(self, other, strict=True))
        return SamplingError.total(*parts)

    def replaced_where(self, condition: Any, other: "SamplingError") -> "SamplingError":
        return SamplingError(*(np.where(condition, a, b) for a, b in zip(other, self, strict=True)))

    def at_least(self, other: "SamplingError") -> "SamplingError":
        return self.replaced_where(other.variance > self.variance, other)

    def margin(self, tail: float = TAIL) -> Any:
        return stdtrit(self.freedom, 1 - tail) * np.sqrt(self.variance)


class Sample:
    """A model's runs in one row. Methods take `values`, one per run, and weigh envs equally."""

    def __init__(self, scores: Scores) -> None:
        values = np.concatenate(scores, axis=-1)
        places = [env.shape[-1] for env in scores]
        exists = ~np.isnan(values).reshape(-1, values.shape[-1]).all(axis=0)
        self.values = values[..., exists]
        self.env = np.repeat(np.arange(len(scores)), places)[exists]  # each run's, as an index
        seeds = np.concatenate([np.arange(count) for count in places])[exists]
        self.seed = np.unique(seeds, return_inverse=True)[1]
        self.sizes = np.bincount(self.env)  # the runs on each env
        self.envs = len(scores)
        self.seeds = self.seed.max() + 1
        self.count = len(self.env)
        # A lone seed shows nothing of its env's spread: the NaN leaves no interval.
        self.freedoms = np.where(self.sizes > 1, self.sizes - 1, np.nan)

    def env_means(self, values: Array) -> Any:
        return np.add.reduceat(values, self.sizes.cumsum() - self.sizes, axis=-1) / self.sizes

    def mean(self, values: Array) -> Any:
        return self.env_means(values).mean(axis=-1)

    def deviations(self, values: Array) -> Any:
        return values - self.env_means(values)[..., self.env]

    def env_variances(self, values: Array) -> Any:
        """Return the variance of each env's mean."""
        return self.env_means(self.deviations(values) ** 2) / self.freedoms

    def error(self, values: Array, shared: Any) -> SamplingError:
        """Return the error of the mean of `values`, which has an entry for each run."""
        independent = SamplingError.total(self.env_variances(values) / self.envs**2, self.freedoms)
        return self.widen_by_seed(independent, values, np.mean, shared)

    def widen_by_seed(
        self, error: SamplingError, values: Array, statistic: Callable[..., Any], shared: Any
    ) -> SamplingError:
        """Where luck is `shared`, raise `error` to the spread of `statistic` between seeds."""
        if self.seeds == 1 or not np.any(shared):
            return error
        # An env that lacks a seed gives it the env's mean, and its other seeds count for more.
        deviations = self.deviations(values) * (self.seeds / self.sizes)[self.env]
        table = self._seed_table(deviations) + self.env_means(values)[..., None, :]
        variance = statistic(table, axis=-1).var(axis=-1, ddof=1) / self.seeds
        by_seed = SamplingError(np.maximum(variance, error.variance), self.seeds - 1)
        return error.replaced_where(shared, by_seed)

    def effective_count(self, shared: Any) -> Any:
        """Return how many independent samples the runs amount to: at least one for each seed."""
        if not np.any(shared):
            return self.count
        explained, total, *_ = self.variation
        amount = self.seeds * (total + TINY) / (explained + TINY)
        return np.where(shared, np.minimum(amount, self.count), self.count)

    @cached_property
    def variation(self) -> Array:
        """The sum of squares that seeds explain, the total one, and the degrees of freedom of each.

        An env that spreads more than the middle scores do is scaled down to them. So neither a wild
        env nor many quiet ones hide what the others share.
        """
        deviations = self.deviations(self.values)
        spreads = np.sqrt(self.env_means(deviations**2))
        middle = self.values.clip(*np.quantile(self.values, [0.25, 0.75], axis=-1, keepdims=True))
        usual = np.sqrt(self.mean(self.deviations(middle) ** 2))[..., None]
        varies = spreads > TINY
        scaled = deviations / np.where(varies, np.maximum(spreads, usual), np.inf)[..., self.env]
        runs = self._seed_table(varies[..., self.env]).sum(axis=-1)
        explained = self._seed_table(scaled).sum(axis=-1) ** 2 / np.maximum(runs, 1)
        squares = explained.sum(axis=-1), (scaled**2).sum(axis=-1)
        freedoms = np.maximum((runs > 0).sum(axis=-1) - 1, 0), varies @ (self.sizes - 1)
        return np.array([*squares, *freedoms])

    def _seed_table(self, values: Array) -> Array:
        table = np.zeros((*values.shape[:-1], self.seeds, self.envs))
        table[..., self.seed, self.env] = values
        return table


def is_shared(*models: Sample) -> Any:
    """Test whether a seed's luck carries across envs, by the F test of a two-way ANOVA."""
    if models[0].envs == 1:
        return False
    explained, total, freedom, total_freedom = np.sum([runs.variation for runs in models], axis=0)
    left = np.maximum(1 - explained / np.maximum(total, TINY), 0)
    left_freedom = total_freedom - freedom
    level = TWO_SEEDS_LEVEL if max(runs.seeds for runs in models) == 2 else SHARING_LEVEL
    return (left_freedom > 0) & (betainc(left_freedom / 2, freedom / 2, left) < level)


class TrimmedMean:
    """The IQM of a model's runs, or with a `share` of 0 their mean."""

    def __init__(self, scores: Scores | Sample, share: float = 0.25) -> None:
        self.runs = runs = scores if isinstance(scores, Sample) else Sample(scores)
        self.share = share
        self.cut = math.floor(share * runs.count)  # the runs that are dropped at each end
        if runs.sizes.min() == runs.sizes.max():  # otherwise, weights make the envs count equally
            self._ordered, self._weights = np.sort(runs.values), np.ones(runs.count)
        else:
            order = np.argsort(runs.values)
            self._ordered = np.take_along_axis(runs.values, order, axis=-1)
            self._weights = (runs.sizes.mean() / runs.sizes)[runs.env[order]]
        self.value = self.mean_without(self.cut, self.cut)

    def with_values(self, values: Array) -> "TrimmedMean":
        """Return the same statistic for other scores of the same runs."""
        runs = copy.copy(self.runs)
        runs.values = values
        vars(runs).pop("variation", None)  # it was cached for the old values
        return TrimmedMean(runs, self.share)

    def mean_without(self, worst: Any, best: Any) -> Any:
        """Return the mean without so many of the worst and best runs. They may be fractions."""
        return (self._kept_weights(worst, best) * self._ordered).sum(axis=-1)

    @cached_property
    def exact(self) -> Any:
        """The value with exactly `share` cut from each end, in place of whole runs."""
        return self.mean_without(*[self.share * self.runs.count] * 2)

    def kept_range(self, cut: int) -> list[Any]:
        """Return the lowest and the highest score that are left after the cut."""
        left = np.where(self._kept_weights(cut, cut) > TINY, self._ordered, np.nan)
        return [end(left, axis=-1, keepdims=True) for end in (np.fmin.reduce, np.fmax.reduce)]

    def error(self, shared: Any) -> SamplingError:
        return self.yuen.replaced_where(shared, self._by_seed) if np.any(shared) else self.yuen

    @cached_property
    def yuen(self) -> SamplingError:
        """Yuen's error of a trimmed mean: the larger of those at this cut and at a smaller one.

        With few envs, luck decides whether a model's failures all stay within the runs that are
        cut. The smaller cut, by √runs / envs, lets the failures that were only just cut count.
        """
        smaller_cut = max(0, self.cut - math.isqrt(self.runs.count) // self.runs.envs)
        error = self._yuen_at(self.cut)
        return error.at_least(self._yuen_at(smaller_cut)) if smaller_cut < self.cut else error

    def _yuen_at(self, cut: int) -> SamplingError:
        runs = self.runs
        variances = runs.env_variances(self._influence(cut)) / runs.envs**2
        return SamplingError.total(variances, runs.freedoms * (1 - 2 * cut / runs.count))

    @cached_property
    def _by_seed(self) -> SamplingError:
        """The error under shared luck: the largest of Yuen's and two with a sample per seed."""

        def trimmed(table: Array, axis: int) -> Any:
            cut = math.floor(self.share * self.runs.envs)
            return np.sort(table)[..., cut : self.runs.envs - cut].mean(axis)

        # Clipping can hide a seed that is bad on every env, so also try each seed's own IQM.
        error = self.runs.widen_by_seed(self.yuen, self._influence(self.cut), np.mean, shared=True)
        return self.runs.widen_by_seed(error, self.runs.values, trimmed, shared=True)

    def _influence(self, cut: int) -> Any:
        """Return the scores clipped to the kept range, scaled to vary as the trimmed mean does."""
        runs = self.runs
        if not cut:
            return runs.values
        clipped = runs.values.clip(*self.kept_range(cut))
        # If one unclipped run leaves its env without variance, use the env's raw scores, shrunk.
        is_lone = (runs.env_means(1.0 * (clipped == runs.values)) * runs.sizes).round() == 1
        is_hidden = (is_lone & (runs.env_variances(clipped) < TINY**2))[..., runs.env]
        values = np.where(is_hidden, runs.values / np.sqrt(runs.sizes)[runs.env], clipped)
        return values / (1 - 2 * cut / runs.count)

    def _kept_weights(self, worst: Any, best: Any) -> Any:
        after = self._weights.cumsum(axis=-1)
        start, end = (np.expand_dims(end, -1) for end in (worst, self.runs.count - best))
        return (after.clip(start, end) - (after - self._weights).clip(start, end)) / (end - start)
