"""A search space as a unit cube: each param's values laid out from 0 to 1.

Each kind of axis has a `size`, gives the `value` at a place, and gives the `place` of a value, or
None for one that it does not have.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from rlgrid.study.tunings import Params

# Draws are rounded to be easy to read. That leaves a range at least so many values.
VALUES_IN_A_RANGE, VALUES_IN_THE_ONLY_RANGE = 100, 1000


class Choices:
    """A list of values, or a range of integers. Neighbours are alike only if they are numbers."""

    def __init__(self, values: Sequence[Any]) -> None:
        if not isinstance(values, range):
            values = list({identity(value): value for value in values}.values())
        self.ordered = isinstance(values, range) or all(map(_is_number, values))
        self.values = sorted(values) if self.ordered and isinstance(values, list) else values
        self.size = len(values)

    def value(self, place: float) -> Any:
        return self.values[min(int(place * self.size), self.size - 1)]

    def place(self, value: Any) -> float | None:
        return (self.values.index(value) + 0.5) / self.size if value in self.values else None


class Range:
    """A range of floats, whose draws are rounded to the fewest digits that give enough values."""

    ordered = True

    def __init__(self, low: float, high: float, log: bool, values: int) -> None:
        self.low, self.high, self.log = low, high, log
        self.size = 1
        self.digits = 3
        if low < high:
            largest = max(abs(low), abs(high))
            # A very narrow range has fewer values: one for every four floats in it.
            self.size = int(min(values, 1 + (high - low) / 4 / math.ulp(largest)))
            decimals = math.ceil(math.log10(values / (high - low)))
            self.digits = max(3, math.ceil(math.log10(largest)) + decimals)

    def value(self, place: float) -> float:
        if self.log:
            value = self.low * math.pow(self.high / self.low, place)
        else:
            value = self.low + place * (self.high - self.low)
        return float(min(max(float(f"{value:.{self.digits}g}"), self.low), self.high))

    def place(self, value: Any) -> float | None:
        if not (_is_number(value) and self.low <= value <= self.high):
            return None
        if self.size == 1:
            return 0.5
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return float((value - self.low) / (self.high - self.low))


class LogIntegers:
    """A range of integers, each with the part of the logarithmic scale that rounds to it."""

    ordered = True

    def __init__(self, low: int, high: int) -> None:
        self.low, self.high = low, high
        self.size = high - low + 1
        self._start = low - 0.5
        self._ratio = (high + 0.5) / (low - 0.5)

    def value(self, place: float) -> int:
        return min(max(round(self._start * math.pow(self._ratio, place)), self.low), self.high)

    def place(self, value: Any) -> float | None:
        is_inside = _is_number(value) and self.low <= value <= self.high
        return math.log(value / self._start, self._ratio) if is_inside else None


class Cube:
    """The axes of a space. A point has one place on each, in the order of `axes`."""

    def __init__(self, space: Params) -> None:
        self._names = list(space)
        given = [axis for axis in space.values() if isinstance(axis, Mapping)]
        ranges = sum(kind in axis for axis in given for kind in ("log", "uniform"))
        values = VALUES_IN_A_RANGE if ranges > 1 else VALUES_IN_THE_ONLY_RANGE
        # Sorted, so that the order of a file's keys changes no draw. Draws cover the first axes
        # most evenly, which those with the most values need most.
        axes = [(name, _axis(space[name], values)) for name in sorted(space)]
        self.axes = dict(sorted(axes, key=lambda named: -named[1].size))
        self.size = math.prod(axis.size for axis in self.axes.values())

    def params_at(self, point: Sequence[float]) -> Params:
        by_name = dict(zip(self.axes, point, strict=True))
        return {name: self.axes[name].value(by_name[name]) for name in self._names}

    def point_of(self, params: Params) -> list[float] | None:
        """Return the params' point, or None if they lie outside the space."""
        places = [axis.place(params[name]) for name, axis in self.axes.items() if name in params]
        inside = [place for place in places if place is not None]
        return inside if len(inside) == len(self.axes) else None


def identity(value: Any) -> str:
    """Return a text that is the same for equal values: 1 is 1.0, but not true."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def _axis(given: Any, values: int) -> Choices | Range | LogIntegers:
    if not isinstance(given, Mapping):
        return Choices(given)
    ((kind, (low, high)),) = given.items()
    if kind == "int":
        return Choices(range(low, high + 1))
    if kind == "log_int":
        return LogIntegers(low, high)
    return Range(low, high, log=kind == "log", values=values)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
