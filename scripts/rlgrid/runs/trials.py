"""A trial of a tuning: whether it has come far enough, its curve up to there, and when it loses."""

import math
import re
from bisect import bisect_left
from contextlib import suppress

from rlgrid.metrics import MetricsError, Reading
from rlgrid.runs import endings, further
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

Points = list[tuple[int, float]]

STRIKES = 3
SECONDS_TO_NOTICE = 10
KILLED = re.compile(r"killed by signal (9|15)\b|\(exit code 1(37|43)\)$")


def points_to_hold(run: Run, folder: RunFolder, attempts: list[Attempt]) -> Points | None:
    """None until its logs get there. How far beyond they go is chance, and must not count."""
    if not (run.hold and run.hold != run.steps and attempts) or attempts[-1].outcome == "discarded":
        return None
    with suppress(MetricsError):
        kept = endings.kept(attempts)
        if not (curve := endings.curve_of(run, folder, kept, live=True, until=run.hold)).due:
            return None
        if not run.judged_by or not math.isfinite(curve.last_value()):
            return curve.points()
        logged = endings.curve_of(run, folder, kept, live=True, also=[run.judged_by]).further
        if logged and isinstance(reading := logged.metrics[run.judged_by], Reading):
            count = bisect_left(reading.steps, run.hold) + 1
            if count <= len(reading.steps):
                return list(zip(reading.steps[:count], reading.values, strict=False))
    return None


def points_to_score(status: Status) -> Points | None:
    """Of a held or finished trial. None if it has diverged by then, or has no such numbers."""
    run, folder, result = status.run, status.folder, status.result
    # If it could not be held for so long, its log comes only at its end. So will the others'.
    is_whole = result and result.score is not None and result.seconds > SECONDS_TO_NOTICE
    points = None if is_whole else points_to_hold(run, folder, folder.read_attempts())
    if not points and result and result.score is not None:
        logged = run.judged_by or run.trainer["metrics"]["return"]
        series = further.series(run, folder, [logged], store=False)[logged]
        points = None if isinstance(series, str) else series.points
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
