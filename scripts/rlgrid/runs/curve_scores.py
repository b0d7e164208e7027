"""A study's `scores`: each turns a curve into one number. See docs/scores.md."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from rlgrid.metrics import Curve
from rlgrid.runs.scale import RETURN

Points = Sequence[tuple[int, float]]  # (step, value), in order of step

NEAR = 0.1  # a point counts as at a step if it is off by at most this share of the step
EPISODES = 10  # the fewest that a smoothed point averages; fewer in a curve of under 100 points


class Score(NamedTuple):
    kind: Literal["area", "best", "at", "steps_to"]
    of: str = RETURN
    target: float = 0  # the step of `at`, or the threshold of `steps_to`
    sign: int = 1  # -1 where less is better on the curve


class Scored(NamedTuple):
    value: float  # NaN if the curve ends by diverging
    end: float  # the last step that counts: the budget, or that of `at`
    low: float  # the lowest of the values that it was taken from
    high: float
    unreached: bool = False  # it never got to the threshold, and counts as its budget
    stretched: bool = False  # its first or last point stands for many steps that have none


def score_curve(points: Points, score: Score, budget: float, kind: str) -> Scored | None:
    """Score a curve whose points are training episodes (`kind` is train) or evaluations (eval).

    A curve that ends early stays at its last score. None if it begins far past the steps to score.
    """
    end = score.target if score.kind == "at" else budget
    if points and not math.isfinite(points[-1][1]):
        return Scored(math.nan, end, math.nan, math.nan)
    points = [point for point in points if math.isfinite(point[1])]
    if not points or points[0][0] > 2 * end:
        return None
    used = _until(points, end)
    values = [value for _, value in used]
    stretched = abs(used[-1][0] - end) > NEAR * end
    found = Scored(math.nan, end, min(values), max(values), stretched=stretched)
    if score.kind == "at":
        return found._replace(value=_final(used, kind))
    if score.kind == "area":
        stretched = points[0][0] > NEAR * end or points[-1][0] < (1 - NEAR) * end
        return found._replace(value=_area(points, end, kind), stretched=stretched)
    merits = [(step, score.sign * value) for step, value in _smoothed(used, kind)]
    if score.kind == "best":
        return found._replace(value=score.sign * max(merit for _, merit in merits))
    # The mean of values that all equal the threshold may be rounded to just below it.
    goal = score.sign * score.target - 1e-9 * abs(score.target)
    step = next((step for step, merit in merits if merit >= goal), None)
    if step is None:
        return Scored(end, end, 0, end, unreached=True, stretched=stretched)
    return Scored(min(step, end), end, 0, end)


def _until(points: Points, end: float) -> Points:
    """Return the points up to `end`, and the next one if that is close and the nearer one."""
    count = bisect_right(points, end, key=lambda point: point[0])
    if 0 < count < len(points):
        late_by, early_by = points[count][0] - end, end - points[count - 1][0]
        if late_by <= min(NEAR * end, early_by - 1):
            count += 1
    return points[: count or 1]


def _final(points: Points, kind: str) -> float:
    """Return the score of a run that had ended with these points."""
    return Curve(list(points), points[-1][0]).score(kind)


def _area(points: Points, end: float, kind: str) -> float:
    """Return the mean, from step 0 to `end`, of the line through the points."""
    line = [(0, points[0][1]), *points, (points[-1][0], last := _final(points, kind)), (end, last)]
    parts = []
    for (start, first), (stop, second) in pairwise(line):
        if (width := min(stop, end) - start) > 0:
            parts.append(width * (first + (second - first) * width / (stop - start) / 2))
    return sum(parts) / end


def _smoothed(points: Points, kind: str) -> Points:
    """Replace each training episode with the mean over the last tenth of the steps up to it."""
    if kind == "eval":
        return points
    steps = [step for step, _ in points]
    sums = [0.0, *accumulate(value for _, value in points)]
    # Early on, a tenth of the steps holds a single episode, which may be a lucky one.
    least = max(1, min(EPISODES, len(points) // EPISODES))
    smoothed = []
    for count, step in enumerate(steps[least - 1 :], least):
        first = min(bisect_right(steps, 9 * step // 10), count - least)
        smoothed.append((step, (sums[count] - sums[first]) / (count - first)))
    return smoothed
