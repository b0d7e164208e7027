"""Reading each metric's scores and curves. A cache spares opening thousands of small files."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rlgrid import UserError
from rlgrid.analysis.baselines.published import PublishedRun
from rlgrid.analysis.cache import Cache
from rlgrid.analysis.curves import MAX_POINTS, NO_CURVE, as_curve, spikes, thin
from rlgrid.analysis.stats.estimates import Array
from rlgrid.runs import extra_file, extra_metrics, scoring
from rlgrid.runs.curve_scores import NEAR, Points, Score, Scored, score_curve
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import Study, evaluations
from rlgrid.study.measures import RETURNS, evaluation_behind

EXTRA_POINTS = 200  # that are kept of an extra metric's curve
CACHE = ".curves.npz"
CACHE_VERSION = 2  # raise it when the entries or the rules of `scores` change


@dataclass
class Measured:
    """One metric's values, by run id. A run that diverged in training has the score NaN."""

    expected: set[str] = field(default_factory=set)  # the runs that should have the metric
    scores: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Array] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # why it could not be read
    spikes: dict[str, Array] = field(default_factory=dict)  # for each curve that is averaged
    details: dict[str, Scored] = field(default_factory=dict)  # for one of the study's `scores`

    def add_curve(self, id: str, entry: Array) -> None:
        """Add the curve and the spikes of a `_cache_entry`."""
        if (count := int(entry[0, 0])) >= 0:  # -1 means that the curve was not averaged
            self.spikes[id] = entry[1 : 1 + count]
        self.curves[id] = entry[1 + max(0, count) :]


def _cache_entry(curve: Array, limit: int, score: float = 0) -> Array:
    """Pack a curve into one array, averaged down to `limit` points.

    The first row has the number of spikes, or -1 if nothing was averaged, and the score. The spikes
    follow, and then the curve.
    """
    if len(curve) <= limit:
        return np.vstack([(-1, score), curve])
    found = spikes(curve)
    return np.vstack([(len(found), score), found, thin(curve, limit)])


def measure(
    study: Study, statuses: list[Status], report: Path | None, store: bool
) -> dict[str, Measured]:
    """Read every metric, score and evaluation of these runs, and return them by name.

    `report` is the folder with the cache. Without `store`, nothing is written.
    """
    found = defaultdict(Measured, {metric: Measured() for metric in study.metrics})
    cache = Cache(report / CACHE if report else None)
    for status in statuses:
        reader = _RunReader(status, cache, found)
        reader.read_return()
        reader.read_extra_metrics(store)
        for name in study.file.scores:
            if score := study.score(status.run.env, name):
                reader.read_score(name, score)
    _read_evaluations(study, statuses, found)
    diverged = {s.run.id for s in statuses if s.result and s.result.score is None}
    for measured in found.values():
        for id in diverged & measured.expected:
            measured.scores[id] = math.nan
            measured.problems.pop(id, None)
        _drop_nans_without_peers(statuses, measured)
    if store:
        cache.save()
    return dict(found)


class _RunReader:
    def __init__(self, status: Status, cache: Cache, found: dict[str, Measured]) -> None:
        self._status, self._cache, self._found = status, cache, found
        self._run, self._result = status.run, status.result
        self._key = f"{CACHE_VERSION}{status.key}" if status.result else ""
        self._extra_names: dict[str, str] = status.run.trainer["metrics"].get("also", {})
        self._full_curves: dict[str, Points] = {}  # by metric: those that have been read so far

    def read_return(self) -> None:
        run, folder, measured = self._run, self._status.folder, self._found[RETURN]
        measured.expected.add(run.id)
        if not self._result:
            return
        if self._result.score is not None:
            measured.scores[run.id] = self._result.score
        try:
            if self._key not in self._cache:
                points = self._full_curves[RETURN] = scoring.points(run, folder)
                self._cache[self._key] = _cache_entry(as_curve(points), MAX_POINTS)
        except (UserError, OSError) as error:
            measured.problems[run.id] = str(error)
        except (ValueError, LookupError, TypeError):
            measured.problems[run.id] = f"{folder.curve_csv.name} is damaged; delete it"
        else:
            measured.add_curve(run.id, self._cache[self._key])

    def read_extra_metrics(self, store: bool) -> None:
        run, cache = self._run, self._cache
        for metric in self._extra_names:
            self._found[metric].expected.add(run.id)
        if not self._result:
            return
        prefix = f"{self._key} {extra_file.RULES} "
        missing = {name for name in self._extra_names.values() if prefix + name not in cache}
        read = extra_metrics.series(run, self._status.folder, missing, store) if missing else {}
        for metric, name in self._extra_names.items():
            measured, series = self._found[metric], read.get(name)
            if isinstance(series, str):
                measured.problems[run.id] = series
                continue
            if series:
                self._full_curves[metric] = series.points
                score = math.nan if series.score is None else series.score
                cache[prefix + name] = _cache_entry(as_curve(series.points), EXTRA_POINTS, score)
            entry = cache[prefix + name]
            measured.scores[run.id] = float(entry[0, 1])
            measured.add_curve(run.id, entry)

    def read_score(self, name: str, score: Score) -> None:
        """Compute one of the study's `scores`. Its metric must have been read first."""
        run, result, metrics = self._run, self._result, self._run.trainer["metrics"]
        logged = {RETURN: metrics["return"], **self._extra_names}.get(score.of)
        if not logged:  # this run's trainer does not log the metric
            return
        measured, source = self._found[name], self._found[score.of]
        if score.kind == "at" and run.steps and run.steps < score.target:
            measured.problems[run.id] = f"its `steps` are fewer than {score.target:,}"
            return
        measured.expected.add(run.id)
        if not result or result.score is None:
            return
        if math.isnan(source.scores.get(run.id, 0)):  # the metric itself ended as NaN
            measured.scores[run.id] = math.nan
            return
        # The curve of a trainer that counts frames goes on to a multiple of its `steps`.
        budget = run.steps * result.factor if run.steps else max(1, result.steps)
        key = f"{self._key} {extra_file.RULES} {logged} {tuple(score)} {budget}"
        if key not in self._cache:
            if score.of not in self._full_curves and run.id not in source.problems:
                read = extra_metrics.series(run, self._status.folder, [logged], store=False)[logged]
                self._full_curves[score.of] = [] if isinstance(read, str) else read.points
            points = self._full_curves.get(score.of, [])
            if not (scored := _score_finished(points, score, budget, metrics["kind"])):
                cause = "its curve has no point near the steps that count"
                measured.problems[run.id] = source.problems.get(run.id, cause)
                return
            self._cache[key] = np.array(scored, dtype=float).reshape(-1, 2)
        measured.details[run.id] = scored = Scored(*self._cache[key].ravel().tolist())
        measured.scores[run.id] = scored.value


def _score_finished(points: Points, score: Score, budget: float, kind: str) -> Scored | None:
    """Score a finished or published run's curve. None if it lacks the steps that count."""
    if score.kind == "at" and points and max(points[-1][0], budget) < (1 - NEAR) * score.target:
        return None
    return score_curve(points, score, budget, kind)


def measure_published(
    study: Study, metric: str, run: PublishedRun
) -> tuple[float | None, Array, Scored | None]:
    """Return a published run's score, curve and details. `scores` use the study's budget."""
    if not (score := study.score(run.env, metric)):
        return run.score, thin(as_curve(run.points), MAX_POINTS), None
    if run.score is None or not math.isfinite(run.score):
        return run.score, NO_CURVE, None
    last = run.points[-1][0] if run.points else 0
    budget = last if score.kind == "at" else study.budgets[run.env] or last or 1
    scored = _score_finished(run.points, score, budget, run.kind)
    return scored.value if scored else None, NO_CURVE, scored


def _read_evaluations(study: Study, statuses: list[Status], found: dict[str, Measured]) -> None:
    """Add each list that an evaluation gave as a metric, on the envs where a run has it."""
    for name, evaluation in study.file.evaluations.items():
        outcomes = [
            (s.run, evaluations.outcome(s, evaluation) if s.result else evaluations.Outcome(None))
            for s in statuses
            if s.run.trainer["evaluate"]
        ]
        keys = sorted({key for _, outcome in outcomes for key in outcome.means} - {RETURNS})
        for metric in dict.fromkeys([name, *(f"{name}.{key}" for key in keys), study.rank_by]):
            played = evaluation_behind(study.file, metric)
            if not played or played[0] != name:
                continue
            measured, key = found[metric], played[1]
            having = {run.env for run, outcome in outcomes if key in outcome.means}
            lacking = {run.env for run, outcome in outcomes if outcome.means and having} - having
            for run, outcome in outcomes:
                if run.env in lacking:  # evaluated, but only other envs give this list
                    continue
                measured.expected.add(run.id)
                if key in outcome.means:
                    measured.scores[run.id] = outcome.means[key]
                elif problem := outcome.why_not(key):
                    measured.problems[run.id] = problem


def _drop_nans_without_peers(statuses: list[Status], measured: Measured) -> None:
    """Drop a cell's NaNs if its healthy runs all lack the metric: else only those would count."""
    scored = [s.run for s in statuses if s.result and s.result.score is not None]
    lacking = {(run.env, run.label) for run in scored if run.id not in measured.scores}
    if lacking:
        lacking -= {(run.env, run.label) for run in scored if run.id in measured.scores}
        for run in (s.run for s in statuses if (s.run.env, s.run.label) in lacking):
            measured.scores.pop(run.id, None)
