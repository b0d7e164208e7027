"""What a trainer logged, read as one curve or followed row by row. See docs/metrics.md."""

from rlgrid.metrics.curve import Curve, ExtraMetrics, Reading, not_logged
from rlgrid.metrics.files import earlier_logs
from rlgrid.metrics.following import Follower, Row, count_that_ends_in, turned_nan
from rlgrid.metrics.judging import DIVERGED, has_turned_nan
from rlgrid.metrics.log import LATER_KEYS, BeganAgain, MetricsError
from rlgrid.metrics.reading import end_resume, has_logs, prepare_resume, read_curve

__all__ = [
    "DIVERGED",
    "LATER_KEYS",
    "BeganAgain",
    "Curve",
    "ExtraMetrics",
    "Follower",
    "MetricsError",
    "Reading",
    "Row",
    "count_that_ends_in",
    "earlier_logs",
    "end_resume",
    "has_logs",
    "has_turned_nan",
    "not_logged",
    "prepare_resume",
    "read_curve",
    "turned_nan",
]
