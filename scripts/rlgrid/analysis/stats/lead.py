"""The test of whether one model is ahead of another.

The headline, bold type and rounds of seeds all rest on it. A lead must pass a permutation test,
which is exact for equal models whatever their scores look like. Its interval must also exclude
zero, since that test sees neither unequal spreads nor shared seeds. docs/statistics.md has the
method.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtr

from rlgrid.analysis.stats import calibrated
from rlgrid.analysis.stats.estimates import Array, Estimate
from rlgrid.analysis.stats.standard_errors import TAIL, TINY, SamplingError, TrimmedMean, is_shared

# These set only how long the shuffling takes, and how sharply it judges a close call.
SHUFFLES = 10_000
BATCH = 400
SCORES_AT_ONCE = 1_000_000
MOST_BATCHES = 50
SURE = 0.005  # the chance allowed that shuffling stops early with the wrong answer
# A lead can be decided only if one given shuffle has a chance below this share of the tail.
TAIL_SHARE = 0.8


class Lead:
    """The lead of `ours` over `theirs`.

    If `ours` was picked from a sweep, `variants` has all of that sweep. `tail` is the chance
    allowed that one given model is named ahead of its equal.
    """

    def __init__(
        self,
        ours: TrimmedMean,
        theirs: TrimmedMean,
        variants: Sequence[TrimmedMean] = (),
        tail: float = TAIL,
    ) -> None:
        self._ours, self._theirs, self._tail = ours, theirs, tail
        self._tried = tuple(variants) if len(variants) > 1 else (ours,)
        self.tries = len(self._tried)
        self.is_shared = is_shared(theirs.runs, *(model.runs for model in self._tried))
        # Split the chance of a false lead, 2 * tail, equally among the variants and their rival.
        self._sweeps_tail = 2 * tail * self.tries / (self.tries + 1)

    @cached_property
    def estimate(self) -> Estimate:
        """The lead and its interval, corrected for the number of variants."""
        errors = [model.error(self.is_shared) for model in (self._ours, self._theirs)]
        tail = self._tail
        if self.tries > 1:
            # The best variant's seeds may agree by chance, so use at least the median variance.
            variances, freedoms = np.array([m.error(self.is_shared) for m in self._tried]).T
            usual = SamplingError(np.nan_to_num(np.median(variances)), freedoms.sum() / 2)
            errors = [error.at_least(usual) for error in errors]
            tail = _dunnett_tail(self.tries, self._sweeps_tail)
        return calibrated.difference(self._ours, self._theirs, SamplingError.plus(*errors), tail)

    @cached_property
    def is_decided(self) -> bool:
        return bool(
            self.estimate.low >= TINY
            and self.seeds_needed() == 0
            and self._passes_permutation_test((self._ours,), self._tail)
            and (self.tries == 1 or self._passes_permutation_test(self._tried, self._sweeps_tail))
        )

    def seeds_needed(self, fixed: tuple[bool, bool] = (False, False)) -> int | None:
        """Return how many seeds on each env it takes to decide any lead, or 0 if there are enough.

        `fixed` marks the models that can get no more: baselines. None if no number will do.
        """
        pair = self._ours.runs, self._theirs.runs
        pooled = np.concatenate([runs.values for runs in pair])
        env = np.concatenate([runs.env for runs in pair])
        # Shuffling an env on which all runs score the same changes nothing.
        varies = np.unique(env[pooled != pair[0].values[np.searchsorted(pair[0].env, env)]])
        for seeds in range(1 + math.ceil(2 / self._tail)):
            ours, theirs = (
                runs.sizes if is_fixed else np.maximum(runs.sizes, seeds)
                for runs, is_fixed in zip(pair, fixed, strict=True)
            )
            # The log of the number of distinct shuffles, on up to ten envs.
            ways = sum(math.log(math.comb(ours[e] + theirs[e], ours[e])) for e in varies[:10])
            if min(*ours, *theirs) > 1 and ways >= -math.log(TAIL_SHARE * self._tail):
                return seeds
        return None

    def _passes_permutation_test(self, tried: tuple[TrimmedMean, ...], tail: float) -> bool:
        """Return whether less than `tail` of the shuffles give any of `tried` a lead like ours."""
        models = (*tried, self._theirs)
        seen = _standardised_leads(models)[tried.index(self._ours)] * (1 - 1e-9)
        matched = shuffles = 0
        for batch in range(1, MOST_BATCHES + 1):
            leads = _shuffled_leads(models, batch)
            matched += int((leads >= seen).sum())
            shuffles += len(leads)
            is_rare = bdtr(matched, shuffles, tail) < SURE
            is_common = matched and bdtr(matched - 1, shuffles, tail) > 1 - SURE
            if is_rare or is_common or shuffles >= SHUFFLES:
                break
        return matched + 1 <= tail * (shuffles + 1)  # the real order counts as one shuffle


def seeds_for_one_env(tail: float) -> int | None:
    """Return the fewest seeds with which a lead on a single env can be decided."""
    better, worse = TrimmedMean(np.ones((1, 1))), TrimmedMean(np.zeros((1, 1)))
    return Lead(better, worse, tail=tail).seeds_needed()


@lru_cache(maxsize=64)  # a table sets each variant against the same reference
def _shuffled_leads(models: tuple[TrimmedMean, ...], random_seed: int) -> Array:
    """Shuffle each env's runs among the models; return each shuffle's best lead over the last."""
    values = np.concatenate([model.runs.values for model in models])
    env = np.concatenate([model.runs.env for model in models])
    size = max(1, min(BATCH, SCORES_AT_ONCE // len(env)))
    # Unlike numpy's newer generators, this one gives the same numbers in every release.
    keys = env + np.random.RandomState(random_seed).random_sample((size, len(env)))
    shuffled = np.empty(keys.shape)
    shuffled[:, np.argsort(env, kind="stable")] = values[keys.argsort()]
    by_model = np.split(shuffled, np.cumsum([model.runs.count for model in models[:-1]]), axis=-1)
    shuffled_models = list(map(TrimmedMean.with_values, models, by_model))
    return np.asarray(_standardised_leads(shuffled_models).max(axis=0))


def _standardised_leads(models: Sequence[TrimmedMean]) -> Any:
    """Return each model's lead over the last, in standard errors."""
    values = np.array([model.value for model in models])
    # A trace of the unclipped variance breaks ties between shuffles, which would cost more seeds.
    variances = np.nan_to_num(
        [m.yuen.variance + 1e-6 * m.runs.env_variances(m.runs.values).mean(-1) for m in models]
    )
    if len(models) > 2:  # a sweep: as in `Lead.estimate`, use at least the median variance
        variances = np.maximum(variances, np.median(variances[:-1], axis=0))
    return (values[:-1] - values[-1]) / np.sqrt(variances[:-1] + variances[-1] + TINY**1.5)


@cache
def _dunnett_tail(tries: int, tail: float) -> float:
    """Return the tail for each try, such that all tries against one rival together have `tail`."""
    rival, leads = np.linspace(-8, 8, 321)[:, None], np.linspace(8, 0, 321)
    chances = 1 - ndtr(rival + math.sqrt(2) * leads) ** tries
    any_leads = np.average(chances, axis=0, weights=np.exp(-(rival[:, 0] ** 2) / 2))
    return float(ndtr(-np.interp(tail, any_leads, leads)))
