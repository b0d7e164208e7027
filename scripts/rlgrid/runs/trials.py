"""A trial of a tuning: whether it has come far enough, its curve up to there, and when it loses."""

import math
import re
from contextlib import suppress

from rlgrid.metrics import Curve, MetricsError, Reading
from rlgrid.runs import endings, further
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

Points = list[tuple[int, float]]

STRIKES = 3
KILLED = re.compile(r"killed by signal (9|15)\b|\(exit code 1(37|43)\)$")


def curve_to_hold(
    run: Run, folder: RunFolder, attempts: list[Attempt], also: list[str] | None = None
) -> Curve | None:
    """None until its logs get there. How far beyond they go is chance, and must not count."""
    if run.hold and run.hold != run.steps and attempts and attempts[-1].outcome != "discarded":
        with suppress(MetricsError):
            kept = endings.kept(attempts)
            curve = endings.curve_of(run, folder, kept, live=True, also=also, until=run.hold)
            return curve if curve.due else None
    return None


def points_to_hold(status: Status, logged: str) -> Points | None:
    """Of a held or finished trial. None if it has diverged by then, or has no such numbers."""
    run, folder = status.run, status.folder
    also = None if logged == run.trainer["metrics"]["return"] else [logged]
    points: Points = []
    if curve := curve_to_hold(run, folder, folder.read_attempts(), also):
        reading = curve.further.metrics[logged] if curve.further else None
        if not also:
            points = curve.points()
        elif isinstance(reading, Reading) and math.isfinite(curve.last_value()):
            points = list(zip(reading.steps, reading.values, strict=True))
    elif status.result and status.result.score is not None:
        series = further.series(run, folder, [logged], store=False)[logged]
        points = [] if isinstance(series, str) else series.points
    if not points or not math.isfinite(points[-1][1]):
        return None
    return [point for point in points if math.isfinite(point[1])]


def has_lost(attempts: list[Attempt]) -> bool:
    """After three failures that got no further. A kill counts half, as it may come from outside."""
    strikes, furthest = 0.0, 0
    for attempt in attempts:
        if attempt.step > furthest:
            strikes, furthest = 0, attempt.step
        if attempt.outcome == "running" or KILLED.search(attempt.error or ""):
            strikes += 0.5
        elif attempt.outcome in ("failed", "exited"):
            strikes += 1
    return strikes >= STRIKES
