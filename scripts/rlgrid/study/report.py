"""The study file's `report`."""

from typing import Literal

from rlgrid.study.section import Section


class Report(Section):
    intervals: Literal["calibrated", "percentile"] = "calibrated"
    """percentile: rliable's, for matching papers. They are too narrow with few seeds."""
