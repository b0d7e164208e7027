"""Operations on curves. A curve is an array of (step, value) rows, in order of step."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rlgrid.analysis.stats.estimates import Array

MAX_POINTS = 1000
MOST_SPIKES = 10
NO_CURVE = np.empty((0, 2))


def as_curve(points: Sequence[tuple[float, float]]) -> Array:
    return np.array(points, dtype=float).reshape(-1, 2)


def thin(curve: Array, limit: int) -> Array:
    """Return at most `limit` points: the mean of each equal span of steps, at its last step."""
    if len(curve) <= limit:
        return curve
    steps, values = curve.T
    edges = np.linspace(steps[0], steps[-1], limit)
    ends = np.unique(np.searchsorted(steps, edges, side="right"))
    starts = np.r_[0, ends[:-1]]
    with np.errstate(invalid="ignore", over="ignore"):  # a diverged run stays not a number
        means = np.add.reduceat(values, starts) / (ends - starts)
    return np.column_stack([steps[ends - 1], means])


@np.errstate(invalid="ignore", over="ignore")
def spikes(curve: Array) -> Array:
    """Return the few points far from the running median of seven, the furthest first."""
    curve = finite(curve)
    if len(curve) < 20:
        return curve[:0]
    around = sliding_window_view(np.pad(curve[:, 1], 3, mode="edge"), 7)
    distances = np.abs(curve[:, 1] - np.sort(around)[:, 3])
    found = np.flatnonzero(distances > 4.5 * np.sqrt(np.mean(distances**2)))  # 4.5 times their RMS
    return curve[found[np.argsort(-distances[found])[:MOST_SPIKES]]]


def shared_span(curves: Sequence[Array]) -> tuple[float, float]:
    """Return the span that all curves cover. Outside it, a mean bends as seeds come and go."""
    start = max(curve[0, 0] for curve in curves)
    return start, max(start, min(curve[-1, 0] for curve in curves))


def on_grid(curves: Sequence[Array], grid: Array) -> Array:
    """Return each curve's values at the steps of `grid`, after averaging a dense curve down."""
    return np.array([np.interp(grid, *thin(curve, max(len(grid), 50)).T) for curve in curves])


def finite(curve: Array) -> Array:
    valid = np.isfinite(curve[:, 1])
    return curve if valid.all() else curve[valid]


def before_diverging(curve: Array) -> Array:
    """Return the finite points before the last one that is not finite."""
    broken = np.flatnonzero(~np.isfinite(curve[:, 1]))
    return finite(curve[: broken[-1]]) if len(broken) else curve


def collapsed(curve: Array, worst: float, end: float) -> Array:
    """Return a diverged run's curve, held at `worst` from where it diverged until `end`."""
    valid = before_diverging(curve)
    start = min(curve[curve[:, 0] > valid[-1, 0], 0], default=valid[-1, 0]) if len(valid) else 0
    # Many points, since `thin` would average a lone one with those before it.
    places = np.linspace(start, max(start, end), MAX_POINTS // 4)
    return np.concatenate([valid, np.column_stack([places, np.full(len(places), worst)])])


def by_time(curve: Array, pace: Sequence[tuple[float, int]]) -> Array:
    """Return the curve with seconds of training in place of steps. `pace` has (seconds, step)."""
    if len(pace) < 2:
        return curve[:0]
    seconds, steps = np.array(pace).T
    known = curve[curve[:, 0] <= steps[-1]]
    return np.column_stack([np.interp(known[:, 0], steps, seconds), known[:, 1]])
