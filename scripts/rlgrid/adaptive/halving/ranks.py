"""How trials rank, whatever the scale of each env's scores, and which go on past a check."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import add, sub
from statistics import fmean
from typing import Any, NamedTuple

Scores = Mapping[int, Sequence[Sequence[float]]]  # by trial, then seed, then env
RanksByPercent = Mapping[int, Mapping[int, float]]  # by percent, earliest first, then by trial

# A check stops trials only while the slope of final ranks on its ranks is above LEAST_SLOPE. The
# fit starts from a slope of 1, which weighs as much as two trials whose ranks lie 0.3 apart.
LEAST_SLOPE, PRIOR_WEIGHT = 0.4, 0.05


def mean_ranks(scores: Scores) -> dict[int, float]:
    """Return each trial's rank among these runs, from 0 to 1, as a mean over envs and seeds.

    A standard error is taken off, so that one lucky seed does not beat several good ones.
    """
    by_trial = _ranks_by_seed(scores)
    runs = sum(map(len, scores.values()))
    if runs == len(scores):  # one seed each
        return {trial: own[0] for trial, own in by_trial.items()}
    means = {trial: math.fsum(own) / len(own) for trial, own in by_trial.items()}
    squares = math.fsum((x - means[trial]) ** 2 for trial, own in by_trial.items() for x in own)
    variance = squares / (runs - len(scores))
    return {trial: means[trial] - math.sqrt(variance / len(own)) for trial, own in by_trial.items()}


def rank_margins(scores: Scores, own_trial: int) -> dict[int, list[float]]:
    """Return how far each trial ranks above the model's own params, on each seed that both have."""
    by_trial = _ranks_by_seed(scores)
    return {t: list(map(sub, ranks, by_trial[own_trial])) for t, ranks in by_trial.items()}


def _ranks_by_seed(scores: Scores) -> dict[int, list[float]]:
    """Return each trial's rank on each of its seeds, as a mean over the envs."""
    runs = [run for seeds in scores.values() for run in seeds]
    by_env = [_doubled_ranks(column) for column in zip(*runs, strict=True)]
    by_run = (sum(own) / (2 * len(runs) * len(own)) for own in zip(*by_env, strict=True))
    return {trial: [next(by_run) for _ in seeds] for trial, seeds in scores.items()}


def relative_ranks(values: Sequence[Any]) -> list[float]:
    """Return each value's rank, from 0 to 1. Equal values share a rank."""
    return [rank / (2 * len(values)) for rank in _doubled_ranks(values)]


def _doubled_ranks(values: Sequence[Any]) -> list[int]:
    """Return twice each value's mid-rank: a whole number, so that ties over envs are exact."""
    order = sorted(values)
    below = dict(zip(reversed(order), reversed(range(len(order))), strict=True))
    up_to = dict(zip(order, range(1, len(order) + 1), strict=True))
    return list(map(add, map(below.get, values), map(up_to.get, values)))


class EnvScores(NamedTuple):
    """The scores of one trial on one seed at one percent, with an entry for each env."""

    scores: tuple[float, ...]
    late: tuple[float, ...]  # the percent of a run's first number if past the check, or else 0


class Cut(NamedTuple):
    """The decision at one check."""

    ranks: dict[int, float]  # by trial
    predicts: bool  # whether the ranks here predict the final ones; if not, all trials go on
    order: list[int]  # all trials, the most deserving first
    goes_on: list[int]  # in that order
    share: float | None  # of later trials, how many are likely to go on; None with only one trial


def cut(results: Mapping[int, EnvScores], final_ranks: Mapping[int, float], share: float) -> Cut:
    """Decide a check: the best `share` and their ties go on, or all if `final_ranks` belie it."""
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
    if len(passed) > math.ceil(share * len(ranks)):  # more have passed than planned, as by ties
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
        return True  # no final ranks differ yet, so nothing speaks against the check
    middle = fmean(early[trial] for trial in both)
    gaps = [early[trial] - middle for trial in both]
    ends = relative_ranks([final[trial] for trial in both])
    covariance = math.fsum(gap * (end - 0.5) for gap, end in zip(gaps, ends, strict=True))
    variance = math.fsum(gap * gap for gap in gaps)
    return (covariance + PRIOR_WEIGHT) / (variance + PRIOR_WEIGHT) > LEAST_SLOPE
