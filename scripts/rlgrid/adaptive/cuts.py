"""Which trials go on past a check: the best, if the scores there predict the final ones."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from rlgrid.adaptive.standings import ranks, standings

# The share of trials that go on past each percent, by whether the trainer resumes.
SHARES = {True: {20: 0.4, 50: 0.4}, False: {25: 0.2}}
# A check cuts while the final ranks rise with its own by more than this slope. Until trials have
# ended, the slope is taken for 1, with the weight of one pair that lies 0.3 of the ranks apart.
LEAST_SLOPE, PRIOR_WEIGHT = 0.4, 0.05


class Result(NamedTuple):
    """Of one trial on one seed at one percent, with an entry for each env."""

    scores: tuple[float, ...]
    late: tuple[float, ...]


class Cut(NamedTuple):
    standings: dict[int, float]
    predicts: bool
    order: list[int]  # all trials, the most deserving first
    goes_on: list[int]  # in that order
    share: float | None  # of further trials, how many are likely to; None until two have met


def cut(results: Mapping[int, Result], finals: Mapping[int, float], share: float) -> Cut:
    """`finals` are the standings at the end. A trial is cut only if enough others beat it."""
    peers: dict[tuple[float, ...], dict[int, list[tuple[float, ...]]]] = defaultdict(dict)
    for trial, result in results.items():
        peers[result.late][trial] = [result.scores]  # only scores of equal steps compare
    early, passed = dict[int, float](), set[int]()
    for group in map(standings, peers.values()):
        early |= group
        rising = sorted(group.values())
        ahead = {trial: len(rising) - bisect_right(rising, own) for trial, own in group.items()}
        passed |= {trial for trial in group if ahead[trial] < share * len(group)}
    if not _predicts(early, finals):
        drawn = sorted(early)  # the order that covers the space evenly
        return Cut(early, False, drawn, drawn, 1)
    if len(passed) > math.ceil(share * len(early)):
        share = len(passed) / len(early)
    order = sorted(early, key=lambda trial: (-early[trial], trial))
    goes_on = [trial for trial in order if trial in passed]
    return Cut(early, True, order, goes_on, share if len(early) > 1 else None)


def _predicts(early: Mapping[int, float], finals: Mapping[int, float]) -> bool:
    """By a slope. A correlation would fade, as mostly the best are let go to the end."""
    both = [trial for trial in finals if trial in early]
    if len({finals[trial] for trial in both}) < 2:
        return True
    middle = fmean(early[trial] for trial in both)
    leads = [early[trial] - middle for trial in both]
    ends = ranks([finals[trial] for trial in both])
    together = math.fsum(lead * (end - 0.5) for lead, end in zip(leads, ends, strict=True))
    spread = math.fsum(lead * lead for lead in leads)
    return (together + PRIOR_WEIGHT) / (spread + PRIOR_WEIGHT) > LEAST_SLOPE
