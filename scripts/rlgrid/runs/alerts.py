"""How running runs are doing: the trend of their returns, and what looks wrong.

These are guesses from a few noisy points. They warn, and change nothing.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from statistics import fmean, median
from typing import Any, Literal, NamedTuple

from rlgrid.metrics.live import NEWEST_POINTS, Point
from rlgrid.runs import codec
from rlgrid.runs.folder import CURVE
from rlgrid.runs.scale import Scales
from rlgrid.runs.status import Status
from rlgrid.words import listed, number

FEWEST_FELLOWS, MOST_FELLOWS = 2, 5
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
    cells: dict[tuple[str, str], list[Status]] = {(s.run.env, s.run.label): [] for s in running}
    for status in statuses if running else []:
        if (cell := (status.run.env, status.run.label)) in cells:
            cells[cell].append(status)
    fellows = {cell: _furthest(seeds) for cell, seeds in cells.items()}
    found = {}
    for status in running:
        run = status.run
        others = [curve for id, curve in fellows[run.env, run.label].items() if id != run.id]
        behind = _far_behind(status.returns, others[:MOST_FELLOWS], scales(run.env).sign)
        if texts := [*_turned_nan(status), *behind]:
            found[run.id] = texts
    return found


def _furthest(seeds: list[Status]) -> dict[str, Sequence[Point]]:
    """Return the curves of the seeds that have come furthest, by id."""
    scored = (s for s in seeds if s.stored and s.result and s.result.score is not None)
    curves: dict[str, Sequence[Point]] = {}
    for status in islice(scored, MOST_FELLOWS):
        with suppress(OSError):
            curves[status.run.id] = _StoredCurve(status)
    running = sorted((s for s in seeds if s.returns), key=lambda s: -s.returns[-1][0])
    curves |= {status.run.id: status.returns for status in running[: MOST_FELLOWS + 1]}
    return {id: curve for id, curve in curves.items() if curve}


class _StoredCurve(Sequence[Point]):
    """A curve.csv, of which only the lines that are asked for are parsed."""

    def __init__(self, status: Status) -> None:
        text = codec.read_start(f"{status.folder.path_text}/{CURVE}", LONGEST_CURVE)
        self._lines = text.split()[1:]

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: Any) -> Any:
        step, _, value = self._lines[index].partition(b",")
        return int(step), float(value)


def _turned_nan(status: Status) -> Iterator[str]:
    if since := status.attempts[-1].turned_nan:
        names, has = listed(map(repr, since), 3), "has" if len(since) == 1 else "have"
        yield f"{names} {has} been NaN or infinite since step {min(since.values()):,}."


def _far_behind(points: list[Point], others: list[Sequence[Point]], sign: int) -> Iterator[str]:
    """Yield an alert if the run trails its fellow seeds by more than chance explains."""
    if not points or len(others) < FEWEST_FELLOWS:
        return
    fellows_step = others[FEWEST_FELLOWS - 1][-1][0]  # which enough of them have reached
    step = min(points[-1][0], fellows_step)
    reached = (_up_to(step, curve) for curve in others if 10 * curve[-1][0] >= 9 * step)
    fellows = sorted(filter(None, reached), key=lambda curve: -sign * _level(curve).mean)
    if len(fellows) > FEWEST_FELLOWS + 1:
        fellows.pop()  # the worst may be broken too
    if len(fellows) < FEWEST_FELLOWS or not (points := _up_to(step, points)):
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
            f"By step {step:,}, its recent returns average {number(own.mean)}, far "
            f"{'below' if sign > 0 else 'above'} its fellow seeds' {number(min(means))} to "
            f"{number(max(means))}."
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


def _up_to(step: int, curve: Sequence[Point]) -> list[Point]:
    """Return a curve's first points, and its last up to `step`."""
    end = bisect_right(curve, step, key=lambda point: point[0])
    places = sorted({*range(min(FIRST_POINTS, end)), *range(max(0, end - NEWEST_POINTS), end)})
    return [curve[place] for place in places]
