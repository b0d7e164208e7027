"""From one metric's joined values to its curve, and whether it has diverged or ceased."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, pairwise, repeat

from rlgrid.metrics.curve import Curve
from rlgrid.metrics.log import Settings
from rlgrid.metrics.series import Series, Stream

MOST_POINTS = 10_000
# A final stretch without numbers is taken for a gap up to this many times the longest before it.
LONGEST_GAP = 3
# Part of the stored format: a diverged run without a note that has these words is scored anew.
DIVERGED = "so it counts as diverged"


def judged_curve(
    series: Series, name: str, settings: Settings, last_step: int
) -> tuple[Curve, bool]:
    """Its curve, which ends in NaN if it has diverged, and whether it has ceased."""
    rows, counts = _thinned(series)
    checked = settings["gaps"] == "check"
    nan_from = series.lowest_step(rows[-1][0] + 1) if rows else series.lowest_step()
    has_broken = nan_from is not None and (
        not rows or (checked and has_turned_nan(series.points()))
    )
    if checked and not has_broken and (worker_from := _worker_breaks(series, last_step)):
        has_broken, nan_from = True, worker_from
        rows = [row for row in rows if row[0] < nan_from]
        counts = counts[: len(rows)]
    if has_broken and nan_from is not None:
        note = f"{name!r} is NaN from {_percent(nan_from, last_step)} of the run on, {DIVERGED}."
        if rows:
            note += " To score it on what came before, set `metrics.gaps: ignore`."
        return Curve([*rows, (nan_from, math.nan)], last_step, [*counts, 1], [note]), False
    curve, ceased = Curve(rows, last_step, counts), False
    if rows and not math.isfinite(curve.score(settings["kind"])):
        curve.notes.append(f"The score of {name!r} is infinite, {DIVERGED}.")
    elif rows and checked and 10 * (last := rows[-1][0]) < 9 * last_step:
        wait = max(b - a for a, b in pairwise([0, *(step for step, _ in rows)]))
        ceased = last_step - last > LONGEST_GAP * wait
        curve.notes.append(f"{name!r} has no number after {_percent(last, last_step)} of the run.")
    elif checked and nan_from is not None:
        curve.notes.append(f"{name!r} ends in NaN, which is taken for a gap like those before.")
    return curve, ceased


def has_turned_nan(points: Iterable[tuple[int, float]]) -> bool:
    """Whether they end in far more NaNs than ever stood before a number.

    Those before the first number may be a warm-up, which says nothing of later gaps. They count
    only if all numbers came at once, within a tenth of the wait for the first.
    """
    first = last = None
    leading = longest = streak = 0
    for step, value in points:
        if math.isnan(value):
            streak += 1
        elif first is None:
            first, last, leading, streak = step, step, streak, 0
        else:
            last, longest, streak = step, max(longest, streak), 0
    if first is not None and last is not None and 10 * (last - first) <= first:
        longest = max(longest, leading)
    return streak > LONGEST_GAP * longest


def _worker_breaks(series: Series, last_step: int) -> int | None:
    """The step at which one of several writers turns NaN for good, before the last tenth.

    The score would otherwise be the survivors'. A file that another only follows is no worker.
    """
    streams: dict[Stream, Series] = defaultdict(Series)
    for piece in series.pieces:
        streams[piece.stream].pieces.append(piece)
    starts, breaks = sorted(filter(None, (own.lowest_step(1) for own in streams.values()))), []
    for own in streams.values() if len(starts) > 1 else ():
        last = max((steps[-1] for steps, _ in _numbers(own)), default=None)
        if last is None or not (step := own.lowest_step(last + 1)):
            continue
        if starts[1] <= step < 0.9 * last_step and has_turned_nan(own.points()):
            breaks.append(step)
    return min(breaks, default=None)


def _thinned(series: Series) -> tuple[list[tuple[int, float]], list[int]]:
    """The means over equal stretches of steps, and how many numbers each has.

    None spans the start of the last tenth or the last step, so both kinds of score are exact.
    """
    spans = [(steps[0], steps[-1], len(steps)) for steps, _ in _numbers(series)]
    if not spans:
        return [], []
    first, last, count = spans[0][0], spans[-1][1], sum(size for *_, size in spans)
    width = 1 if count <= MOST_POINTS else (last - first) // MOST_POINTS + 1
    edges = 9 * last // 10, last - 1, last
    stretches: dict[int, tuple[int, float, int]] = {}  # by its end: its last step, sum and count
    for steps, values in _numbers(series):
        if width == 1 and len(set(steps)) == len(steps):  # as in most logs, so it pays to be quick
            stretches.update(zip(steps, zip(steps, values, repeat(1)), strict=True))
            continue
        start = 0
        while start < len(steps):
            step = steps[start]
            end = step - step % width + width - 1
            if end > edges[0]:
                end = min(end, *(edge for edge in edges if edge >= step))
            stop = bisect_right(steps, end, start)
            _, total, size = stretches.get(end, (0, 0.0, 0))
            stretches[end] = steps[stop - 1], sum(values[start:stop], total), size + stop - start
            start = stop
    rows = [(step, total / size) for step, total, size in stretches.values()]
    return rows, [size for *_, size in stretches.values()]


def _numbers(series: Series) -> Iterator[tuple[Sequence[int], Sequence[float]]]:
    for steps, _, values in series.blocks():
        if not math.isnan(sum(values)):
            yield steps, values
        elif any(kept := [not math.isnan(value) for value in values]):
            yield list(compress(steps, kept)), list(compress(values, kept))


def _percent(step: int, last_step: int) -> str:
    return f"{100 * step // max(last_step, 1)}%"
