"""Starting a trainer, watching it, and recording how it ended."""

import time
from contextlib import suppress

from rlgrid import tracking
from rlgrid.metrics import end_resume
from rlgrid.runner import cluster, containers
from rlgrid.runner.allocation import Allocation
from rlgrid.runner.beginning import begin, check_parent, kill_strays
from rlgrid.runner.checkout import Checkout
from rlgrid.runner.launch import AttemptSetup
from rlgrid.runner.node_processes import Ending, NodeProcesses, first_cause
from rlgrid.runner.peers import Peer, Peers, gather
from rlgrid.runner.processes import GuardedTree
from rlgrid.runner.progress import Progress
from rlgrid.runner.stopping import Stop
from rlgrid.runs import endings, trials
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt, Outcome
from rlgrid.runs.run import Run

# A service often breaks just because the others have finished and hung up.
SETTLING_SECONDS = 3
# Once the trainer has ended, or one of its processes has died, the rest have little to save.
SECONDS_FOR_THE_REST = 5
NOTHING_WRITTEN = "the trainer exited 0 at once, and wrote nothing to its work/ folder"


def make_attempt(run: Run, folder: RunFolder, allocation: Allocation, stop: Stop) -> Outcome:
    """The caller holds the run's lock."""
    check_parent(run, folder)
    attempts = folder.read_attempts()
    attempts.append(attempt := begin(run, folder, attempts))
    with tracking.following(run, folder, GuardedTree) as variables:
        progress = Progress(run, folder, attempts)
        setup = set_up(run, folder, attempt, variables)
        processes = NodeProcesses(run, folder, allocation, setup, node=0)
        attempt.provenance |= {
            "command": processes.launches[0].command,
            "gpus": len(allocation.gpus),
        }
        folder.write_attempts(attempts)
        with (
            Checkout(run, folder.root, folder.checkout).laid_out(),
            gather(run, folder, allocation.request, setup, stop) as peers,
            GuardedTree(attempt.token, allocation.locks, containers.engine_of(run)) as tree,
        ):
            processes.start(tree)
            ending = _watch(processes, peers, progress, attempts, stop)
            stop.check_fences()
            if ending.outcome == "exited":
                folder.trained.touch()
            saves = ending.outcome == "held" and run.trainer["resume"] == "continue"
            patient = saves or ending.outcome == "stopped" or progress.stalled()
            grace = run.stop_timeout if patient else min(run.stop_timeout, SECONDS_FOR_THE_REST)
            peers.dismiss(finished=ending.outcome == "exited", grace=grace)
            tree.stop(grace)
        attempt.outcome, attempt.error, attempt.culprit = (
            ending.outcome,
            ending.error,
            ending.culprit,
        )
        progress.sample()
        folder.write_attempts(attempts)
        if ending.outcome in ("exited", "failed"):
            _reconsider(run, folder, attempts, by_itself=not (ending.by_signal or patient))
    end_resume(folder.work, run.trainer["metrics"], attempt.offsets)
    return attempt.outcome


def hold(run: Run, folder: RunFolder) -> bool:
    """Whether a trial has come far enough. What befell it beyond that step does not count yet."""
    attempts = folder.read_attempts() if run.hold else []
    if not trials.curve_to_hold(run, folder, attempts):
        return False
    if attempts[-1].outcome in ("running", "stopped", "failed", "rejected"):
        kill_strays(run, folder, attempts)
        attempts[-1].outcome = "held"
        folder.write_attempts(attempts)
    return True


def _reconsider(run: Run, folder: RunFolder, attempts: list[Attempt], by_itself: bool) -> None:
    """The logs may say more than the exit code."""
    latest = attempts[-1]
    if reason := endings.began_again(run, folder, attempts):
        folder.trained.unlink(missing_ok=True)
        latest.outcome, latest.error = "discarded", reason
        folder.write_attempts(attempts)
    elif latest.outcome == "failed" and by_itself and endings.crashed_on_nan(run, folder, attempts):
        latest.outcome = "diverged"
        folder.write_attempts(attempts)
        folder.trained.touch()


def set_up(
    run: Run, folder: RunFolder, attempt: Attempt, variables: dict[str, str]
) -> AttemptSetup:
    roles, tf = list(run.trainer["roles"]) or ["trainer"], cluster.tf_cluster([run])
    port, *role_ports = cluster.free_ports(1 + len(roles))
    return AttemptSetup(
        run=folder.id,
        attempt=attempt.number,
        token=attempt.token,
        resumed=attempt.resumed,
        variables=variables,
        nodes=tf.workers + 1 if tf else cluster.slurm_nodes(run),
        chief_and_workers=bool(tf),
        address=cluster.own_address(run),
        port=port,
        role_ports=dict(zip(roles, role_ports, strict=True)),
    )


def _did_nothing(progress: Progress) -> bool:
    """As when a wrapper script hides a failure. After a long run, suspect `metrics` instead."""
    logs_elsewhere = progress.run.trainer["metrics"]["format"] == "wandb"
    return not (logs_elsewhere or progress.folder.has_work() or progress.attempt.seconds > 60)


def _watch(
    processes: NodeProcesses, peers: Peers, progress: Progress, attempts: list[Attempt], stop: Stop
) -> Ending:
    parts: list[NodeProcesses | Peer] = [processes, *peers.all]
    failure, failed_at = None, 0.0
    while True:
        if done := all(part.done for part in parts):
            progress.sample()
            stop.settle(progress.attempt.seconds, progress.attempt.step < (progress.run.steps or 0))
        elif not failure and (failure := first_cause(part.failure for part in parts)):
            failed_at = time.monotonic()
            stop.settle(progress.attempt.seconds)
        # This wins: some trainers answer a signal by saving a "final" model and exiting 0.
        if stop.reason:
            return Ending("stopped", f"it was stopped by {stop.reason}")
        if done:
            return Ending("failed", NOTHING_WRITTEN) if _did_nothing(progress) else Ending("exited")
        if failure and time.monotonic() >= failed_at + SETTLING_SECONDS * failure.by_service:
            return failure
        if progress.reached_hold():
            return Ending("held")
        if progress.stalled():
            return Ending(
                "failed", f"no sign of life for {progress.run.stall_timeout:g} s (`stall_timeout`)"
            )
        if progress.sample_is_due():
            stop.check_fences()
            progress.sample()
            with suppress(OSError):  # a disk that is full for a moment need not end the run
                progress.folder.write_attempts(attempts)
            if reason := progress.began_again():
                return Ending("discarded", reason)
        processes.wait(0.05 if progress.run.hold else 0.2)
