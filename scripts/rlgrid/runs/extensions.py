"""Runs that extend a shorter one. Its attempts come first in their attempts.json."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from rlgrid.metrics.log import Log, open_log
from rlgrid.metrics.records import Record
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run

MADE_FOR = "shorter_run"  # in the provenance of an inherited attempt
LAID_OUT = "laid out for the shorter budget"
STARTED_OVER = (
    "the trainer did not go on from its checkpoint, but began at step 0. If it only logs its "
    "history again, set `metrics.resumed_count: as_logged`."
)


def is_inherited(attempt: Attempt) -> bool:
    """Whether the attempt was made for the shorter run."""
    return MADE_FOR in attempt.provenance


def inherited(attempt: Attempt, run: Run, number: int) -> Attempt:
    """Return an attempt of the run's shorter run, as attempt `number` of the run itself."""
    assert run.shorter
    made_for = {MADE_FOR: {"run": run.shorter["run"], "steps": run.shorter["steps"]}}
    return replace(attempt, number=number, provenance=made_for | attempt.provenance)


def restarts(attempts: list[Attempt]) -> int:
    """Count an extension's attempts after a failure or stop: all but the first of each budget."""
    budgets = {attempt.provenance.get(MADE_FOR, {}).get("steps") for attempt in attempts}
    return max(0, len({attempt.token for attempt in attempts}) - len(budgets))


def why_not_extendable(run: Run) -> str:
    assert run.shorter
    straight = f"To train all {run.steps:,} steps, drop `extend_from`."
    again = "Or have the trainer keep its last one, and then"
    if run.is_built_in:
        again = "To train the shorter run again, so that it keeps one"
    again += f": rlgrid reset {run.parent_id}"
    return f"its run of {run.shorter['steps']:,} steps kept no checkpoint. {straight} {again}"


def started_over(run: Run, folder: RunFolder, attempt: Attempt) -> bool:
    """Whether an extension's attempt began at step 0, and not at its checkpoint.

    With the same seed it repeats the old returns, so the curve would not show that.
    """
    assert run.shorter
    steps, metrics = run.shorter["steps"], run.metrics
    if is_inherited(attempt) or metrics.get("phases") == "add":  # "add": its count may restart
        return False
    # It was seen at three or more steps within the first tenth of the shorter run.
    if len({step for _, step in attempt.pace if 0 < 10 * step < steps}) > 2:
        return True
    log = open_log(folder.work, metrics, [attempt.offsets])
    log.live = True
    earliest, *later = (_first_step(log, records) for records in log.attempts())
    # Or its first return is no later than the run's first, in a log that was not written anew.
    return bool(later) and not log.rewritten and 0 < later[-1] <= min(earliest, steps - 1)


def _first_step(log: Log, records: Iterable[Record]) -> int:
    for source, values in records:
        if (step := log.step(source, values)) and log.number(source, values, "return") is not None:
            return step
    return 0


def notes(run: Run, kept: list[Attempt], last_step: int, said: dict[str, Any]) -> Iterator[str]:
    """Yield what a reader of an extension's score must know. `said` is work/rlgrid.json."""
    if not run.shorter:
        return
    budgets = {a.provenance[MADE_FOR]["steps"] for a in kept if is_inherited(a)}
    steps = " and from ".join(f"{n:,}" for n in sorted(budgets | {run.shorter["steps"]}))
    if kept and is_inherited(kept[-1]):
        yield "It was not extended, since the shorter run had diverged."
    elif last_step <= run.shorter["steps"]:
        yield f"It was to be extended from step {steps}, but logged nothing beyond."
    elif not isinstance(schedules := said.get("schedules"), list):
        yield f"It was extended from step {steps}. Any schedule was {LAID_OUT}."
    elif schedules:
        yield (
            f"It was extended from step {steps}, and differs from a straight run: until then, the "
            f"schedule of {' and '.join(map(str, schedules))} was {LAID_OUT}."
        )
