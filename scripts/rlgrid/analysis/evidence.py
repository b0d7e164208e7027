"""The study's runs and the published ones in one shape, with the scale of each env."""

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
from rlgrid.study import Study

RATE = re.compile(r"success|solved|(?<![a-z])wins?(?![a-z])", re.I)  # 0 and 1 are its references


class Count(NamedTuple):
    n: int  # with those that diverged
    expected: int
    diverged: int
    unreached: int = 0  # the runs that never got to the threshold of a `steps_to`

    @staticmethod
    def total(counts: Iterable["Count"]) -> "Count":
        return Count(*map(sum, zip(*counts, strict=True)))

    def __str__(self) -> str:
        notes = {"diverged": self.diverged, "never": self.unreached}
        return f"{self.n}/{self.expected}" + "".join(f", {n} {s}" for s, n in notes.items() if n)


class Trace(NamedTuple):
    curve: Array
    pace: list[tuple[float, int]]


@dataclass
class Cell:
    """One env × model."""

    expected: int = 0
    failed: list[str] = field(default_factory=list)  # their seeds
    scores: list[float] = field(default_factory=list)  # the finite ones
    traces: list[Trace] = field(default_factory=list)  # of those runs, if they have a curve
    diverged: list[Trace] = field(default_factory=list)
    sound_seeds: list[str] = field(default_factory=list)
    diverged_seeds: list[str] = field(default_factory=list)
    details: list[Scored] = field(default_factory=list)  # of the finite ones, for one of `scores`

    def add(self, seed: str, score: float | None, trace: Trace, detail: Scored | None) -> None:
        """`score` is None for a run that has not finished."""
        self.expected += 1
        if score is None:
            return
        if not math.isfinite(score):
            self.diverged_seeds.append(seed)
            self.diverged.append(trace)
            return
        self.sound_seeds.append(seed)
        self.scores.append(score)
        self.details += [detail] if detail else []
        if len(curve := finite(trace.curve)):
            self.traces.append(Trace(curve, trace.pace))

    def seeds(self, with_failed: bool = False) -> list[str]:
        """In the order of its outcomes and curves."""
        return self.sound_seeds + self.diverged_seeds + self.failed * with_failed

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
    def has_copies(self) -> bool:
        """Whether two seeds logged the same noisy curve, which chance does not do."""
        if len(set(self.scores)) == len(self.scores):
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
    """Of one metric."""

    def __init__(
        self,
        study: Study,
        statuses: list[Status],
        name: str,
        measured: Measured,
        published: Published,
    ) -> None:
        self.name, self.seeding, self.ranks = name, study.seeding, name == study.rank_by
        self.score = study.file.scores[name].spec() if name in study.file.scores else None
        self.cells: dict[str, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
        statuses, no_curve = [s for s in statuses if s.run.id in measured.expected], as_curve([])
        # Each model's name without its swept values, in the order of the study.
        self.family: dict[str, str] = {}
        for status in statuses:
            run, result, score = status.run, status.result, measured.scores.get(status.run.id)
            cell = self.cells[run.env][label := run.label]
            trace = Trace(measured.curves.get(run.id, no_curve), result.pace if result else [])
            cell.add(str(run.seed), score, trace, measured.details.get(run.id))
            if score is None and (status.state == "failed" or run.id in measured.problems):
                cell.failed.append(str(run.seed))
            self.family[label] = run.model
        source = self.score.of if self.score else name
        others = published.runs if source == RETURN else []
        if self.score:  # a table of final scores has no curves
            with_curves = {(other.env, other.model) for other in others if other.points}
            others = [o for o in others if o.env in self.cells and (o.env, o.model) in with_curves]
        self.published_scores: dict[tuple[str, str, str], float | None] = {}
        for other in others:
            score, curve, detail = _of_published(study, name, other)
            self.cells[other.env][other.model].add(other.seed, score, Trace(curve, []), detail)
            self.published_scores[other.env, other.model, other.seed] = score

        self.envs, self.missing = list(self.cells), len(measured.expected - measured.scores.keys())
        self.lacking = sum(bool(s.result) and s.run.id not in measured.scores for s in statuses)
        self.logged_as = {s.run.env: s.run.trainer["metrics"]["return"] for s in statuses}
        # By env, the models that are scored on each kind of return.
        self.kinds: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for run in (status.run for status in statuses if source == RETURN):
            self.kinds[run.env][run.trainer["metrics"]["kind"]].add(run.model)
        self.published = list(dict.fromkeys(run.model for run in others))
        self.family |= {name: name for name in self.published}
        suites = {
            name: [env for env in envs if env in self.cells] for name, envs in study.suites.items()
        }
        self.suites = {name: envs for name, envs in suites.items() if envs}
        self._set_scales(study, source, measured)

    def _set_scales(self, study: Study, source: str, measured: Measured) -> None:
        """For each env: its direction, its limits, its worst outcome, and what maps to 0 and 1."""
        scales = {env: study.scale(env, self.name) for env in self.envs}
        counts_steps = bool(self.score and self.score.kind == "steps_to")
        is_rate = RATE.search(source) and not counts_steps
        if is_rate and not any(s < 0 or s > 1 for s in measured.scores.values()):
            scales = {e: Scale.of(s.references or (0, 1), s.sign < 0) for e, s in scales.items()}
        self.signs = {env: scale.sign for env, scale in scales.items()}
        references = {env: scale.references for env, scale in scales.items() if scale.references}
        self.limits: dict[str, tuple[float, float]] = {}
        self.worst: dict[str, float] = {}
        for env in self.envs:
            cells = list(self.cells[env].values())
            worst = scales[env].worst(_scores(cells))
            if counts_steps:
                limits = 0.0, max(worst if cell.diverged else cell.last_step for cell in cells)
            else:
                logged = self.logged_as[env] if source == RETURN else source
                limits = _limits(cells, references.get(env, ()), logged)
            self.limits[env] = limits
            self.worst[env] = float(np.clip(worst, *limits)) if is_rate else worst
        self.own_range = {
            env: _own_range(list(cells.values()), self.worst[env], self.signs[env])
            for env, cells in self.cells.items()
            if not scales[env].references and any(cell.finished for cell in cells.values())
        }
        self.ranges = references | self.own_range

    @property
    def has_costs(self) -> bool:
        return -1 in self.signs.values()

    @property
    def all_costs(self) -> bool:
        return self.has_costs and 1 not in self.signs.values()

    def cell(self, env: str, model: str) -> Cell:
        return self.cells[env].get(model) or Cell()

    def with_copies(self, models: Iterable[str], envs: list[str]) -> list[str]:
        """Those of the models whose seeds are not all samples of their own."""
        return [m for m in models if any(self.cell(env, m).has_copies for env in envs)]

    def scored(self, envs: list[str]) -> set[str]:
        """The models that have a finished run on any of these envs."""
        return {model for env in envs for model, cell in self.cells[env].items() if cell.finished}

    def shared(self, envs: list[str]) -> list[str]:
        """Those on which all such models have one."""
        scored = self.scored(envs)
        return [env for env in envs if scored and self.scored([env]) == scored]

    def normalized(self, env: str, returns: ArrayLike) -> Array:
        low, high = self.ranges[env]
        scaled = np.subtract(returns, low) / (high - low or 1)
        return np.where(np.isnan(scaled), 0, scaled)  # if the range is too wide for a float

    def in_returns(self, env: str, value: Any, normalized: Array) -> Any:
        """The interval of normalised (value, low, high) rows, laid around a `value` in returns.

        There is none where all that was logged is one number, and nothing gives it a scale.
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
        """The final returns, with the env's worst outcome for each run that diverged."""
        cell = self.cell(env, model)
        lost = len(cell.seeds(with_failed)) - len(cell.scores)
        return np.array(cell.scores + [self.worst[env]] * lost)

    def scores(self, model: str, envs: list[str], with_failed: bool = False) -> Array:
        """Normalised, as envs × seeds."""
        outcomes = (self.outcomes(env, model, with_failed) for env in envs)
        return self.by_seed(model, envs, list(outcomes), with_failed)

    def by_seed(
        self, model: str, envs: list[str], returns: list[Array], with_failed: bool = False
    ) -> Array:
        """Each env's `returns`, normalised, in a table with a column for each seed."""
        seeds = [self.cell(env, model).seeds(with_failed) for env in envs]
        columns = {seed: index for index, seed in enumerate(dict.fromkeys(chain(*seeds)))}
        table = np.full((*returns[0].shape[:-1], len(envs), len(columns)), np.nan)
        for row, (env, own, values) in enumerate(zip(envs, seeds, returns, strict=True)):
            table[..., row, [columns[seed] for seed in own]] = self.normalized(env, values)
        return table

    def curves(self, env: str, model: str, timed: bool = False) -> list[Array]:
        """By steps or by seconds. A diverged run lasts as long as the others, at its worst."""
        cell = self.cell(env, model)
        sound, broken = (
            [by_time(*trace) if timed else trace.curve for trace in traces]
            for traces in (cell.traces, cell.diverged)
        )
        sound = [curve for curve in sound if len(curve)]
        ends = [curve[-1, 0] for curve in sound + broken if len(curve)]
        if not ends:
            return []
        if not sound and not timed:
            ends += [other.last_step for other in self.cells[env].values()]
        worse = min if self.signs[env] > 0 else max  # diverging never lifts a curve
        return sound + [
            collapsed(curve, worse([self.worst[env], *finite(curve)[:, 1]]), max(ends))
            for curve in broken
        ]

    def count(self, model: str, used: list[str], planned: list[str]) -> Count:
        """Runs on an env that is left out are still expected, so that they cannot vanish."""
        cells = [self.cell(env, model) for env in planned]
        return Count(
            sum(self.cell(env, model).finished for env in used),
            sum(cell.expected for cell in cells),
            sum(len(cell.diverged) for cell in cells),
            sum(cell.unreached for cell in cells),
        )

    def scale(self, envs: list[str]) -> str:
        own = sum(env in self.own_range for env in envs)
        return "references" if not own else "own range" if own == len(envs) else "mixed"


def _is_noisy(values: Array) -> bool:
    """Unlike the curve of a scripted policy, or of one that never finds a reward."""
    slopes = np.sign(np.diff(values))
    return bool((slopes[1:] * slopes[:-1] < 0).sum() >= 3 and len(np.unique(values)) >= 10)


def _of_published(
    study: Study, metric: str, run: PublishedRun
) -> tuple[float | None, Array, Scored | None]:
    """Its score, its curve and the details. One of `scores` is over the study's budget."""
    if not (score := study.score(run.env, metric)):
        return run.score, thin(as_curve(run.points), MAX_POINTS), None
    if run.score is None or not math.isfinite(run.score):
        return run.score, as_curve([]), None
    last = run.points[-1][0] if run.points else 0
    budget = last if score.kind == "at" else study.budgets[run.env] or last or 1
    scored = score_finished(run.points, score, budget, run.kind)
    return scored.value if scored else None, as_curve([]), scored


def _scores(cells: Iterable[Cell]) -> list[float]:
    return [score for cell in cells for score in cell.scores]


def _limits(cells: list[Cell], references: Iterable[float], metric: str) -> tuple[float, float]:
    """Those of a rate: 0 and 1 if nothing lies beyond them, or 0 and 100 if its name says so."""
    top = 100 if RATE.search(metric) else 1
    values = np.array([0, *references, *_scores(cells)])
    if values.min() >= 0 and values.max() <= top:
        values = np.concatenate([values, *(cell.extremes for cell in cells)])
    if values.min() < 0 or values.max() > top:
        return -math.inf, math.inf
    return 0, 1 if values.max() <= 1 else top


def _own_range(cells: list[Cell], worst: float, sign: int) -> tuple[float, float]:
    """From the worst value on any curve to the best score.

    The worst score would make a poor zero: it turns 499 against 500 into 0 against 1.
    """
    scores = _scores(cells) + [worst] * any(cell.diverged for cell in cells)
    values = scores + [value for cell in cells for value in cell.extremes]
    return (max(values), min(scores)) if sign < 0 else (min(values), max(scores))
