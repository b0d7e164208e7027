"""A run's returns by step, and its extra metrics."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, repeat
from typing import NamedTuple

from rlgrid import suggest


class ExtraCurve(NamedTuple):
    score: float | None
    ceased: bool  # whether it stopped long before the run's end, so that it has no score
    steps: Sequence[int]  # rising
    values: Sequence[float]


class ExtraMetrics(NamedTuple):
    names: list[str]  # all under which numbers were logged
    metrics: dict[str, ExtraCurve | str]  # those that were asked for, or why there is no curve
    notes: dict[str, list[str]]  # by metric, what a reader of its score must know


def not_logged(name: str, names: list[str]) -> str:
    return f"The trainer logged no numbers as {name!r}. {suggest(name, names)}"


@dataclass(frozen=True)
class Curve:
    rows: list[tuple[int, float]]  # sorted by step
    last_step: int  # of anything logged, with or without a return
    counts: list[int] | None = None  # how many returns each row is the mean of, if not one
    notes: list[str] = field(default_factory=list)  # what was skipped, cut or inferred
    due: bool = False  # whether it was cut at a trial's check, or at a resumed run's budget
    extra: ExtraMetrics | None = None  # if asked for

    def points(self) -> list[tuple[int, float]]:
        """Return the curve with one point per step, the mean of its rows."""
        steps = groupby(self._weighted(), key=lambda row: row[0])
        return [(step, _mean(list(rows))) for step, rows in steps]

    def score(self, kind: str) -> float:
        """Return the final score. `kind` is `metrics.kind`: "eval" or "train"."""
        return self.last_value() if kind == "eval" else self.mean_of_last_tenth()

    def last_value(self) -> float:
        return self._mean_after(self.rows[-1][0] - 1)

    def mean_of_last_tenth(self) -> float:
        last = self.rows[-1][0]
        return self._mean_after(min(9 * last // 10, last - 1))

    def _mean_after(self, step: int) -> float:
        return _mean(self._weighted(bisect_right(self.rows, step, key=lambda row: row[0])))

    def _weighted(self, start: int = 0) -> list[tuple[int, float, int]]:
        counts = self.counts[start:] if self.counts else repeat(1)
        return [(*row, n) for row, n in zip(self.rows[start:], counts, strict=False)]


def _mean(rows: list[tuple[int, float, int]]) -> float:
    if len(rows) == 1:
        return rows[0][1]
    return sum(value * count for _, value, count in rows) / sum(count for *_, count in rows)
