"""`rlgrid retry`: giving failed or stopped runs back to the live driver."""

import shlex
import time
from pathlib import Path

from rlgrid import UserError
from rlgrid.backends.queues import survey
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE, Status
from rlgrid.study import DEFAULT_FILE
from rlgrid.terminal import console, describe, names, warn_unreachable


def retry(chosen: list[Run], runs: list[Run], root: Path, file: Path, config: list[str]) -> None:
    """`runs` are all that the study file and its --config give."""
    statuses = survey(_with_ancestors(chosen, runs), root, warn_unreachable)
    stopped = stop_requests(root).all()
    left = {s.run.id: s.run for s in statuses if _can_go_back(s, s.run.id in stopped)}
    if not left:
        raise UserError(_why_not(statuses[0], len(chosen)))
    drivers = Inbox.of_live_drivers(root)
    for inbox in drivers:
        if taken := [left.pop(run) for run in _hand_over(inbox.in_call(left), inbox)]:
            console.print(f"The driver has taken back {names(taken)}.")
    if left:
        call = ["snakemake", *["--configfile", str(file)] * (file != DEFAULT_FILE)]
        call += ["--config", *config] * bool(config)
        when = "Once the present call has ended, type" if drivers else "Type"
        raise UserError(
            f"No driver takes back {names(list(left.values()))}. {when} `{shlex.join(call)}` "
            "with your profile, or `snakemake --rerun-incomplete` to repeat the last call."
        )


def _with_ancestors(chosen: list[Run], runs: list[Run]) -> list[Run]:
    """A child cannot go on while its parent stays failed."""
    by_id, family = {run.id: run for run in runs}, list(chosen)
    for run in family:
        if parent := by_id.pop(run.parent_id or "", None):
            family.append(parent)
    return family


def _can_go_back(status: Status, was_stopped: bool) -> bool:
    is_past_trial = status.run.trial is not None and not status.run.hold
    if status.state in LIVE or status.is_done or is_past_trial or not status.trainable:
        return False
    return was_stopped or status.state != "pending"


def _why_not(first: Status, count: int) -> str:
    if not first.trainable:
        return describe(first)
    if count > 1:
        return f"None of those {count:,} runs has failed or stopped."
    if first.run.trial and not first.run.hold:
        return f"{first.run} has been scored. To give it another chance, `rlgrid reset` it."
    again = " To train it again, `rlgrid reset` it." if first.result else ""
    return f"{first.run} is {first.state}, not failed or stopped.{again}"


def _hand_over(runs: set[str], inbox: Inbox) -> list[str]:
    """Returns those that the driver took."""
    for run in runs:
        inbox.taken.discard(run)
        inbox.retries.add(run)
    while runs & inbox.retries.all() and inbox.lock.holder():
        time.sleep(0.2)
    return sorted(runs & inbox.taken.all())
