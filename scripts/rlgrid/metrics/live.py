"""A small summary of a log that is still growing: its returns, and the metrics that turned NaN."""

import math
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rlgrid.metrics.divergence import LONGEST_GAP

NEWEST_POINTS = 16  # that are kept as logged
OLDER_POINTS = 100  # at most, each the mean over an equal stretch of steps
FIRST_LOSSES = 9  # that may be NaN, before the first update

Point = tuple[int, float]


class _Stretch(NamedTuple):
    last_step: int
    total: float
    returns: int


@dataclass
class _Gaps:
    """The values of a metric that are not finite."""

    longest: int = 0  # the most that came between two numbers
    streak: int = 0
    since: int = 0  # the step at which the streak began
    has_number: bool = False


class LiveSummary:
    def __init__(self, return_name: str) -> None:
        self._return = return_name
        self._newest: deque[Point] = deque()
        self._older: dict[int, _Stretch] = {}  # by its steps divided by `_width`
        self._width = 1
        self._gaps: dict[str, _Gaps] = {}
        self._has_resumed = False

    def add(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            if math.isfinite(value):
                gaps = self._gaps.get(name) or self._gaps.setdefault(name, _Gaps())
                gaps.longest = max(gaps.longest, gaps.streak) if gaps.has_number else 0
                gaps.streak, gaps.has_number = 0, True
            elif name in self._gaps or "loss" in name.lower():
                # Other metrics may be NaN until an episode ends, or for good if they are unused.
                gaps = self._gaps.setdefault(name, _Gaps(longest=FIRST_LOSSES // LONGEST_GAP))
                gaps.since = gaps.since if gaps.streak else step
                gaps.streak += 1
        if math.isfinite(value := values.get(self._return, math.nan)):
            if self._has_resumed:  # this return undoes those beyond its step
                self._start_from(point for point in self.returns() if point[0] < step)
                self._has_resumed = False
            self._add_return(step, value)

    def resume(self, earlier: Iterable[Point]) -> None:
        """Begin a resumed attempt, whose earlier ones have logged these returns."""
        self._start_from(earlier)
        self._has_resumed = True
        for gaps in self._gaps.values():
            gaps.streak = 0

    def returns(self) -> list[Point]:
        older = ((s.last_step, s.total / s.returns) for s in self._older.values())
        points = (point for point in [*older, *self._newest] if math.isfinite(point[1]))
        return sorted(points, key=lambda point: point[0])

    def turned_nan(self) -> dict[str, int]:
        """Return the metrics that have turned NaN or infinite, each with the step since when.

        As for a finished run, NaNs that also came between numbers are mere gaps.
        """
        return {n: g.since for n, g in self._gaps.items() if g.streak > LONGEST_GAP * g.longest}

    def _start_from(self, points: Iterable[Point]) -> None:
        self._newest, self._older = deque(), {}
        for step, value in points:
            self._add_return(step, value)

    def _add_return(self, step: int, value: float) -> None:
        self._newest.append((step, value))
        if len(self._newest) > NEWEST_POINTS:
            self._add_older(_Stretch(*self._newest.popleft(), 1))
        while len(self._older) > OLDER_POINTS:
            stretches, self._older, self._width = self._older.values(), {}, 2 * self._width
            for stretch in stretches:
                self._add_older(stretch)

    def _add_older(self, new: _Stretch) -> None:
        if old := self._older.get(key := new.last_step // self._width):
            last_step = max(old.last_step, new.last_step)
            new = _Stretch(last_step, old.total + new.total, old.returns + new.returns)
        self._older[key] = new
