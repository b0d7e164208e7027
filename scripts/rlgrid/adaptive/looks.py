"""What a search asks of its trials, what they answer, and what that costs."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

END = 100  # percent


class Look(NamedTuple):
    """One run of a trial, scored at one point of its training."""

    trial: int
    env: int
    seed: int
    percent: int


class Seen(NamedTuple):
    score: float | None  # higher is better; None if the run crashed or diverged
    percent: float  # how far it had to train for that; 0 if the trainer refused its params
    late: float = 0  # if it had logged no number by the look: the percent of its first


def score_of(points: Sequence[tuple[int, float]], step: int) -> float:
    """The mean height of the curve over the last quarter of the way to `step`.

    Straight lines join the points, so it matters little how often or how far a trial logged.
    """

    def height(at: float) -> float:
        index = bisect_left(points, at, key=lambda point: point[0])
        if index in (0, len(points)):
            return points[-1 if index else 0][1]
        (left, low), (right, high) = points[index - 1 : index + 1]
        return low + (high - low) * (at - left) / (right - left)

    since = 0.75 * step
    inside = (point for point in points if since < point[0] < step)
    corners = pairwise([(since, height(since)), *inside, (step, height(step))])
    area = math.fsum((right - left) * (low + high) / 2 for (left, low), (right, high) in corners)
    return float(f"{area / (step - since):.12g}")  # or rounding errors would break ties


def cost(answers: Iterable[tuple[Look, float]], resumes: bool) -> float:
    """In percents of a run, given how far each look trained. A run's looks come in their order."""
    total, reached = 0.0, dict[tuple[int, ...], float]()
    for look, percent in answers:
        before = reached.get(look[:3], 0)
        total += max(0, percent - before) if resumes or before == END else percent
        reached[look[:3]] = max(before, percent)
    return total
