"""The curves of finished runs: read once, kept small, and put on common grids."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from rlgrid import UserError
from rlgrid.analysis.estimates import Array
from rlgrid.files import replacing
from rlgrid.runs import scoring
from rlgrid.runs.status import Status

# A curve is an array of (step, return) rows, in order of step.
MAX_POINTS = 1000
CACHE = ".curves.npz"


def read_curves(statuses: list[Status], folder: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """By run id: the curves, and the cause wherever a finished run's cannot be read."""
    cached = _read_cache(folder / CACHE)
    curves, problems, current = {}, {}, {}
    for status in (status for status in statuses if status.result):
        key = status.key
        try:
            if (curve := cached.get(key)) is None:
                curve = thin(as_curve(scoring.points(status.run, status.folder)), MAX_POINTS)
        except (UserError, OSError) as error:
            problems[status.run.id] = str(error)
        except (ValueError, LookupError, TypeError):
            problems[status.run.id] = f"{status.folder.curve_csv.name} is damaged; delete it"
        else:
            curves[status.run.id] = current[key] = curve
    if current.keys() != cached.keys():
        _write_cache(folder / CACHE, current)
    return curves, problems


def as_curve(points: Sequence[tuple[float, float]]) -> Array:
    return np.array(points, dtype=float).reshape(-1, 2)


def thin(curve: Array, limit: int) -> Array:
    """At most `limit` points: the mean of each equal span of steps, at the span's last step."""
    if len(curve) <= limit:
        return curve
    steps, values = curve.T
    edges = np.linspace(steps[0], steps[-1], limit)
    ends = np.unique(np.searchsorted(steps, edges, side="right"))
    starts = np.r_[0, ends[:-1]]
    with np.errstate(invalid="ignore", over="ignore"):  # a diverged run stays not a number
        means = np.add.reduceat(values, starts) / (ends - starts)
    return np.column_stack([steps[ends - 1], means])


def shared_span(curves: Sequence[Array]) -> tuple[float, float]:
    """Where all the curves have values. Outside it, a mean would bend as seeds come and go."""
    start = max(curve[0, 0] for curve in curves)
    return start, max(start, min(curve[-1, 0] for curve in curves))


def on_grid(curves: Sequence[Array], grid: Array) -> Array:
    """A row for each curve."""
    return np.array([np.interp(grid, *thin(curve, max(len(grid), 50)).T) for curve in curves])


def finite(curve: Array) -> Array:
    sound = np.isfinite(curve[:, 1])
    return curve if sound.all() else curve[sound]


def before_diverging(curve: Array) -> Array:
    broken = np.flatnonzero(~np.isfinite(curve[:, 1]))
    return finite(curve[: broken[-1]]) if len(broken) else curve


def collapsed(curve: Array, worst: float, end: float) -> Array:
    """A diverged run's curve, which stays at `worst` from where it broke down until `end`."""
    sound = before_diverging(curve)
    start = min(curve[curve[:, 0] > sound[-1, 0], 0], default=sound[-1, 0]) if len(sound) else 0
    # Many points, since `thin` would average a lone one with those before it.
    places = np.linspace(start, max(start, end), MAX_POINTS // 4)
    return np.concatenate([sound, np.column_stack([places, np.full(len(places), worst)])])


def by_time(curve: Array, pace: Sequence[tuple[float, int]]) -> Array:
    """The curve with seconds of training in place of steps."""
    if len(pace) < 2:
        return curve[:0]
    seconds, steps = np.array(pace).T
    known = curve[curve[:, 0] <= steps[-1]]
    return np.column_stack([np.interp(known[:, 0], steps, seconds), known[:, 1]])


def _read_cache(path: Path) -> dict[str, Array]:
    with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
        stored = np.load(file)
        curves = np.split(stored["points"], stored["ends"])[:-1]
        return dict(zip(stored["keys"].tolist(), curves, strict=True))
    return {}


def _write_cache(path: Path, curves: dict[str, Array]) -> None:
    points = np.concatenate([as_curve([]), *curves.values()])
    ends = np.cumsum([len(curve) for curve in curves.values()], dtype=int)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, keys=np.array(list(curves), dtype=str), ends=ends, points=points)
