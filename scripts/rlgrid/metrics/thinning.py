"""Reducing a metric's values to a curve of bounded size, without changing its scores."""

from bisect import bisect_right
from itertools import repeat

from rlgrid.metrics.series import MetricSeries

MOST_POINTS = 10_000


def thinned(series: MetricSeries) -> tuple[list[tuple[int, float]], list[int]]:
    """Return the mean over each of equal bins of steps, and how many numbers each bin holds.

    NaN is left out. No bin spans the start of the last tenth or the last step, so both kinds of
    score stay exact.
    """
    blocks = [(steps[0], steps[-1], len(steps)) for steps, _ in series.without_nan()]
    if not blocks:
        return [], []
    first, last = blocks[0][0], blocks[-1][1]
    count = sum(size for *_, size in blocks)
    width = 1 if count <= MOST_POINTS else (last - first) // MOST_POINTS + 1
    edges = 9 * last // 10, last - 1, last
    bins: dict[int, tuple[int, float, int]] = {}  # by its end: its last step, sum and count
    for steps, values in series.without_nan():
        if width == 1 and len(set(steps)) == len(steps):  # as in most logs, so it pays to be quick
            bins.update(zip(steps, zip(steps, values, repeat(1)), strict=True))
            continue
        start = 0
        while start < len(steps):
            step = steps[start]
            end = step - step % width + width - 1
            if end > edges[0]:
                end = min(end, *(edge for edge in edges if edge >= step))
            stop = bisect_right(steps, end, start)
            _, total, size = bins.get(end, (0, 0.0, 0))
            bins[end] = steps[stop - 1], sum(values[start:stop], total), size + stop - start
            start = stop
    rows = [(step, total / size) for step, total, size in bins.values()]
    return rows, [size for *_, size in bins.values()]
