"""Starting a trainer, watching it, and recording how it ended.

A command with {seeds} makes an attempt at several runs at once. Any other run is alone in its own.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rlgrid import tracking
from rlgrid.metrics import end_resume
from rlgrid.runner import cluster, containers
from rlgrid.runner.allocation import Allocation
from rlgrid.runner.beginning import begin, kill_strays, take_up_parent
from rlgrid.runner.launch import AttemptSetup
from rlgrid.runner.node_processes import Ending, NodeProcesses, first_cause
from rlgrid.runner.peers import Peer, Peers, gather
from rlgrid.runner.processes import GuardedTree
from rlgrid.runner.progress import Progress
from rlgrid.runner.shared_log import SharedLog
from rlgrid.runner.stopping import Stop
from rlgrid.runs import attempt_logs, log_ends, trials
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.requests import stop_requests
from rlgrid.runs.run import Run
from rlgrid.watch.clashes import clash
from rlgrid.watch.watch import START, Recording, Watch, record_leftovers

# A service often breaks just because the others have finished and hung up.
SETTLING_SECONDS = 3
# Once the trainer has ended, or one of its processes has died, the rest have little to save.
SECONDS_FOR_THE_REST = 5
NOTHING_WRITTEN = Ending(
    "failed", "the trainer exited 0 at once, and wrote nothing to its work/ folder"
)
FOR_A_MATE = Ending("stopped", "its process ended because of another seed", fault="mate")


class Mate(NamedTuple):
    """A run whose next attempt, the last of `attempts`, has begun."""

    run: Run
    folder: RunFolder
    attempts: list[Attempt]

    @classmethod
    def begun(cls, run: Run, folder: RunFolder) -> "Mate":
        take_up_parent(run, folder)
        earlier = folder.read_attempts()
        return cls(run, folder, [*earlier, begin(run, folder, earlier)])

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def goes_on(self) -> bool:
        """Whether another attempt is to follow at once, which is no retry."""
        return self.attempt.outcome == "discarded" or self.attempt.fault == "mate"


def attempt_together(mates: Sequence[Mate], allocation: Allocation, stop: Stop) -> None:
    """The caller holds their locks. The process starts in the first one's folder."""
    run, folder, token = mates[0].run, mates[0].folder, mates[0].attempt.token
    with tracking.following([(mate.run, mate.folder) for mate in mates], GuardedTree) as variables:
        watched = [Progress(*mate, seeds=len(mates)) for mate in mates]
        setup = set_up(run, folder, mates[0].attempt, variables)
        others = [(mate.run, mate.folder) for mate in mates[1:]]
        folders = [mate.folder for mate in mates]
        watch = Watch(run, folders, protected=run.shorter and folder.needs()[0].path)
        processes = NodeProcesses(run, folder, allocation, setup, 0, others, watch)
        command = [word for word in processes.launches[0].command if word != str(START)]
        facts = {"command": command, "gpus": len(allocation.gpus)}
        for launch in processes.launches:
            if launch.hydra is not None:
                facts["hydra"] = launch.hydra
        if others:
            facts["seeds"] = [mate.run.seed for mate in mates]
        secrets = log_ends.known_to(run)
        for mate in mates:
            if secrets.known:
                log_ends.withhold(mate.folder, mate.attempt)
            mate.attempt.token = token
            mate.attempt.provenance |= facts
            mate.folder.write_attempts(mate.attempts)
        with (
            Recording(run, folders, mates[0].attempt).kept_up(),
            SharedLog([mate.folder.log(mate.attempt.number) for mate in mates]) as log,
            gather(run, folder, allocation.request, setup, stop) as peers,
            GuardedTree(token, allocation.locks, containers.engine_of(run)) as tree,
        ):
            processes.start(tree)
            ended = _watch(processes, peers, watched, log, stop)
            stop.check_fences()
            if shared := not stop.reason and clash(run, folder):
                ended = [Ending("rejected", shared)] * len(mates)
            for mate, ending in zip(mates, ended, strict=True):
                if ending.outcome == "exited":
                    mate.folder.trained.touch()
            outcomes = {ending.outcome for ending in ended}
            saves = "held" in outcomes and run.trainer["resume"] == "continue"
            patient = saves or "stopped" in outcomes or _stalled(watched)
            grace = run.stop_timeout if patient else min(run.stop_timeout, SECONDS_FOR_THE_REST)
            peers.dismiss(finished="exited" in outcomes, grace=grace)
            tree.stop(grace)
        for progress, ending in zip(watched, ended, strict=True):
            progress.sample()
            _record(progress, ending)
            if secrets.known:
                log_ends.release(progress.folder, progress.attempt, secrets)
        _reconsider(watched, by_itself=not (patient or any(e.by_signal for e in ended)))
    for mate in mates:
        end_resume(mate.folder.work, run.trainer["metrics"], mate.attempt.offsets)
        if shared and mate.folder.has_work():  # nothing may go on from another run's model
            mate.folder.set_work_aside(mate.attempt.number)


def hold(run: Run, folder: RunFolder) -> bool:
    """Whether a trial has come far enough. What befell it beyond that step does not count yet."""
    attempts = folder.read_attempts() if run.hold else []
    if not trials.points_to_hold(run, folder, attempts):
        return False
    if attempts[-1].outcome in ("running", "stopped", "failed", "rejected"):
        kill_strays(run, folder, attempts)
        record_leftovers(run, folder)
        attempts[-1].outcome = "held"
        folder.write_attempts(attempts)
    return True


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


def _record(progress: Progress, ending: Ending) -> None:
    attempt = progress.attempt
    attempt.outcome, attempt.error, attempt.culprit = ending.outcome, ending.error, ending.culprit
    attempt.fault = ending.fault
    progress.folder.write_attempts(progress.attempts)


def _reconsider(watched: list[Progress], by_itself: bool) -> None:
    """The logs may say more than the exit code."""
    for progress in (each for each in watched if each.attempt.outcome in ("exited", "failed")):
        run, folder, latest = progress.run, progress.folder, progress.attempt
        if reason := attempt_logs.began_again(run, folder, progress.attempts):
            folder.trained.unlink(missing_ok=True)
            _record(progress, Ending("discarded", reason, latest.culprit))
        elif latest.outcome == "failed" and by_itself and _diverged(progress, len(watched) == 1):
            _record(progress, Ending("diverged", latest.error, latest.culprit))
            folder.trained.touch()
    if any(progress.attempt.outcome == "diverged" for progress in watched):
        for progress in (each for each in watched if each.attempt.outcome == "failed"):
            _record(progress, FOR_A_MATE)


def _diverged(progress: Progress, is_alone: bool) -> bool:
    """A shared output does not say which seed it blames. Only a seed's own logs do."""
    run, folder, attempts = progress.run, progress.folder, progress.attempts
    if not attempt_logs.crashed_on_nan(run, folder, attempts):
        return False
    if is_alone or attempt_logs.broken_metric(run, folder, kept := attempt_logs.kept(attempts)):
        return True
    return not math.isfinite(attempt_logs.curve_of(run, folder, kept, live=True).last_value())


def _did_nothing(progress: Progress) -> bool:
    """As when a wrapper script hides a failure. After a long run, suspect `metrics` instead."""
    logs_elsewhere = progress.run.trainer["metrics"]["format"] == "wandb"
    return not (logs_elsewhere or progress.folder.has_work() or progress.seconds > 60)


def _stalled(watched: list[Progress]) -> bool:
    return all([progress.stalled() for progress in watched])  # noqa: C419 (each must look)


def _watch(
    processes: NodeProcesses, peers: Peers, watched: list[Progress], log: SharedLog, stop: Stop
) -> list[Ending]:
    """How the attempt ends for each run."""
    parts: list[NodeProcesses | Peer] = [processes, *peers.all]
    first, run, count = watched[0], watched[0].run, len(watched)
    failure, failed_at, next_look = None, 0.0, 0.0
    while True:
        if done := all(part.done for part in parts):
            for progress in watched:
                progress.sample()
            least = min(progress.attempt.step for progress in watched)
            stop.settle(first.seconds, least < (run.steps or 0))
        elif not failure and (failure := first_cause(part.failure for part in parts)):
            failed_at = time.monotonic()
            stop.settle(first.seconds)
        # This wins: some trainers answer a signal by saving a "final" model and exiting 0.
        if stop.reason:
            return [Ending("stopped", f"it was stopped by {stop.reason}")] * count
        if done:
            return [NOTHING_WRITTEN if _did_nothing(p) else Ending("exited") for p in watched]
        if failure and time.monotonic() >= failed_at + SETTLING_SECONDS * failure.by_service:
            return [failure] * count
        if all(progress.reached_hold() for progress in watched):
            return [Ending("held")] * count
        if _stalled(watched):
            silence = f"no sign of life for {run.stall_timeout:g} s (`stall_timeout`)"
            return [Ending("failed", silence, fault="stalled")] * count
        own: dict[Progress, Ending] = {}
        if "seeds_per_process" in run.trainer and time.monotonic() >= next_look:
            next_look, asked = time.monotonic() + 1, stop_requests(first.folder.root).all()
            by_request = Ending("stopped", "it was stopped by `rlgrid stop`")
            own = {progress: by_request for progress in watched if progress.folder.id in asked}
            log.catch_up()
        if first.sample_is_due():
            stop.check_fences()
            for progress in watched:
                progress.sample()
                with suppress(OSError):  # a disk that is full for a moment need not end the run
                    progress.folder.write_attempts(progress.attempts)
                if reason := progress.began_again():
                    own[progress] = Ending("discarded", reason)
        if own:
            return [own.get(progress, FOR_A_MATE) for progress in watched]
        processes.wait(min(0.2, 0.01 + first.seconds / 100) if run.hold else 0.2)
