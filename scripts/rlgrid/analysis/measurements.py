"""Each metric's scores and curves, by run. A cache spares reading thousands of small files."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from rlgrid import UserError
from rlgrid.analysis.curves import MAX_POINTS, as_curve, spikes, thin
from rlgrid.analysis.stats.estimates import Array
from rlgrid.files import replacing
from rlgrid.runs import extra_file, extra_metrics, scoring
from rlgrid.runs.curve_scores import NEAR, Points, Score, Scored, score_curve
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status
from rlgrid.study import Study, evaluations
from rlgrid.study.measures import RETURNS, played_by

FURTHER_POINTS = 200
CACHE = ".curves.npz"
LAYOUT = 2  # of its entries, and of the rules of `scores`


@dataclass
class Measured:
    """All by run id. A run that diverged in training has the score NaN."""

    expected: set[str] = field(default_factory=set)
    scores: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Array] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    spikes: dict[str, Array] = field(default_factory=dict)  # for each curve that is averaged
    details: dict[str, Scored] = field(default_factory=dict)  # for one of the study's `scores`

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


def measure(
    study: Study, statuses: list[Status], report: Path | None, store: bool
) -> dict[str, Measured]:
    """`report` is the folder with the cache. Without `store`, nothing is written."""
    found = defaultdict(Measured, {metric: Measured() for metric in study.metrics})
    cache = _Cache(report / CACHE if report else None)
    for status in statuses:
        run, logged = status.run, status.run.trainer["metrics"].get("also", {})
        for metric in [RETURN, *logged]:
            found[metric].expected.add(run.id)
        key, whole = f"{LAYOUT}{status.key}" if status.result else "", dict[str, Points]()
        if status.result:
            _read_return(status, key, cache, found[RETURN], whole)
        if status.result and logged:
            further_key = f"{key} {extra_file.RULES} "
            _read_further(status, further_key, cache, logged, found, store, whole)
        for name in study.file.scores:
            _read_score(study, name, status, key, cache, found, whole)
    _read_evaluations(study, statuses, found)
    diverged = {s.run.id for s in statuses if s.result and s.result.score is None}
    for measured in found.values():
        for id in diverged & measured.expected:
            measured.scores[id] = math.nan
            measured.problems.pop(id, None)
        _forget_lone_divergence(statuses, measured)
    if store:
        cache.save()
    return dict(found)


def _read_score(
    study: Study,
    name: str,
    status: Status,
    key: str,
    cache: "_Cache",
    found: dict[str, Measured],
    whole: dict[str, Points],
) -> None:
    """One of `scores`, from the whole curve. `whole` has those that were read for this run."""
    run, result, score = status.run, status.result, study.score(status.run.env, name)
    assert score
    metrics = run.trainer["metrics"]
    if not (logged := {RETURN: metrics["return"], **metrics.get("also", {})}.get(score.of)):
        return
    measured, source = found[name], found[score.of]
    if score.kind == "at" and run.steps and run.steps < score.target:
        measured.problems[run.id] = f"its `steps` are fewer than {score.target:,}"
        return
    measured.expected.add(run.id)
    if not result or result.score is None:
        return
    if math.isnan(source.scores.get(run.id, 0)):
        measured.scores[run.id] = math.nan
        return
    # The curve of a trainer that counts frames goes on to a multiple of its `steps`.
    budget = run.steps * result.factor if run.steps else max(1, result.steps)
    key += f" {extra_file.RULES} {logged} {tuple(score)} {budget}"
    if (rows := cache.get(key)) is None:
        if run.id not in source.problems and score.of not in whole:
            series = extra_metrics.series(run, status.folder, [logged], store=False)[logged]
            whole[score.of] = [] if isinstance(series, str) else series.points
        if not (scored := score_finished(whole.get(score.of, []), score, budget, metrics["kind"])):
            cause = "its curve has no point near the steps that count"
            measured.problems[run.id] = source.problems.get(run.id, cause)
            return
        rows = np.array(scored, dtype=float).reshape(-1, 2)
    cache.current[key] = rows
    measured.details[run.id] = scored = Scored(*rows.ravel().tolist())
    measured.scores[run.id] = scored.value


def score_finished(points: Points, score: Score, budget: float, kind: str) -> Scored | None:
    """None also if the run ended well before the step of `at`."""
    if score.kind == "at" and points and max(points[-1][0], budget) < (1 - NEAR) * score.target:
        return None
    return score_curve(points, score, budget, kind)


def _read_evaluations(study: Study, statuses: list[Status], found: dict[str, Measured]) -> None:
    """Each list that an evaluation has given is a metric, on the envs where a run has it."""
    for name, evaluation in study.file.evaluations.items():
        outcomes = [
            (s.run, evaluations.outcome(s, evaluation) if s.result else evaluations.Outcome(None))
            for s in statuses
            if s.run.trainer["evaluate"]
        ]
        keys = sorted({key for _, outcome in outcomes for key in outcome.means} - {RETURNS})
        for metric in dict.fromkeys([name, *(f"{name}.{key}" for key in keys), study.rank_by]):
            if not (played := played_by(study.file, metric)) or played[0] != name:
                continue
            measured, key = found[metric], played[1]
            having = {run.env for run, outcome in outcomes if key in outcome.means}
            lacking = {run.env for run, outcome in outcomes if outcome.means and having} - having
            for run, outcome in (pair for pair in outcomes if pair[0].env not in lacking):
                measured.expected.add(run.id)
                if key in outcome.means:
                    measured.scores[run.id] = outcome.means[key]
                elif problem := outcome.why_not(key):
                    measured.problems[run.id] = problem


def _forget_lone_divergence(statuses: list[Status], measured: Measured) -> None:
    """A model whose sound runs lack the metric is not to be judged by its diverged ones alone."""
    scored = [s.run for s in statuses if s.result and s.result.score is not None]
    lacking = {(run.env, run.label) for run in scored if run.id not in measured.scores}
    if lacking:
        lacking -= {(run.env, run.label) for run in scored if run.id in measured.scores}
        for run in (s.run for s in statuses if (s.run.env, s.run.label) in lacking):
            measured.scores.pop(run.id, None)


def _read_return(
    status: Status, key: str, cache: "_Cache", measured: Measured, whole: dict[str, Points]
) -> None:
    id = status.run.id
    if status.result and status.result.score is not None:
        measured.scores[id] = status.result.score
    try:
        if (rows := cache.get(key)) is None:
            whole[RETURN] = scoring.points(status.run, status.folder)
            rows = _condensed(as_curve(whole[RETURN]), MAX_POINTS)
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
    whole: dict[str, Points],
) -> None:
    id = status.run.id
    missing: Iterable[str] = {name for name in logged.values() if cache.get(key + name) is None}
    read = extra_metrics.series(status.run, status.folder, missing, store) if missing else {}
    for metric, name in logged.items():
        if isinstance(series := read.get(name), str):
            found[metric].problems[id] = series
            continue
        if series:
            whole[metric] = series.points
            score = math.nan if series.score is None else series.score
            rows = _condensed(as_curve(series.points), FURTHER_POINTS, score)
        else:
            rows = cache.stored[key + name]
        cache.current[key + name] = rows
        found[metric].scores[id] = float(rows[0, 1])
        found[metric].add_curve(id, rows)


class _Cache:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.stored: dict[str, Array] = {}
        self.current: dict[str, Array] = {}
        if not path:
            return
        with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
            arrays = np.load(file)
            curves = np.split(arrays["points"], arrays["ends"])[:-1]
            self.stored = dict(zip(arrays["keys"].tolist(), curves, strict=True))

    def get(self, key: str) -> Array | None:
        return self.stored.get(key)

    def save(self) -> None:
        """Reading a few curves again is cheaper than writing thousands."""
        changed = len(self.current.keys() ^ self.stored.keys())
        if not self._path or 100 * changed <= len(self.stored):
            return
        points = np.concatenate([as_curve([]), *self.current.values()])
        ends = np.cumsum([len(curve) for curve in self.current.values()], dtype=int)
        with replacing(self._path) as draft, draft.open("wb") as file:
            np.savez(file, keys=np.array(list(self.current), dtype=str), ends=ends, points=points)
