"""Whether one model is ahead of another. The headline, bold type and rounds of seeds all ask here.

A lead must stand out among shuffles of the runs, which is exact for equal models whatever their
scores look like. Its interval must also exclude zero, since shuffles know neither of unequal
spreads nor of shared seeds. docs/statistics.md has the method.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from itertools import count
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtr

from rlgrid.analysis.stats import calibrated
from rlgrid.analysis.stats.errors import TAIL, TINY, Error, TrimmedMean, is_shared
from rlgrid.analysis.stats.estimates import Array, Estimate

# These set only how long the shuffling takes, and how sharply it judges a close call.
SHUFFLES = 10_000
BATCH = 400
SCORES_AT_ONCE = 1_000_000
MOST_BATCHES = 50
SURE = 0.005
ROOM = 0.8  # of the tail, for the rarest deal: random shuffles cannot tell a closer call


class Lead:
    """Of `ours` over `theirs`. If `ours` is one of a sweep, `among` has all of its variants.

    `tail` is the chance allowed that one given model is named ahead of its equal.
    """

    def __init__(
        self,
        ours: TrimmedMean,
        theirs: TrimmedMean,
        among: Sequence[TrimmedMean] = (),
        tail: float = TAIL,
    ) -> None:
        self._ours, self._theirs, self._tail = ours, theirs, tail
        self._tried = tuple(among) if len(among) > 1 else (ours,)
        self.tries = len(self._tried)
        self.is_shared = is_shared(theirs.runs, *(model.runs for model in self._tried))
        # The variants and their rival have equal parts in the chance of a false lead.
        self._sweeps_tail = 2 * tail * self.tries / (self.tries + 1)

    @cached_property
    def estimate(self) -> Estimate:
        """Its interval allows for the tries."""
        errors = [model.error(self.is_shared) for model in (self._ours, self._theirs)]
        tail = self._tail
        if self.tries > 1:
            # Of many variants, one has seeds that agree by chance. The others tell the spread.
            variances, freedoms = np.array([m.error(self.is_shared) for m in self._tried]).T
            usual = Error(np.nan_to_num(np.median(variances)), freedoms.sum() / 2)
            errors = [error.at_least(usual) for error in errors]
            tail = _tail_of_one_try(self.tries, self._sweeps_tail)
        return calibrated.difference(self._ours, self._theirs, Error.plus(*errors), tail)

    @cached_property
    def is_clear(self) -> bool:
        return bool(
            self.estimate.low >= TINY
            and self.seeds_needed() == 0
            and self._stands_out((self._ours,), self._tail)
            and (self.tries == 1 or self._stands_out(self._tried, self._sweeps_tail))
        )

    def seeds_needed(self, fixed: tuple[bool, bool] = (False, False)) -> int | None:
        """How many it takes before any lead can be clear; 0 if there are enough.

        A `fixed` model gets no more. None if no number will do then.
        """
        pair = self._ours.runs, self._theirs.runs
        pooled = np.concatenate([runs.values for runs in pair])
        env = np.concatenate([runs.env for runs in pair])
        # Shuffling an env on which all runs score the same changes nothing.
        varies = np.unique(env[pooled != pair[0].values[np.searchsorted(pair[0].env, env)]])
        for seeds in range(1 + math.ceil(2 / self._tail)):
            ours, theirs = (
                runs.sizes if stays else np.maximum(runs.sizes, seeds)
                for runs, stays in zip(pair, fixed, strict=True)
            )
            ways = sum(math.log(math.comb(ours[e] + theirs[e], ours[e])) for e in varies[:10])
            if min(*ours, *theirs) > 1 and ways >= -math.log(ROOM * self._tail):
                return seeds
        return None

    def _stands_out(self, tried: tuple[TrimmedMean, ...], tail: float) -> bool:
        """Whether less than a `tail` of the shuffles give any of `tried` such a lead."""
        models = (*tried, self._theirs)
        seen = _contrasts(models)[tried.index(self._ours)] * (1 - 1e-9)
        matched = shuffles = 0
        for batch in count(1):
            leads = _shuffled_leads(models, batch)
            matched, shuffles = matched + int((leads >= seen).sum()), shuffles + len(leads)
            is_rare = bdtr(matched, shuffles, tail) < SURE
            is_common = matched and bdtr(matched - 1, shuffles, tail) > 1 - SURE
            if is_rare or is_common or shuffles >= SHUFFLES or batch == MOST_BATCHES:
                break
        return matched + 1 <= tail * (shuffles + 1)


def seeds_for_one_env(tail: float) -> int | None:
    return Lead(
        TrimmedMean(np.ones((1, 1))), TrimmedMean(np.zeros((1, 1))), tail=tail
    ).seeds_needed()


@lru_cache(maxsize=64)  # a table sets each variant against the same reference
def _shuffled_leads(models: tuple[TrimmedMean, ...], batch: int) -> Array:
    """The best lead over the last model, once each env's runs are dealt out anew."""
    values = np.concatenate([model.runs.values for model in models])
    env = np.concatenate([model.runs.env for model in models])
    size = max(1, min(BATCH, SCORES_AT_ONCE // len(env)))
    # Unlike numpy's newer generators, this one gives the same numbers in every release.
    keys = env + np.random.RandomState(batch).random_sample((size, len(env)))
    shuffled = np.empty(keys.shape)
    shuffled[:, np.argsort(env, kind="stable")] = values[keys.argsort()]
    hands = np.split(shuffled, np.cumsum([model.runs.count for model in models[:-1]]), axis=-1)
    dealt = list(map(TrimmedMean.with_values, models, hands))
    return np.asarray(_contrasts(dealt).max(axis=0))


def _contrasts(models: Sequence[TrimmedMean]) -> Any:
    """Each model's lead over the last, in standard errors."""
    values = np.array([model.value for model in models])
    # The unclipped scores break ties, which would otherwise cost a seed or two.
    variances = np.nan_to_num(
        [m.yuen.variance + 1e-6 * m.runs.env_variances(m.runs.values).mean(-1) for m in models]
    )
    if len(models) > 2:
        variances = np.maximum(variances, np.median(variances[:-1], axis=0))
    return (values[:-1] - values[-1]) / np.sqrt(variances[:-1] + variances[-1] + TINY**1.5)


@cache
def _tail_of_one_try(tries: int, tail: float) -> float:
    """Dunnett's correction: what each try gets, so that all against one rival have `tail`."""
    rival, leads = np.linspace(-8, 8, 321)[:, None], np.linspace(8, 0, 321)
    chances = 1 - ndtr(rival + math.sqrt(2) * leads) ** tries
    any_leads = np.average(chances, axis=0, weights=np.exp(-(rival[:, 0] ** 2) / 2))
    return float(ndtr(-np.interp(tail, any_leads, leads)))
