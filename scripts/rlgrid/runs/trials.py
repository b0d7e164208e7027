"""A trial of a tuning: whether it has come far enough, its curve up to there, and who failed it."""

import math
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress

from rlgrid.files import last_lines
from rlgrid.metrics import MetricsError, Reading
from rlgrid.runs import endings, further
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status

Points = list[tuple[int, float]]

STRIKES = 3
LEAST_ROOM = 2**20  # bytes, below which a disk counts as full
BAD_DISK = re.compile(
    "No space left|quota exceeded|disk is full|Input/output error|Stale file handle"
    "|Read-only file system|PytorchStreamWriter failed|Transport endpoint is not connected"
    r"|unexpected pos \d",
    re.IGNORECASE,
)
BAD_MACHINE = re.compile(
    r"node \d+ of the run was lost|(lost|boot) its node|Network is unreachable|No route to host"
    "|name resolution|ECC error|busy or unavailable|No CUDA GPUs|no CUDA-capable"
    "|(CUDA|NVIDIA) driver|CUDA unknown error|CUDA_ERROR_NO_DEVICE"
)
KILLED = re.compile(r"killed by signal (7|9|15)\b|\(exit code 1(35|37|43)\)$")
# A trial's params may ask for too much or crash a worker, or a neighbour may be at fault.
UNCLEAR = re.compile(
    "out of memory|MemoryError|allocate memory|bad_alloc|RESOURCE_EXHAUSTED|ALLOC_FAILED"
    "|NCCL error|Too many open files|start new thread|temporarily unavailable"
    r"|no sign of life|Connection\w*Error|Connection (refused|reset|timed out)",
    re.IGNORECASE,
)


def points_to_hold(run: Run, folder: RunFolder, attempts: list[Attempt]) -> Points | None:
    """Its curve up to the first number at or past its hold; None until its logs have one.

    A NaN there may be a gap. Only the whole run can tell, so the trial goes on.
    """
    if not (run.hold and run.hold != run.steps and attempts) or attempts[-1].outcome == "discarded":
        return None
    with suppress(MetricsError):
        kept = endings.kept(attempts)
        # Cut, since a long curve is thinned, and how far the logs go beyond the hold is chance.
        if not (curve := endings.curve_of(run, folder, kept, live=True, until=run.hold)).due:
            return None
        if not run.judged_by:
            points = _up_to(run.hold, curve.points())
            return points or _up_to(run.hold, endings.curve_of(run, folder, kept, True).points())
        logged = endings.curve_of(run, folder, kept, live=True, also=[run.judged_by]).further
        if logged and isinstance(reading := logged.metrics[run.judged_by], Reading):
            return _up_to(run.hold, zip(reading.steps, reading.values, strict=True))
    return None


def points_to_score(status: Status) -> Points | None:
    """Of a held or finished trial. None if it has diverged by then, or has no such numbers."""
    run, folder, result = status.run, status.folder, status.result
    points = points_to_hold(run, folder, folder.read_attempts())
    if not points and result and result.score is not None:
        logged = run.judged_by or run.trainer["metrics"]["return"]
        series = further.series(run, folder, [logged], store=False)[logged]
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
    numbers = []
    for step, value in points:
        if not math.isnan(value):
            numbers.append((step, value))
            if step >= hold:
                return numbers
    return None


def machine_failed(status: Status) -> bool:
    """Whether the latest attempt failed on a fault of the disk, the network, a GPU or a node."""
    with suppress(OSError):
        if shutil.disk_usage(status.folder.path).free < LEAST_ROOM:
            return True
    # The last error often only follows from the disk's.
    output = last_lines(status.folder.root / status.log, 30) if status.log else []
    error = status.error or ""
    return bool(BAD_MACHINE.search(error) or any(map(BAD_DISK.search, [error, *output])))


def blame_is_unclear(status: Status) -> bool:
    """Whether the latest attempt was killed, stalled or ran short, which may be anyone's fault."""
    return _was_killed(status.attempts[-1]) or bool(UNCLEAR.search(status.error or ""))


def is_out_of_tries(attempts: list[Attempt]) -> bool:
    """After three failures that got no further. A kill counts half, a machine's fault nothing."""
    strikes, furthest = 0.0, 0
    for attempt in attempts:
        if attempt.step > furthest:
            strikes, furthest = 0, attempt.step
        if _was_killed(attempt):
            strikes += 0.5
        elif attempt.outcome in ("failed", "exited"):
            strikes += not any(bad.search(attempt.error or "") for bad in (BAD_DISK, BAD_MACHINE))
    return strikes >= STRIKES


def _was_killed(attempt: Attempt) -> bool:
    return attempt.outcome == "running" or bool(KILLED.search(attempt.error or ""))
