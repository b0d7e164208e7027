"""The study's runs and the published ones in one shape, with the scale of each env."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rlgrid.analysis.baselines import Published
from rlgrid.analysis.curves import MAX_POINTS, as_curve, by_time, collapsed, finite, thin
from rlgrid.analysis.estimates import Array
from rlgrid.runs.status import Status
from rlgrid.study import Study


class Count(NamedTuple):
    n: int  # with those that diverged
    expected: int
    diverged: int

    @staticmethod
    def total(counts: Iterable["Count"]) -> "Count":
        return Count(*map(sum, zip(*counts, strict=True)))

    def __str__(self) -> str:
        return f"{self.n}/{self.expected}" + f", {self.diverged} diverged" * bool(self.diverged)


class Trace(NamedTuple):
    curve: Array
    pace: list[tuple[float, int]]


@dataclass
class Cell:
    """One env × model."""

    expected: int = 0
    failed: int = 0
    scores: list[float] = field(default_factory=list)  # the finite ones
    traces: list[Trace] = field(default_factory=list)  # of those runs, if they have a curve
    diverged: list[Trace] = field(default_factory=list)

    def add(self, score: float | None, curve: Array, pace: list[tuple[float, int]]) -> None:
        """`score` is None for a run that has not finished."""
        self.expected += 1
        if score is None:
            return
        if not math.isfinite(score):
            self.diverged.append(Trace(curve, pace))
            return
        self.scores.append(score)
        if len(curve := finite(curve)):
            self.traces.append(Trace(curve, pace))

    @property
    def finished(self) -> int:
        return len(self.scores) + len(self.diverged)

    @property
    def last_step(self) -> float:
        return float(max((trace.curve[-1, 0] for trace in self.traces), default=0))


class Evidence:
    def __init__(
        self, study: Study, statuses: list[Status], curves: dict[str, Array], published: Published
    ) -> None:
        self.cells: dict[str, dict[str, Cell]] = defaultdict(lambda: defaultdict(Cell))
        for status in statuses:
            run, result = status.run, status.result
            score = None if not result else math.nan if result.score is None else result.score
            curve = curves.get(run.id, as_curve([]))
            self.cells[run.env][run.label].add(score, curve, result.pace if result else [])
            self.cells[run.env][run.label].failed += status.state == "failed"
        for other in published.runs:
            curve = thin(as_curve(other.points), MAX_POINTS)
            self.cells[other.env][other.model].add(other.score, curve, [])

        self.envs = list(self.cells)
        self.metric = {s.run.env: s.run.trainer["metrics"]["return"] for s in statuses}
        self.published = list(dict.fromkeys(run.model for run in published.runs))
        # Each model's name without its swept values, in the order of the study.
        self.family = {status.run.label: status.run.model for status in statuses}
        self.family |= {name: name for name in self.published}
        suites = {
            name: [env for env in envs if env in self.cells] for name, envs in study.suites.items()
        }
        self.suites = {name: envs for name, envs in suites.items() if envs}
        self.worst = {
            env: study.scale(env).worst(_scores(cells.values()))
            for env, cells in self.cells.items()
        }
        self.own_range = {
            env: _own_range(list(cells.values()), self.worst[env])
            for env, cells in self.cells.items()
            if env not in study.normalize and any(cell.finished for cell in cells.values())
        }
        self.ranges = study.normalize | self.own_range

    def cell(self, env: str, model: str) -> Cell:
        return self.cells[env].get(model) or Cell()

    def normalized(self, env: str, returns: Array | list[float] | float) -> Array:
        low, high = self.ranges[env]
        return np.asarray(np.subtract(returns, low) / (high - low or 1))

    def interval_in_returns(self, env: str, value: Any, normalized: Array) -> Any:
        """The interval of normalised (value, low, high) rows, laid around a `value` in returns."""
        low, high = self.ranges[env]
        margins = np.sort((normalized[..., 1:] - normalized[..., :1]) * (high - low))
        return np.expand_dims(value, -1) + margins

    def outcomes(self, env: str, model: str, with_failed: bool = False) -> Array:
        """The final returns, with the env's worst outcome for each run that diverged."""
        cell = self.cell(env, model)
        lost = len(cell.diverged) + with_failed * cell.failed
        return np.array(cell.scores + [self.worst[env]] * lost)

    def scores(self, model: str, envs: list[str], with_failed: bool = False) -> list[Array]:
        return [self.normalized(env, self.outcomes(env, model, with_failed)) for env in envs]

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
        worse = min if self.ranges[env][0] <= self.ranges[env][1] else max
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
        )

    def scale(self, envs: list[str]) -> str:
        own = sum(env in self.own_range for env in envs)
        return "references" if not own else "own range" if own == len(envs) else "mixed"


def _scores(cells: Iterable[Cell]) -> list[float]:
    return [score for cell in cells for score in cell.scores]


def _own_range(cells: list[Cell], worst: float) -> tuple[float, float]:
    """From the lowest return on any curve to the best score.

    The worst score would make a poor zero: it turns 499 against 500 into 0 against 1.
    """
    scores = _scores(cells) + [worst] * any(cell.diverged for cell in cells)
    lows = [float(trace.curve[:, 1].min()) for cell in cells for trace in cell.traces]
    return min(scores + lows), max(scores)
