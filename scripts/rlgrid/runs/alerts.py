"""How running runs are doing: the trend of their returns, and what looks wrong.

These are guesses from a few noisy points. They warn, and change nothing.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from statistics import fmean, median
from typing import Literal, NamedTuple

from rlgrid.metrics.live import NEWEST_POINTS, Point
from rlgrid.runs import codec
from rlgrid.runs.folder import CURVE
from rlgrid.runs.scale import Scales
from rlgrid.runs.status import Status
from rlgrid.words import listed, number

FEWEST_FELLOWS, MOST_FELLOWS = 2, 4
FIRST_POINTS = 3  # whose mean is where a curve began
LONGEST_CURVE = 2**20  # bytes, which is more than any curve.csv has


class Level(NamedTuple):
    """The mean of a curve's latest returns, and its standard error."""

    mean: float
    error: float


def trend(points: list[Point]) -> Literal["rising", "flat", "falling"] | None:
    """Compare the latest returns with those at three quarters of the way. None if too few."""
    earlier = [point for point in points if 4 * point[0] <= 3 * points[-1][0]]
    if len(points) < 3 or not earlier:
        return None
    now, before = _level(points), _level(earlier)
    values = [value for _, value in points]
    least = max(2 * math.hypot(now.error, before.error), (max(values) - min(values)) / 20)
    if abs(now.mean - before.mean) <= least:
        return "flat"
    return "rising" if now.mean > before.mean else "falling"


def alerts(statuses: list[Status], scales: Scales) -> dict[str, list[str]]:
    """Return what looks wrong with each running run, by id. Most runs have no entry."""
    running = [status for status in statuses if status.state == "running" and status.attempts]
    cells: dict[tuple[str, str], list[Status]] = defaultdict(list)
    if wanted := {(status.run.env, status.run.label) for status in running}:
        for status in statuses:
            if (cell := (status.run.env, status.run.label)) in wanted:
                cells[cell].append(status)
    found = {}
    for status in running:
        run = status.run
        behind = _far_behind(status, cells[run.env, run.label], scales(run.env).sign)
        if texts := [*_turned_nan(status), *behind]:
            found[run.id] = texts
    return found


def _turned_nan(status: Status) -> Iterator[str]:
    if since := status.attempts[-1].turned_nan:
        names, has = listed(map(repr, since), 3), "has" if len(since) == 1 else "have"
        yield f"{names} {has} been NaN or infinite since step {min(since.values()):,}."


def _far_behind(status: Status, seeds: list[Status], sign: int) -> Iterator[str]:
    """Yield an alert if the run trails its worst fellow seed by more than chance explains."""
    if not (points := status.returns):
        return
    step = points[-1][0]
    curves = (_up_to(step, other) for other in seeds if other is not status)
    fellows = list(islice(filter(None, curves), MOST_FELLOWS))
    if len(fellows) < FEWEST_FELLOWS:
        return
    own, levels = _level(points), [_level(curve) for curve in fellows]
    means = [level.mean for level in levels]
    start = median(fmean(value for _, value in curve[:FIRST_POINTS]) for curve in fellows)
    least_gap = max(
        max(means) - min(means),
        abs(median(means) - start) / 2,  # half of what they have learnt
        3 * math.hypot(own.error, max(level.error for level in levels)),
        abs(own.mean) / 10,
    )
    if min(sign * (mean - own.mean) for mean in means) > least_gap:
        yield (
            f"Its return of {number(own.mean)} is far {'below' if sign > 0 else 'above'} its "
            f"fellow seeds', which had {number(min(means))} to {number(max(means))} by then."
        )


def _level(points: list[Point]) -> Level:
    """Take the returns of the last tenth of the steps, and judge their noise by their jumps."""
    newest = points[-NEWEST_POINTS:]
    latest = [value for step, value in newest if 10 * step >= 9 * newest[-1][0]] or [newest[-1][1]]
    jumps = [abs(b - a) for (_, a), (_, b) in pairwise(newest)]
    # A steady climb is no noise, so it is taken off.
    climb = abs(newest[-1][1] - newest[0][1]) / max(1, len(jumps))
    noise = max(0, median(jumps or [0]) - climb)
    return Level(fmean(latest), noise / math.sqrt(len(latest)))


def _up_to(step: int, status: Status) -> list[Point]:
    """Return a fellow seed's first returns, and its last up to `step`. Empty if it has none."""
    if not status.result:
        return [point for point in status.returns if point[0] <= step]
    if status.stored and status.result.score is not None:
        with suppress(OSError, ValueError):  # only a few of its lines are parsed, which is faster
            lines = codec.read_start(f"{status.folder.path_text}/{CURVE}", LONGEST_CURVE).split()[
                1:
            ]
            end = bisect_right(lines, step, key=lambda line: int(line.partition(b",")[0]))
            first = min(FIRST_POINTS, end)
            chosen = lines[:first] + lines[max(first, end - NEWEST_POINTS) : end]
            return [(int(at), float(value)) for at, value in (line.split(b",") for line in chosen)]
    return []
