"""The scale of a metric on one env, by which scores on different envs are made comparable."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlgrid.analysis.cells import CellRuns
from rlgrid.analysis.stats.estimates import Array
from rlgrid.runs.scale import Scale

# The names of metrics that are rates of success. Their default references are 0 and 1.
RATE = re.compile(r"success|solved|(?<![a-z])wins?(?![a-z])", re.I)


class EnvScale(NamedTuple):
    sign: int  # -1 where less is better
    limits: tuple[float, float]  # the values that a score can take
    worst: float  # what a diverged run counts as
    ends: tuple[float, ...]  # the values that map to 0 and 1; empty without references or scores
    is_own_range: bool  # whether the ends come from the runs, for want of references

    @staticmethod
    def of(
        given: Scale, cells: list[CellRuns], logged_as: str, is_rate: bool, counts_steps: bool
    ) -> "EnvScale":
        """Complete the study's scale from the env's runs. `counts_steps` is for a `steps_to`."""
        scores = [score for cell in cells for score in cell.scores]
        references = given.references or ()
        worst = given.worst(scores)
        if counts_steps:
            limits = 0.0, max(worst if cell.diverged else cell.last_step for cell in cells)
        else:
            limits = _rate_limits(cells, [*references, *scores], logged_as)
        if is_rate:
            worst = float(np.clip(worst, *limits))
        if any(cell.diverged for cell in cells):
            scores.append(worst)
        is_own_range = bool(scores) and not references
        ends = _own_range(cells, scores, given.sign) if is_own_range else references
        return EnvScale(given.sign, limits, worst, ends, is_own_range)

    def normalized(self, values: ArrayLike) -> Array:
        low, high = self.ends
        scaled = np.subtract(values, low) / (high - low or 1)
        return np.where(np.isnan(scaled), 0, scaled)  # if the range is too wide for a float

    def raw_interval(self, value: Any, normalized: Array) -> Any:
        """Scale the intervals of normalised (value, low, high) rows to lie around a raw `value`.

        They are NaN if the env has no scale, since all its runs logged one and the same number.
        """
        low, high = self.ends
        margins = np.sort((normalized[..., 1:] - normalized[..., :1]) * (high - low or np.nan))
        return np.expand_dims(value, -1) + margins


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
