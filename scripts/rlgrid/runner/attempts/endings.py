"""Deciding when an attempt is over, and what its outcome is for each of its runs."""

import math
import time
from contextlib import suppress

from rlgrid.runner.attempts.monitor import RunMonitor, SharedLog
from rlgrid.runner.nodes.peers import Peer
from rlgrid.runner.processes.on_node import Ending, NodeProcesses, first_cause
from rlgrid.runner.stopping import Stop
from rlgrid.runs import attempt_logs
from rlgrid.runs.requests import stop_requests
from rlgrid.runs.status import why_no_logs

# A service often fails just because the others have finished and hung up. So its failure counts
# only if they have not all exited within this time.
SERVICE_FAILURE_DELAY_SECONDS = 3
NOTHING_WRITTEN = "the trainer exited 0 at once, and wrote nothing to its work/ folder"
STOPPED_BY_REQUEST = Ending("stopped", "it was stopped by `rlgrid stop`")
ENDED_BY_OTHER_SEED = Ending("stopped", "its process ended because of another seed", fault="mate")


def wait_for_endings(
    processes: NodeProcesses,
    peers: list[Peer],
    monitors: list[RunMonitor],
    log: SharedLog,
    stop: Stop,
) -> list[Ending]:
    """Follow the attempt until it has ended or must be stopped. Return each monitor's ending."""
    nodes: list[NodeProcesses | Peer] = [processes, *peers]
    first, run, count = monitors[0], monitors[0].run, len(monitors)
    failure: Ending | None = None
    failure_counts_at = next_request_check = 0.0
    while True:
        done = all(node.done for node in nodes)
        if done:
            for monitor in monitors:
                monitor.sample()
            lowest_step = min(monitor.attempt.step for monitor in monitors)
            stop.wait_for_late_signal(first.seconds, lowest_step < (run.steps or 0))
        elif not failure:
            failure = first_cause(node.failure for node in nodes)
            if failure:
                delay = SERVICE_FAILURE_DELAY_SECONDS if failure.by_service else 0
                failure_counts_at = time.monotonic() + delay
                stop.wait_for_late_signal(first.seconds)

        # A stop comes first: some trainers answer a signal by saving a "final" model and exiting 0.
        if stop.reason:
            return [Ending("stopped", f"it was stopped by {stop.reason}")] * count
        if done:
            nothing = Ending("failed", f"{NOTHING_WRITTEN}. {why_no_logs(run)}")
            return [nothing if _did_nothing(m) else Ending("exited") for m in monitors]
        if failure and time.monotonic() >= failure_counts_at:
            return [failure] * count
        if all(monitor.reached_hold() for monitor in monitors):
            return [Ending("held")] * count
        if all_stalled(monitors):
            silence = f"no sign of life for {run.stall_timeout:g} s (`stall_timeout`)"
            return [Ending("failed", silence, fault="stalled")] * count

        # What ends a single seed ends the process, and so the attempt of the others too.
        single: dict[RunMonitor, Ending] = {}
        if "seeds_per_process" in run.trainer and time.monotonic() >= next_request_check:
            next_request_check = time.monotonic() + 1
            requested = stop_requests(first.folder.root).all()
            single = {m: STOPPED_BY_REQUEST for m in monitors if m.folder.id in requested}
            log.catch_up()
        if first.sample_is_due():
            stop.raise_if_taken_over()
            for monitor in monitors:
                monitor.sample()
                with suppress(OSError):  # a disk that is full for a moment need not end the run
                    monitor.folder.write_attempts(monitor.attempts)
                if reason := monitor.began_again():
                    single[monitor] = Ending("discarded", reason)
        if single:
            return [single.get(monitor, ENDED_BY_OTHER_SEED) for monitor in monitors]
        # A trial is polled faster at first, so that it trains little beyond its check (`hold`).
        processes.wait(min(0.2, 0.01 + first.seconds / 100) if run.hold else 0.2)


def all_stalled(monitors: list[RunMonitor]) -> bool:
    stalled = [monitor.stalled() for monitor in monitors]  # a list, since each must update itself
    return all(stalled)


def record(monitor: RunMonitor, ending: Ending) -> None:
    attempt = monitor.attempt
    attempt.outcome, attempt.error = ending.outcome, ending.error
    attempt.culprit, attempt.fault = ending.culprit, ending.fault
    if ending.outcome == "exited":  # its curve takes their place
        attempt.returns = []
    monitor.folder.write_attempts(monitor.attempts)


def correct_from_logs(monitors: list[RunMonitor], ended_by_itself: bool) -> None:
    """Change recorded outcomes where the logs say more than the exit code did.

    A resumed attempt that counted from the start is discarded. A crash on NaN is a divergence if
    the trainer `ended_by_itself`, without a signal. The process's other seeds are not to blame.
    """
    for monitor in monitors:
        run, folder, attempt = monitor.run, monitor.folder, monitor.attempt
        if attempt.outcome not in ("exited", "failed"):
            continue
        crashed = attempt.outcome == "failed" and ended_by_itself
        if reason := attempt_logs.began_again(run, folder, monitor.attempts):
            folder.trained.unlink(missing_ok=True)
            record(monitor, Ending("discarded", reason, attempt.culprit))
        elif crashed and _diverged(monitor, is_alone=len(monitors) == 1):
            record(monitor, Ending("diverged", attempt.error, attempt.culprit))
            folder.trained.touch()
    if any(monitor.attempt.outcome == "diverged" for monitor in monitors):
        for monitor in monitors:
            if monitor.attempt.outcome == "failed":
                record(monitor, ENDED_BY_OTHER_SEED)


def _diverged(monitor: RunMonitor, is_alone: bool) -> bool:
    """Return whether this run's NaN crashed the trainer. `is_alone` is False in a seed group.

    A seed group's output does not say which seed it blames, so the run's own metrics must show it.
    """
    run, folder = monitor.run, monitor.folder
    if not attempt_logs.crashed_on_nan(run, folder, monitor.attempts):
        return False
    kept = attempt_logs.kept(monitor.attempts)
    if is_alone or attempt_logs.broken_metric(run, folder, kept):
        return True
    return not math.isfinite(attempt_logs.curve_of(run, folder, kept, live=True).last_value())


def _did_nothing(monitor: RunMonitor) -> bool:
    """Return whether the trainer exited soon and wrote no file, as when a wrapper hides a failure.

    After a long run, a wrong `metrics` is the likelier cause, and scoring reports that.
    """
    logs_elsewhere = monitor.run.trainer["metrics"]["format"] in ("wandb", "text")
    if logs_elsewhere or monitor.folder.has_work() or monitor.seconds > 60:
        return False
    from rlgrid.metrics.advice import prints_returns  # few runners need its libraries

    return not prints_returns(monitor.folder.work)
