"""Reading the logs of a run's attempts: its curve, and what they say beyond the exit code."""

import math
import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import islice

from rlgrid.files import last_lines
from rlgrid.metrics import BeganAgain, Curve, Follower, MetricsError, find_broken_metric, read_curve
from rlgrid.runs import extensions
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run

BLAMES_NAN = re.compile(r"\b(nan|inf|finite|diverg\w+)\b", re.IGNORECASE)
NAMES_AN_ERROR = re.compile(r"(Error|Exception)\b")
TORCH_FOUND_NAN = re.compile(r"found invalid values:\s+tensor\([^)]*\bnan\b")


def kept(attempts: list[Attempt]) -> list[Attempt]:
    """Return the attempts that wrote the present work/: all since the last clean start."""
    fresh = [index for index, attempt in enumerate(attempts) if not attempt.resumed]
    return attempts[max(fresh, default=0) :]


def curve_of(
    run: Run,
    folder: RunFolder,
    attempts: list[Attempt],
    live: bool = False,
    also: Collection[str] | None = None,
    until: int | None = None,
) -> Curve:
    """Read the curve that the kept `attempts` have logged.

    `live` says that the trainer may still be writing, `also` names extra metrics to read, and
    `until` is a step at which to stop reading.
    """
    offsets = [attempt.offsets for attempt in attempts]
    states = [attempt.found_state for attempt in attempts]
    live = live or (bool(attempts) and attempts[-1].outcome == "diverged")
    settings, budget = run.metrics, run.whole_steps
    read = partial(read_curve, folder.work, settings, offsets, states, budget, live, also, until)
    curve = _counted_from_1(run, folder, read) if "steps_per_iteration" in run.trainer else read(0)
    if start := _inherited_steps(run, folder, curve):
        curve = read(start)
        curve.notes.append(
            f"The trainer counted on from its parent's {start:,} steps, taken off here."
        )
    return curve


def _counted_from_1(run: Run, folder: RunFolder, read: Callable[[int], Curve]) -> Curve:
    """Read the curve so that what is logged after the first iteration lies at its end.

    A trainer that numbers them from 0 would otherwise seem an iteration ahead, which flatters the
    variants with the most envs. The end of a finished run's log shows how it numbers them.
    """
    size, metrics = round(run.steps_per_iteration), run.metrics
    first_rows = islice(Follower(folder.work, metrics).new_rows(), 1)
    has_row_0 = any(row.step == 0 for row in first_rows)
    # Unlike an evaluation, a row of training cannot come before the first iteration.
    if has_row_0 and metrics["kind"] == "train" and metrics["scale"] == size:
        shifted = read(-size)
        if shifted.due or shifted.last_step <= run.whole_steps:
            return shifted
    curve = read(0)
    last = run.whole_steps - size
    logs_each = [step for step, _ in curve.rows[-2:]] == [last - size, last]
    ends_one_short = curve.last_step == last and not curve.due
    return read(-size) if ends_one_short and (logs_each or has_row_0) else curve


def _inherited_steps(run: Run, folder: RunFolder, curve: Curve) -> int:
    """Return the parent's steps if the curve overshoots by about that many, or else 0."""
    if not (run.steps and run.parent and "run" in run.parent) or curve.last_step <= run.steps:
        return 0
    parent = RunFolder(folder.root, run.parent["run"]).read_result()
    start = parent.steps if parent and parent.steps <= curve.rows[0][0] else 0
    # The first row may lie past a short parent's steps by chance, so the end must fit too.
    fits_better = abs(curve.last_step - start - run.steps) < (curve.last_step - run.steps) / 4
    return start if fits_better else 0


def began_again(run: Run, folder: RunFolder, attempts: list[Attempt]) -> str | None:
    """Return why work/ cannot be trusted, if a resumed attempt counted its steps from 0."""
    checked = run.trainer["metrics"].get("resumed_count", "check") == "check"
    if checked and len(attempts := kept(attempts)) > 1:
        try:
            curve_of(run, folder, attempts, live=True)  # read only to see if it raises BeganAgain
            if run.shorter and extensions.started_over(run, folder, attempts[-1]):
                return extensions.STARTED_OVER
        except BeganAgain as error:
            return str(error)
        except Exception:  # scoring reports it; until then, nothing may stop the run
            return None
    return None


def broken_metric(run: Run, folder: RunFolder, attempts: list[Attempt]) -> str | None:
    """Return the name of a logged metric that has turned NaN for good, if any."""
    metrics = run.metrics
    if metrics["gaps"] == "ignore":  # the study has turned the checks for NaN off
        return None
    return find_broken_metric(folder.work, metrics, [attempt.offsets for attempt in attempts])


def crashed_on_nan(run: Run, folder: RunFolder, attempts: list[Attempt]) -> bool:
    """Whether a trainer that failed had diverged, which no retry would mend."""
    if run.trainer["metrics"]["gaps"] == "ignore":  # the study has turned the checks for NaN off
        return False
    latest, attempts = attempts[-1], kept(attempts)
    output = "\n".join(last_lines(folder.log(latest.number, latest.culprit), 100))
    try:
        curve = curve_of(run, folder, attempts, live=True)
        if broken_metric(run, folder, attempts):
            return True
    except (MetricsError, OSError):
        return False
    if math.isfinite(curve.last_value()):
        return curve.last_step > 0 and bool(TORCH_FOUND_NAN.search(output))
    # The last return is not finite, which means divergence, with one exception: some trainers log
    # NaN until their first episode ends, and may meet an unrelated error meanwhile.
    only_nan = len(curve.rows) == 1 and math.isnan(curve.last_value())
    error = latest.error or ""
    blamed = BLAMES_NAN.search(error) or TORCH_FOUND_NAN.search(output)
    return not (only_nan and (latest.fault or NAMES_AN_ERROR.search(error)) and not blamed)
