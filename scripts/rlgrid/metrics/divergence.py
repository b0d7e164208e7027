"""Checking how a metric ends: in a number, in a gap, diverged, or ceased long before the run."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from rlgrid.metrics.curve import Curve
from rlgrid.metrics.records import Settings
from rlgrid.metrics.series import MetricSeries, Origin, thinned

# A final stretch without numbers is taken for a gap up to this many times the longest before it.
LONGEST_GAP = 3
# Part of the stored format: a diverged run without a note that has these words is scored anew.
DIVERGED = "so it counts as diverged"


def has_turned_nan(points: Iterable[tuple[int, float]]) -> bool:
    """Return whether the points end in far more NaNs than ever came between two numbers.

    NaNs before the first number may be a warm-up, which says nothing of later gaps. They count
    as a gap only if all numbers came at once, within a tenth of the wait for the first.
    """
    first = last = None  # the steps of numbers
    leading = longest = streak = 0  # counts of NaNs in a row
    for step, value in points:
        if math.isnan(value):
            streak += 1
            continue
        if first is None:
            first = step
            leading = streak
        elif streak > longest:
            longest = streak
        last = step
        streak = 0
    if first is not None and last is not None and 10 * (last - first) <= first:
        longest = max(longest, leading)
    return streak > LONGEST_GAP * longest


def checked_curve(
    series: MetricSeries, name: str, settings: Settings, last_step: int
) -> tuple[Curve, bool]:
    """Return the curve, ending in NaN if diverged, and whether it ceased long before the run."""
    rows, counts = thinned(series)
    checks_gaps = settings["gaps"] == "check"
    nan_from = series.lowest_step(rows[-1][0] + 1) if rows else series.lowest_step()
    if nan_from is not None and (not rows or (checks_gaps and has_turned_nan(series.points()))):
        return _diverged(Curve(rows, last_step, counts), name, nan_from), False
    if checks_gaps and (worker_nan_from := _first_diverged_worker(series, last_step)):
        rows = [row for row in rows if row[0] < worker_nan_from]
        return _diverged(Curve(rows, last_step, counts[: len(rows)]), name, worker_nan_from), False

    curve = Curve(rows, last_step, counts)
    has_ceased = False
    if rows and not math.isfinite(curve.score(settings["kind"])):
        curve.notes.append(f"The score of {name!r} is infinite, {DIVERGED}.")
    elif rows and checks_gaps and 10 * rows[-1][0] < 9 * last_step:
        last = rows[-1][0]
        longest_wait = max(b - a for a, b in pairwise([0, *(step for step, _ in rows)]))
        has_ceased = last_step - last > LONGEST_GAP * longest_wait
        curve.notes.append(f"{name!r} has no number after {_percent(last, last_step)} of the run.")
    elif checks_gaps and nan_from is not None:
        curve.notes.append(f"{name!r} ends in NaN, which is taken for a gap like those before.")
    return curve, has_ceased


def _diverged(curve: Curve, name: str, step: int) -> Curve:
    share = _percent(step, curve.last_step)
    when = f"from {share} of the run on" if step < curve.last_step else "where its log ends"
    note = f"{name!r} is NaN {when}, {DIVERGED}."
    if curve.rows:
        note += " To score it on what came before, set `metrics.gaps: ignore`."
    counts = [*(curve.counts or []), 1]
    return Curve([*curve.rows, (step, math.nan)], curve.last_step, counts, [note])


def _first_diverged_worker(series: MetricSeries, last_step: int) -> int | None:
    """Return the step at which one of several workers turns NaN for good, before the last tenth.

    Without this, the other workers alone would give the score. A file that ends before any other
    begins is no worker. The result is None if no worker has diverged.
    """
    workers: dict[Origin, MetricSeries] = defaultdict(MetricSeries)
    for chunk in series.chunks:
        workers[chunk.origin].chunks.append(chunk)
    starts = sorted(filter(None, (worker.lowest_step(1) for worker in workers.values())))
    if len(starts) < 2:
        return None
    found = []
    for worker in workers.values():
        last_number = max((steps[-1] for steps, _ in worker.without_nan()), default=None)
        step = None if last_number is None else worker.lowest_step(last_number + 1)
        if step and starts[1] <= step < 0.9 * last_step and has_turned_nan(worker.points()):
            found.append(step)
    return min(found, default=None)


def _percent(step: int, last_step: int) -> str:
    return f"{100 * step // max(last_step, 1)}%"
