"""A cell holds one metric of one model on one env: the scores and curves of its seeds."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from rlgrid.analysis.curves import NO_CURVE, finite
from rlgrid.analysis.measurements import Measured
from rlgrid.analysis.stats.estimates import Array
from rlgrid.runs.curve_scores import Scored
from rlgrid.runs.status import Status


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


def _is_noisy(values: Array) -> bool:
    """Return whether the values go up and down, unlike those of a scripted or hopeless policy."""
    slopes = np.sign(np.diff(values))
    return bool((slopes[1:] * slopes[:-1] < 0).sum() >= 3 and len(np.unique(values)) >= 10)
