"""What the statistics take and give."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

STATISTICS = ("iqm", "mean", "median", "optimality_gap")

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
        """With its interval cut at these limits. Diverged runs can take the value past them."""
        low: Any = np.where(self.value < least, self.low, np.maximum(self.low, least))
        high: Any = np.where(self.value > most, self.high, np.minimum(self.high, most))
        return Estimate(self.value, low[()], high[()])
