"""What a trainer logged, read as one curve or followed row by row. See docs/metrics.md."""

from rlgrid.metrics.curve import Curve
from rlgrid.metrics.files import earlier_logs
from rlgrid.metrics.following import Follower, Row, latest_step, turned_nan
from rlgrid.metrics.log import LATER_KEYS, BeganAgain, MetricsError
from rlgrid.metrics.reading import LONGEST_GAP, end_resume, has_logs, prepare_resume, read_curve

__all__ = [
    "LATER_KEYS",
    "LONGEST_GAP",
    "BeganAgain",
    "Curve",
    "Follower",
    "MetricsError",
    "Row",
    "earlier_logs",
    "end_resume",
    "has_logs",
    "latest_step",
    "prepare_resume",
    "read_curve",
    "turned_nan",
]
