"""Reading what a trainer logged, as curves or row by row. docs/metrics.md has the rules.

A reader in `formats/` yields records, and `metric_table` stores their values. `joining` finds from
the returns how attempts and phases fit together, and `extra_metrics` joins the others alike.
"""

from rlgrid.metrics.curve import Curve, ExtraCurve, ExtraMetrics, not_logged
from rlgrid.metrics.divergence import DIVERGED, has_turned_nan
from rlgrid.metrics.following import Follower, LoggedRow, count_that_ends_in, find_broken_metric
from rlgrid.metrics.formats import FORMATS
from rlgrid.metrics.log import LATER_KEYS, earlier_logs
from rlgrid.metrics.reading import end_resume, has_logs, prepare_resume, read_curve
from rlgrid.metrics.records import BeganAgain, MetricsError, NoReturn

__all__ = [
    "DIVERGED",
    "FORMATS",
    "LATER_KEYS",
    "BeganAgain",
    "Curve",
    "ExtraCurve",
    "ExtraMetrics",
    "Follower",
    "LoggedRow",
    "MetricsError",
    "NoReturn",
    "count_that_ends_in",
    "earlier_logs",
    "end_resume",
    "find_broken_metric",
    "has_logs",
    "has_turned_nan",
    "not_logged",
    "prepare_resume",
    "read_curve",
]
