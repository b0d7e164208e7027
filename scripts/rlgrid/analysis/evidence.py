"""One metric of the study's runs and the published ones, grouped by env and model."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlgrid.analysis.baselines.published import Published, PublishedRun
from rlgrid.analysis.curves import MAX_POINTS, as_curve, by_time, collapsed, finite, thin
from rlgrid.analysis.measurements import Measured, score_finished
from rlgrid.analysis.stats.estimates import Array
from rlgrid.runs.curve_scores import Scored
from rlgrid.runs.scale import RETURN, Scale
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy, Study

# The names of metrics that are rates of success. Their default references are 0 and 1.
RATE = re.compile(r"success|solved|(?<![a-z])wins?(?![a-z])", re.I)
NO_CURVE = as_curve([])


class RunCount(NamedTuple):
    n: int  # with those that diverged
    expected: int
    diverged: int
    unreached: int = 0  # the runs that never got to the threshold of a `steps_to`

    @staticmethod
    def total(counts: Iterable["RunCount"]) -> "RunCount":
        return RunCount(*map(sum, zip(*counts, strict=True)))

    def __str__(self) -> str:
        notes = {"diverged": self.diverged, "never": self.unreached}
        return f"{self.n}/{self.expected}" + "".join(f", {n} {s}" for s, n in notes.items() if n)


class Trace(NamedTuple):
    curve: Array
    pace: list[tuple[float, int]]  # (seconds, step)

    @staticmethod
    def of(status: Status, measured: Measured) -> "Trace":
        pace = status.result.pace if status.result else []
        return Trace(measured.curves.get(status.run.id, NO_CURVE), pace)


@dataclass
class CellRuns:
    expected: int = 0
    failed: list[str] = field(default_factory=list)  # their seeds
    scores: list[float] = field(default_factory=list)  # the finite ones
    traces: list[Trace] = field(default_factory=list)  # of those runs, if they have a curve
    diverged: list[Trace] = field(default_factory=list)
    finite_seeds: list[str] = field(default_factory=list)
    diverged_seeds: list[str] = field(default_factory=list)
    details: list[Scored] = field(default_factory=list)  # of the finite ones, for one of `scores`

    def add(self, seed: str, score: float | None, trace: Trace, detail: Scored | None) -> None:
        """Count one run. Its `score` is None if it has none yet."""
        self.expected += 1
        if score is None:
            return
        if not math.isfinite(score):
            self.diverged_seeds.append(seed)
            self.diverged.append(trace)
            return
        self.finite_seeds.append(seed)
        self.scores.append(score)
        if detail:
            self.details.append(detail)
        if len(curve := finite(trace.curve)):
            self.traces.append(Trace(curve, trace.pace))

    def seeds(self, with_failed: bool = False) -> list[str]:
        """Return the seeds in the order of `Evidence.outcomes` and `Evidence.curves`."""
        return self.finite_seeds + self.diverged_seeds + (self.failed if with_failed else [])

    @property
    def finished(self) -> int:
        return len(self.scores) + len(self.diverged)

    @property
    def unreached(self) -> int:
        return sum(bool(detail.unreached) for detail in self.details)

    @cached_property
    def digest(self) -> str:
        total = hashlib.sha256(repr((self.expected, self.scores, len(self.diverged))).encode())
        for curve, pace in self.traces + self.diverged:
            total.update(curve.tobytes() + repr(pace).encode())
        return total.hexdigest()

    @cached_property
    def has_copied_seeds(self) -> bool:
        """Whether two seeds logged the same noisy curve, which chance does not do."""
        if len(set(self.scores)) == len(self.scores):  # copies would have equal scores
            return False
        columns = (trace.curve[:, 1] for trace in self.traces)
        noisy = [values.tobytes() for values in columns if _is_noisy(values)]
        return len(set(noisy)) < len(noisy)

    @property
    def last_step(self) -> float:
        ends = [trace.curve[-1, 0] for trace in self.traces] + [d.end for d in self.details]
        return float(max(ends, default=0))

    @property
    def extremes(self) -> list[float]:
        """The lowest and the highest value of each curve behind its scores."""
        curves = (trace.curve[:, 1] for trace in self.traces)
        ends = [(float(curve.min()), float(curve.max())) for curve in curves]
        return list(chain(*ends, *((detail.low, detail.high) for detail in self.details)))


class Evidence:
    """One metric's scores and curves by env and model, and the scale of each env.

    `score` says how the metric is computed if it is one of the study's `scores`. `published` has
    the names of the baselines.
    """

    def __init__(
        self,
        study: ResolvedStudy,
        runs: list[Status],
        name: str,
        measured: Measured,
        published: Published,
    ) -> None:
        self.name = name
        self.ranks = name == study.rank_by  # whether the models are ranked by this metric
        self.seed_rounds = study.seed_rounds
        self.score = study.file.scores[name].spec() if name in study.file.scores else None
        self._source = self.score.of if self.score else name  # the metric whose curves are scored
        self.cells: dict[str, dict[str, CellRuns]] = defaultdict(lambda: defaultdict(CellRuns))
        # Each model's name without its swept values, in the order of the study.
        self.family: dict[str, str] = {}
        self._add_runs([s for s in runs if s.run.id in measured.expected], measured)
        self._add_published(study, published.runs if self._source == RETURN else [])
        self.envs = list(self.cells)
        suites = {s: [env for env in envs if env in self.cells] for s, envs in study.suites.items()}
        self.suites = {suite: envs for suite, envs in suites.items() if envs}
        self._set_scales(study, measured)

    def _add_runs(self, statuses: list[Status], measured: Measured) -> None:
        self.logged_as: dict[str, str] = {}  # by env: the return's name in the log
        # By env and kind of return ("train" or "eval"): the models that are scored on it.
        self.kinds: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for status in statuses:
            run, score = status.run, measured.scores.get(status.run.id)
            label, metrics = run.label, run.trainer["metrics"]
            cell = self.cells[run.env][label]
            cell.add(str(run.seed), score, Trace.of(status, measured), measured.details.get(run.id))
            if score is None and (status.state == "failed" or run.id in measured.problems):
                cell.failed.append(str(run.seed))
            self.family[label] = run.model
            self.logged_as[run.env] = metrics["return"]
            if self._source == RETURN:
                self.kinds[run.env][metrics["kind"]].add(run.model)
        self.missing = len(measured.expected - measured.scores.keys())  # runs without a score
        finished = {status.run.id for status in statuses if status.result}
        self.finished_without_score = len(finished - measured.scores.keys())

    def _add_published(self, study: Study, runs: list[PublishedRun]) -> None:
        if self.score:  # it is computed from curves, so leave out baselines that have none
            with_curves = {(run.env, run.model) for run in runs if run.points}
            runs = [r for r in runs if r.env in self.cells and (r.env, r.model) in with_curves]
        self.published_scores: dict[tuple[str, str, str], float | None] = {}
        for run in runs:
            score, curve, detail = _measure_published(study, self.name, run)
            self.cells[run.env][run.model].add(run.seed, score, Trace(curve, []), detail)
            self.published_scores[run.env, run.model, run.seed] = score
        self.published = list(dict.fromkeys(run.model for run in runs))
        self.family |= {model: model for model in self.published}

    def _set_scales(self, study: Study, measured: Measured) -> None:
        """Set each env's direction, limits, worst outcome, and the values that map to 0 and 1."""
        scales = {env: study.scale(env, self.name) for env in self.envs}
        counts_steps = bool(self.score and self.score.kind == "steps_to")
        is_rate = RATE.search(self._source) and not counts_steps
        if is_rate and not any(s < 0 or s > 1 for s in measured.scores.values()):
            scales = {e: Scale.of(s.references or (0, 1), s.sign < 0) for e, s in scales.items()}
        self.signs = {env: scale.sign for env, scale in scales.items()}
        references = {env: scale.references for env, scale in scales.items() if scale.references}
        self.limits: dict[str, tuple[float, float]] = {}  # the values that a score can take
        self.worst: dict[str, float] = {}  # what a diverged run counts as
        self.own_range: dict[str, tuple[float, float]] = {}  # for envs without references
        for env in self.envs:
            cells = list(self.cells[env].values())
            scores = [score for cell in cells for score in cell.scores]
            worst = scales[env].worst(scores)
            if counts_steps:
                limits = 0.0, max(worst if cell.diverged else cell.last_step for cell in cells)
            else:
                logged = self.logged_as[env] if self._source == RETURN else self._source
                limits = _rate_limits(cells, [*references.get(env, ()), *scores], logged)
            self.limits[env] = limits
            self.worst[env] = float(np.clip(worst, *limits)) if is_rate else worst
            if any(cell.diverged for cell in cells):
                scores.append(self.worst[env])
            if scores and env not in references:
                self.own_range[env] = _own_range(cells, scores, self.signs[env])
        self.ranges = references | self.own_range  # by env: the values that map to 0 and 1

    @property
    def is_adding_seeds(self) -> bool:
        return bool(self.seed_rounds and not self.seed_rounds.settled)

    @property
    def has_costs(self) -> bool:
        """Whether lower is better on any env."""
        return -1 in self.signs.values()

    @property
    def all_costs(self) -> bool:
        """Whether lower is better on every env."""
        return self.has_costs and 1 not in self.signs.values()

    def cell(self, env: str, model: str) -> CellRuns:
        return self.cells[env].get(model) or CellRuns()

    def with_copied_seeds(self, models: Iterable[str], envs: list[str]) -> list[str]:
        return [m for m in models if any(self.cell(env, m).has_copied_seeds for env in envs)]

    def scored_models(self, envs: list[str]) -> set[str]:
        """Return the models with a finished run on at least one of the envs."""
        return {model for env in envs for model, cell in self.cells[env].items() if cell.finished}

    def shared_envs(self, envs: list[str]) -> list[str]:
        """Return the envs that all models have a score on, ignoring models with no score at all."""
        scored = self.scored_models(envs)
        return [env for env in envs if scored and self.scored_models([env]) == scored]

    def normalized(self, env: str, values: ArrayLike) -> Array:
        low, high = self.ranges[env]
        scaled = np.subtract(values, low) / (high - low or 1)
        return np.where(np.isnan(scaled), 0, scaled)  # if the range is too wide for a float

    def raw_interval(self, env: str, value: Any, normalized: Array) -> Any:
        """Scale the intervals of normalised (value, low, high) rows to lie around a raw `value`.

        They are NaN if the env has no scale, since all its runs logged one and the same number.
        """
        low, high = self.ranges[env]
        margins = np.sort((normalized[..., 1:] - normalized[..., :1]) * (high - low or np.nan))
        return np.expand_dims(value, -1) + margins

    def normalized_limits(self, envs: list[str]) -> tuple[float, float]:
        if any(low == high for low, high in map(self.ranges.__getitem__, envs)):
            return -math.inf, math.inf
        ends = np.array([self.normalized(env, self.limits[env]) for env in envs])
        return ends.min(), ends.max()

    def outcomes(self, env: str, model: str, with_failed: bool = False) -> Array:
        """Return the raw scores. Diverged runs, and failed ones if asked, count as the worst."""
        cell = self.cell(env, model)
        lost = len(cell.seeds(with_failed)) - len(cell.scores)
        return np.array(cell.scores + [self.worst[env]] * lost)

    def scores(self, model: str, envs: list[str], with_failed: bool = False) -> Array:
        """Return the normalised outcomes, as envs × seeds."""
        outcomes = [self.outcomes(env, model, with_failed) for env in envs]
        return self.seed_table(model, envs, outcomes, with_failed)

    def seed_table(
        self, model: str, envs: list[str], by_env: list[Array], with_failed: bool = False
    ) -> Array:
        """Normalise each env's values, and arrange them with a column for each seed."""
        seeds = [self.cell(env, model).seeds(with_failed) for env in envs]
        columns = {seed: index for index, seed in enumerate(dict.fromkeys(chain(*seeds)))}
        table = np.full((*by_env[0].shape[:-1], len(envs), len(columns)), np.nan)
        for row, (env, own, values) in enumerate(zip(envs, seeds, by_env, strict=True)):
            table[..., row, [columns[seed] for seed in own]] = self.normalized(env, values)
        return table

    def curves(self, env: str, model: str, timed: bool = False) -> list[Array]:
        """Return a curve for each run, by steps or by seconds.

        That of a diverged run lasts as long as the others, at the worst outcome.
        """
        cell = self.cell(env, model)
        finite_runs, diverged = (
            [by_time(*trace) if timed else trace.curve for trace in traces]
            for traces in (cell.traces, cell.diverged)
        )
        finite_runs = [curve for curve in finite_runs if len(curve)]
        ends = [curve[-1, 0] for curve in finite_runs + diverged if len(curve)]
        if not ends:
            return []
        if not finite_runs and not timed:  # all diverged, so extend them as far as other models
            ends += [other.last_step for other in self.cells[env].values()]
        worse = min if self.signs[env] > 0 else max  # diverging never lifts a curve
        return finite_runs + [
            collapsed(curve, worse([self.worst[env], *finite(curve)[:, 1]]), max(ends))
            for curve in diverged
        ]

    def count(self, model: str, used: list[str], planned: list[str]) -> RunCount:
        """Count finished runs on the `used` envs; expected, diverged and unreached on `planned`.

        Runs on an env that is left out are still expected, so that they cannot vanish.
        """
        cells = [self.cell(env, model) for env in planned]
        return RunCount(
            sum(self.cell(env, model).finished for env in used),
            sum(cell.expected for cell in cells),
            sum(len(cell.diverged) for cell in cells),
            sum(cell.unreached for cell in cells),
        )

    def scale(self, envs: list[str]) -> str:
        kinds = {"own range" if env in self.own_range else "references" for env in envs}
        return "mixed" if len(kinds) > 1 else next(iter(kinds), "references")


def _is_noisy(values: Array) -> bool:
    """Return whether the values go up and down, unlike those of a scripted or hopeless policy."""
    slopes = np.sign(np.diff(values))
    return bool((slopes[1:] * slopes[:-1] < 0).sum() >= 3 and len(np.unique(values)) >= 10)


def _measure_published(
    study: Study, metric: str, run: PublishedRun
) -> tuple[float | None, Array, Scored | None]:
    """Return a published run's score, curve and details. `scores` use the study's budget."""
    if not (score := study.score(run.env, metric)):
        return run.score, thin(as_curve(run.points), MAX_POINTS), None
    if run.score is None or not math.isfinite(run.score):
        return run.score, NO_CURVE, None
    last = run.points[-1][0] if run.points else 0
    budget = last if score.kind == "at" else study.budgets[run.env] or last or 1
    scored = score_finished(run.points, score, budget, run.kind)
    return scored.value if scored else None, NO_CURVE, scored


def _rate_limits(cells: list[CellRuns], scores: list[float], metric: str) -> tuple[float, float]:
    """Return the bounds of a metric that seems to be a rate, or else infinite ones.

    They are (0, 1) if all values lie in there, or (0, 100) if they do and the name matches RATE.
    """
    top = 100 if RATE.search(metric) else 1
    values = np.array([0, *scores])
    if values.min() >= 0 and values.max() <= top:
        values = np.concatenate([values, *(cell.extremes for cell in cells)])
    if values.min() < 0 or values.max() > top:
        return -math.inf, math.inf
    return 0, 1 if values.max() <= 1 else top


def _own_range(cells: list[CellRuns], scores: list[float], sign: int) -> tuple[float, float]:
    """Return the worst value on any curve and the best score, which map to 0 and 1.

    The worst score would make a poor zero: it turns 499 against 500 into 0 against 1.
    """
    values = scores + [value for cell in cells for value in cell.extremes]
    return (max(values), min(scores)) if sign < 0 else (min(values), max(scores))
