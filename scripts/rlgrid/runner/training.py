"""A training job: make attempts at one run, or at a seed group, until each run has ended."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

from rlgrid import UserError
from rlgrid.files import explain, write_text
from rlgrid.metrics import MetricsError
from rlgrid.runner.attempts.inheriting import inherit_divergence
from rlgrid.runner.attempts.preparing import kill_strays
from rlgrid.runner.attempts.running import ActiveRun, run_attempt
from rlgrid.runner.devices.allocation import Allocation, ResourceRequest, allocate
from rlgrid.runner.stopping import Stop
from rlgrid.runs import scoring, trials
from rlgrid.runs.checkpoints import newest_checkpoint
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.requests import stop_requests
from rlgrid.runs.run import Run
from rlgrid.runs.status import needs_training
from rlgrid.watch.watch import record_leftovers

OnRunEnded = Callable[[RunFolder], None]


def train_runs(
    folders: list[RunFolder],
    request: ResourceRequest,
    stop: Stop,
    on_run_ended: OnRunEnded = lambda _: None,
) -> None:
    """Train and score one run or a seed group, in as few processes as possible.

    The caller holds the runs' locks. It may release each as soon as `on_run_ended` is called with
    its folder; `rlgrid stop` of a single seed waits for that.
    """
    remaining = _conclude_ended_runs(folders, folders, on_run_ended)
    if not remaining:
        return
    with allocate(remaining[0].read_run(), request, stop) as allocation:
        # The loop ends, since a run adds a pass only once: if discarded, stopped or diverged.
        while remaining and not stop.reason:
            may_go_on = _train_once(remaining, allocation, stop)
            remaining = _conclude_ended_runs(remaining, may_go_on, on_run_ended)
    _conclude_ended_runs(remaining, [], on_run_ended)


def _conclude_ended_runs(
    folders: list[RunFolder], may_go_on: list[RunFolder], on_run_ended: OnRunEnded
) -> list[RunFolder]:
    """Return those of `may_go_on` that still need training. Score or hold the other `folders`."""
    remaining = []
    for folder in folders:
        with _isolate_run_errors(folder):
            if folder in may_go_on and _needs_attempt(folder):
                remaining.append(folder)
                continue
            _score_or_hold(folder)
        on_run_ended(folder)
    return remaining


def _train_once(folders: list[RunFolder], allocation: Allocation, stop: Stop) -> list[RunFolder]:
    """Make one attempt at the first run, and at all others that start from the same point.

    Return the runs that were left out of it, or that get another attempt at once.
    """
    prepared = []
    for folder in folders:
        with _isolate_run_errors(folder):
            prepared.append(ActiveRun.prepare(folder.read_run(), folder))
    starts = [_starting_point(active) for active in prepared]
    group = [active for active, start in zip(prepared, starts, strict=True) if start == starts[0]]
    if group:
        run_attempt(group, allocation, stop)
    return [active.folder for active in prepared if active not in group or active.starts_again]


def _starting_point(active: ActiveRun) -> Hashable:
    """Return a key that is equal for runs that can share a process, whose seeds train in step."""
    run, folder, attempt = active.run, active.folder, active.attempt
    if not attempt.resumed:
        return folder.seed_group
    checkpoint = newest_checkpoint(run, folder.work) if run.trainer.get("checkpoint") else None
    return folder.seed_group, attempt.found_state, checkpoint and checkpoint.name


def _needs_attempt(folder: RunFolder) -> bool:
    """Return whether the trainer must start.

    As a side effect, it records a trial at its check as held, and ends a diverged run's extension.
    """
    run = folder.read_run()
    if scoring.stored_result(run, folder) or _hold_if_at_check(run, folder):
        return False
    if folder.id in stop_requests(folder.root) or not needs_training(run, folder):
        return False
    return not inherit_divergence(run, folder)


def _score_or_hold(folder: RunFolder) -> None:
    """Score a run whose trainer has finished, and mark a trial that has reached its check."""
    run = folder.read_run()  # a new call may have corrected `metrics`
    is_scored = False
    if folder.trained.exists() or folder.was_scored():
        record_leftovers(run, folder)
        # These errors need no record: whoever looks at the run scores it again, and meets them.
        with suppress(MetricsError, scoring.FellShort):
            scoring.store(run, folder)
            is_scored = True
    if run.hold and (is_scored or _hold_if_at_check(run, folder)):
        folder.held(run.hold).touch()


def _hold_if_at_check(run: Run, folder: RunFolder) -> bool:
    """Return whether the run is a trial whose logs reach its check, and if so record it as held."""
    attempts = folder.read_attempts() if run.hold else []
    if not trials.points_up_to_check(run, folder, attempts):
        return False
    if attempts[-1].outcome in ("running", "stopped", "failed", "rejected"):
        kill_strays(run, folder, attempts)
        record_leftovers(run, folder)
        attempts[-1].outcome = "held"  # even if it failed: what is beyond the check counts later
        folder.write_attempts(attempts)
    return True


@contextmanager
def _isolate_run_errors(folder: RunFolder) -> Iterator[None]:
    """Log an error to this run's folder and swallow it, so that the other runs go on."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"{folder.id}: {explain(error)}", file=sys.stderr)
        with suppress(OSError):
            write_text(folder.runner_log, f"{explain(error)}\n", durable=False)
