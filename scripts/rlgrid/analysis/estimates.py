"""What the statistics take and give."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

STATISTICS = ("iqm", "mean", "median", "optimality_gap")

Array = NDArray[Any]
Scores = Sequence[Array]  # one array per env; they may differ in length


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are NaN if there is none."""

    value: float
    low: float
    high: float

    @property
    def has_interval(self) -> bool:
        return not np.isnan(self.low)
