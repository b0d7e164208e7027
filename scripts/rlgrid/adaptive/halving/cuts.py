"""Which trials go on past a check: the best, if the scores there predict the final ones."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from rlgrid.adaptive.halving.ranks import mean_ranks, relative_ranks

# A check cuts while the final ranks rise with its own by more than this slope. Until trials have
# ended, the slope is taken for 1, with the weight of one pair that lies 0.3 of the ranks apart.
LEAST_SLOPE, PRIOR_WEIGHT = 0.4, 0.05


class EnvScores(NamedTuple):
    """The scores of one trial on one seed at one percent, with an entry for each env."""

    scores: tuple[float, ...]
    late: tuple[float, ...]  # as in `CheckScore`


class Cut(NamedTuple):
    """The decision at one check."""

    ranks: dict[int, float]  # by trial
    predicts: bool  # whether the ranks here predict the final ones; if not, all trials go on
    order: list[int]  # all trials, the most deserving first
    goes_on: list[int]  # in that order
    share: float | None  # of later trials, how many are likely to go on; None with only one trial


def cut(results: Mapping[int, EnvScores], final_ranks: Mapping[int, float], share: float) -> Cut:
    """Let the best `share` of the trials go on, and any that are tied with them."""
    # Only scores of equal steps compare, so trials whose first number was late are grouped by it.
    groups: dict[tuple[float, ...], dict[int, list[tuple[float, ...]]]] = defaultdict(dict)
    for trial, result in results.items():
        groups[result.late][trial] = [result.scores]
    ranks: dict[int, float] = {}
    passed: set[int] = set()
    for group in map(mean_ranks, groups.values()):
        ranks |= group
        rising = sorted(group.values())
        ahead = {trial: len(rising) - bisect_right(rising, own) for trial, own in group.items()}
        passed |= {trial for trial in group if ahead[trial] < share * len(group)}
    if not _predicts(ranks, final_ranks):
        as_drawn = sorted(ranks)  # this order covers the space evenly
        return Cut(ranks, False, as_drawn, as_drawn, 1)
    if len(passed) > math.ceil(share * len(ranks)):
        share = len(passed) / len(ranks)
    order = sorted(ranks, key=lambda trial: (-ranks[trial], trial))
    goes_on = [trial for trial in order if trial in passed]
    return Cut(ranks, True, order, goes_on, share if len(ranks) > 1 else None)


def _predicts(early: Mapping[int, float], final: Mapping[int, float]) -> bool:
    """Return whether the final ranks rise with the early ones, by the slope of a regression.

    A correlation would fade, since mostly the best trials get to the end.
    """
    both = [trial for trial in final if trial in early]
    if len({final[trial] for trial in both}) < 2:
        return True
    middle = fmean(early[trial] for trial in both)
    leads = [early[trial] - middle for trial in both]
    ends = relative_ranks([final[trial] for trial in both])
    covariance = math.fsum(lead * (end - 0.5) for lead, end in zip(leads, ends, strict=True))
    variance = math.fsum(lead * lead for lead in leads)
    return (covariance + PRIOR_WEIGHT) / (variance + PRIOR_WEIGHT) > LEAST_SLOPE
