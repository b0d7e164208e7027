"""Reading what a trainer logged, as curves or row by row. docs/metrics.md has the rules.

`reading.read_curve` takes a run's logs through these stages:

1. A reader in `formats/` yields the records of each attempt.
2. `metric_table` stores the values of the return and of every extra metric in one table.
3. `joining` finds from the returns how attempts and phases fit together, and `extra_metrics`
   joins the other metrics in the same way.
4. `thinning` makes a curve of each metric, and `divergence` checks how it ends.

`following` reads the logs of a trainer that is still running.
"""

from rlgrid.metrics.curve import Curve, ExtraCurve, ExtraMetrics, not_logged
from rlgrid.metrics.divergence import DIVERGED, has_turned_nan
from rlgrid.metrics.following import Follower, LoggedRow, count_that_ends_in, find_broken_metric
from rlgrid.metrics.formats import FORMATS
from rlgrid.metrics.formats.file_log import earlier_logs
from rlgrid.metrics.log import LATER_KEYS, BeganAgain, MetricsError
from rlgrid.metrics.reading import end_resume, has_logs, prepare_resume, read_curve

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
