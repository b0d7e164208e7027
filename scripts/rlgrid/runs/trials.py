"""A tuning's trials: their curves up to a check, and whose fault a failure was."""

import math
from collections.abc import Iterable
from contextlib import suppress

from rlgrid.metrics import ExtraCurve, MetricsError
from rlgrid.runs import attempt_logs, extra_metrics, faults
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

Points = list[tuple[int, float]]

STRIKES = 3


def points_up_to_check(run: Run, folder: RunFolder, attempts: list[Attempt]) -> Points | None:
    """Return a trial's curve up to its first number at or past its check; None until then.

    A NaN there may be a gap. Only the whole run can tell, so the trial goes on.
    """
    if not (run.hold and run.hold != run.steps and attempts) or attempts[-1].outcome == "discarded":
        return None
    with suppress(MetricsError):
        kept = attempt_logs.kept(attempts)
        # Read only up to the check: long curves are thinned, so later rows would shift the points.
        if not (curve := attempt_logs.curve_of(run, folder, kept, live=True, until=run.hold)).due:
            return None  # the logs have not reached the check yet
        if not (judged_by := run.trial and run.trial.judged_by):
            if points := _up_to(run.hold, curve.points()):
                return points
            # The check fell on a NaN, so look for the next number in the whole curve.
            return _up_to(run.hold, attempt_logs.curve_of(run, folder, kept, live=True).points())
        logged = attempt_logs.curve_of(run, folder, kept, live=True, also=[judged_by]).extra
        if logged and isinstance(reading := logged.metrics[judged_by], ExtraCurve):
            return _up_to(run.hold, zip(reading.steps, reading.values, strict=True))
    return None


def points_to_score(status: Status) -> Points | None:
    """Return the curve of a held or finished trial, or None if it has diverged or has none."""
    run, folder, result = status.run, status.folder, status.result
    points = points_up_to_check(run, folder, folder.read_attempts())
    if not points and result and result.score is not None:
        logged = (run.trial and run.trial.judged_by) or run.trainer["metrics"]["return"]
        series = extra_metrics.series(run, folder, [logged], store=False)[logged]
        points = [] if isinstance(series, str) else series.points
        # A last rollout puts one point past `steps`. A trainer that counts frames puts many.
        counts_frames = sum(step > (run.steps or 0) for step, _ in points) > 1
        if counts_frames and run.hold == run.steps and result.factor % 1 == 0:
            points = [(round(step / result.factor), value) for step, value in points]
        points = _up_to(run.hold or 0, points) or points
    if not points or not math.isfinite(points[-1][1]):
        return None
    return [point for point in points if math.isfinite(point[1])]


def _up_to(hold: int, points: Iterable[tuple[int, float]]) -> Points | None:
    """Return the points that are numbers, up to the first at or past `hold`; None without one."""
    numbers = []
    for step, value in points:
        if not math.isnan(value):
            numbers.append((step, value))
            if step >= hold:
                return numbers
    return None


def machine_failed(status: Status) -> bool:
    """Whether the latest attempt failed on a fault of the disk, the network, a GPU or a node."""
    root, log = status.folder.root, status.log
    # On a full disk, the runner could not record the fault.
    return status.fault == "machine" or bool(log and faults.disk_failed(root / log))


def blame_is_unclear(status: Status) -> bool:
    """Whether a trial's failure may not be its own: it was killed, stalled or met a shortage."""
    return status.attempts[-1].was_killed or status.fault in ("shortage", "stalled")


def is_out_of_tries(attempts: list[Attempt]) -> bool:
    """Whether a trial failed STRIKES times without progress. A kill counts 1/2, a bad machine 0."""
    strikes, furthest = 0.0, 0
    for attempt in attempts:
        if attempt.step > furthest:
            strikes, furthest = 0, attempt.step
        if attempt.was_killed:
            strikes += 0.5
        elif attempt.outcome in ("failed", "exited"):
            strikes += attempt.fault != "machine"
    return strikes >= STRIKES
