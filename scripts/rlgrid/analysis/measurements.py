"""Each metric's scores and curves, by run. A cache spares reading thousands of small files."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from rlgrid import UserError
from rlgrid.analysis.curves import MAX_POINTS, as_curve, spikes, thin
from rlgrid.analysis.estimates import Array
from rlgrid.files import replacing
from rlgrid.runs import further, further_file, scoring
from rlgrid.runs.outcomes import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import Study, evaluations

FURTHER_POINTS = 200
CACHE = ".curves.npz"
LAYOUT = 2  # of its entries


@dataclass
class Measured:
    """All by run id. A run that diverged in training has the score NaN."""

    expected: set[str] = field(default_factory=set)
    scores: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Array] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    spikes: dict[str, Array] = field(default_factory=dict)  # for each curve that is averaged

    def add_curve(self, id: str, rows: Array) -> None:
        """Of `_condensed`."""
        if (count := int(rows[0, 0])) >= 0:
            self.spikes[id] = rows[1 : 1 + count]
        self.curves[id] = rows[1 + max(0, count) :]


def _condensed(curve: Array, limit: int, score: float = 0) -> Array:
    """The number of spikes (-1 for a whole curve) and the score, then those, then the curve."""
    if len(curve) <= limit:
        return np.vstack([(-1, score), curve])
    found = spikes(curve)
    return np.vstack([(len(found), score), found, thin(curve, limit)])


def measure(study: Study, statuses: list[Status], report: Path, store: bool) -> dict[str, Measured]:
    """Without `store`, nothing is written."""
    found = {metric: Measured() for metric in study.metrics}
    cache = _Cache(report / CACHE)
    for status in statuses:
        run, result = status.run, status.result
        logged = run.trainer["metrics"].get("also", {})
        played = study.file.evaluations if run.trainer["evaluate"] else {}
        for metric in (metrics := [RETURN, *logged, *played]):
            found[metric].expected.add(run.id)
        if not result:
            continue
        key = f"{LAYOUT}{status.key}"
        _read_return(status, key, cache, found[RETURN])
        if logged:
            _read_further(status, f"{key} {further_file.RULES} ", cache, logged, found, store)
        for name, evaluation in played.items():
            score, error = evaluations.outcome(status, evaluation)
            if score is not None:
                found[name].scores[run.id] = score
            elif error:
                found[name].problems[run.id] = error
        if result.score is None:
            for metric in metrics:
                found[metric].scores[run.id] = math.nan
                found[metric].problems.pop(run.id, None)
    for measured in found.values():
        _forget_lone_divergence(statuses, measured)
    if store:
        cache.save()
    return found


def _forget_lone_divergence(statuses: list[Status], measured: Measured) -> None:
    """A model whose sound runs lack the metric is not to be judged by its diverged ones alone."""
    scored = [s.run for s in statuses if s.result and s.result.score is not None]
    lacking = {(run.env, run.label) for run in scored if run.id not in measured.scores}
    if lacking:
        lacking -= {(run.env, run.label) for run in scored if run.id in measured.scores}
        for run in (s.run for s in statuses if (s.run.env, s.run.label) in lacking):
            measured.scores.pop(run.id, None)


def _read_return(status: Status, key: str, cache: "_Cache", measured: Measured) -> None:
    id = status.run.id
    if status.result and status.result.score is not None:
        measured.scores[id] = status.result.score
    try:
        if (rows := cache.get(key)) is None:
            rows = _condensed(as_curve(scoring.points(status.run, status.folder)), MAX_POINTS)
    except (UserError, OSError) as error:
        measured.problems[id] = str(error)
    except (ValueError, LookupError, TypeError):
        measured.problems[id] = f"{status.folder.curve_csv.name} is damaged; delete it"
    else:
        cache.current[key] = rows
        measured.add_curve(id, rows)


def _read_further(
    status: Status,
    key: str,
    cache: "_Cache",
    logged: dict[str, str],
    found: dict[str, Measured],
    store: bool,
) -> None:
    id = status.run.id
    missing: Iterable[str] = {name for name in logged.values() if cache.get(key + name) is None}
    read = further.series(status.run, status.folder, missing, store) if missing else {}
    for metric, name in logged.items():
        if isinstance(series := read.get(name), str):
            found[metric].problems[id] = series
            continue
        if series:
            score = math.nan if series.score is None else series.score
            rows = _condensed(as_curve(series.points), FURTHER_POINTS, score)
        else:
            rows = cache.stored[key + name]
        cache.current[key + name] = rows
        found[metric].scores[id] = float(rows[0, 1])
        found[metric].add_curve(id, rows)


class _Cache:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.stored: dict[str, Array] = {}
        self.current: dict[str, Array] = {}
        with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
            arrays = np.load(file)
            curves = np.split(arrays["points"], arrays["ends"])[:-1]
            self.stored = dict(zip(arrays["keys"].tolist(), curves, strict=True))

    def get(self, key: str) -> Array | None:
        return self.stored.get(key)

    def save(self) -> None:
        """Reading a few curves again is cheaper than writing thousands."""
        if 100 * len(self.current.keys() ^ self.stored.keys()) <= len(self.stored):
            return
        points = np.concatenate([as_curve([]), *self.current.values()])
        ends = np.cumsum([len(curve) for curve in self.current.values()], dtype=int)
        with replacing(self._path) as draft, draft.open("wb") as file:
            np.savez(file, keys=np.array(list(self.current), dtype=str), ends=ends, points=points)
