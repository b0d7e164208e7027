"""The types that the statistics take and return."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# One array per env. A seed has the same place in each, and NaN where the env lacks it.
Scores = Sequence[Array] | Array


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are NaN if there is none."""

    value: float
    low: float
    high: float

    @property
    def has_interval(self) -> bool:
        return not np.isnan(self.low)

    def within(self, least: float, most: float) -> "Estimate":
        """Cut the interval at these limits, but never so far that it excludes the value."""
        low = np.maximum(self.low, np.minimum(self.value, least))
        return Estimate(self.value, low, np.minimum(self.high, np.maximum(self.value, most)))


def median_of_sorted(ordered: Array) -> Any:
    count = ordered.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2
