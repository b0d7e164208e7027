"""What a trainer logged, read as one curve or followed row by row. See docs/metrics.md."""

from rlgrid.metrics.curve import LONGEST_GAP, Curve, Further, Reading, not_logged
from rlgrid.metrics.files import earlier_logs
from rlgrid.metrics.following import Follower, Row, latest_step, turned_nan
from rlgrid.metrics.log import LATER_KEYS, BeganAgain, MetricsError
from rlgrid.metrics.reading import end_resume, has_logs, prepare_resume, read_curve

__all__ = [
    "LATER_KEYS",
    "LONGEST_GAP",
    "BeganAgain",
    "Curve",
    "Follower",
    "Further",
    "MetricsError",
    "Reading",
    "Row",
    "earlier_logs",
    "end_resume",
    "has_logs",
    "latest_step",
    "not_logged",
    "prepare_resume",
    "read_curve",
    "turned_nan",
]
