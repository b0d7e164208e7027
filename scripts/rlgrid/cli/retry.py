"""`rlgrid retry`: give failed or stopped runs back to the live driver."""

import shlex
import time
from argparse import Namespace
from pathlib import Path

from rlgrid import UserError
from rlgrid.cli.common import statuses_of, stored_study
from rlgrid.cli.selection import select_all
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE, Status
from rlgrid.study import DEFAULT_FILE
from rlgrid.terminal import console, describe, names


def main(options: Namespace) -> None:
    root, study = Path.cwd(), stored_study(options)
    chosen = select_all(options.runs, study.all_runs, root)
    statuses = statuses_of(study.with_parents(chosen))  # a failed parent blocks its children
    stopped = stop_requests(root).all()
    to_retry = {s.run.id: s.run for s in statuses if _can_retry(s, s.run.id in stopped)}
    if not to_retry:
        raise UserError(_why_no_retry(statuses[-1], len(chosen)))
    drivers = Inbox.of_live_drivers(root)
    for inbox in drivers:
        if taken := [to_retry.pop(id) for id in _hand_over(inbox.in_call(to_retry), inbox)]:
            console.print(f"The driver has taken back {names(taken)}.")
    if to_retry:
        command = ["snakemake"]
        if options.configfile != DEFAULT_FILE:
            command += ["--configfile", str(options.configfile)]
        if options.config:
            command += ["--config", *options.config]
        when = "Once the present call has ended, type" if drivers else "Type"
        raise UserError(
            f"No live driver can retry {names(list(to_retry.values()))}. "
            f"{when} `{shlex.join(command)}` with your profile, or "
            "`snakemake --rerun-incomplete` to repeat the last call."
        )


def _can_retry(status: Status, was_stopped: bool) -> bool:
    if status.state in LIVE or status.is_done or _is_past_trial(status.run):
        return False
    return status.trainable and (was_stopped or status.state != "pending")


def _is_past_trial(run: Run) -> bool:
    """Whether it is a trial that has been scored, and waits for no further check."""
    return run.trial is not None and not run.hold


def _why_no_retry(status: Status, count: int) -> str:
    """Say why none of the `count` chosen runs, of which this is one, can be retried."""
    if not status.trainable:
        return describe(status)
    if count > 1:
        return f"None of those {count:,} runs has failed or stopped."
    if _is_past_trial(status.run):
        return f"{status.run} has been scored. To give it another chance, `rlgrid reset` it."
    again = " To train it again, `rlgrid reset` it." if status.result else ""
    return f"{status.run} is {status.state}, not failed or stopped.{again}"


def _hand_over(runs: set[str], inbox: Inbox) -> list[str]:
    """Ask a driver to retry the runs, wait for its answer, and return those that it took."""
    for run in runs:
        inbox.taken.discard(run)
        inbox.retries.add(run)
    while runs & inbox.retries.all() and inbox.lock.holder():
        time.sleep(0.2)
    return sorted(runs & inbox.taken.all())
