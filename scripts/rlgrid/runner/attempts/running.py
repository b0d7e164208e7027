"""Running one attempt: start the trainer, wait for its end, stop what is left, and record it.

The runs of a seed group share the attempt's process. Any other run is a group of one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rlgrid import tracking
from rlgrid.metrics import end_resume
from rlgrid.runner.attempts import endings
from rlgrid.runner.attempts.monitor import RunMonitor, SharedLog
from rlgrid.runner.attempts.preparing import begin_attempt, prepare_from_parent
from rlgrid.runner.devices.allocation import Allocation
from rlgrid.runner.nodes import cluster
from rlgrid.runner.nodes.peers import connect_peers, dismiss
from rlgrid.runner.processes.launch import AttemptSetup
from rlgrid.runner.processes.on_node import Ending, NodeProcesses
from rlgrid.runner.processes.tree import GuardedTree
from rlgrid.runner.software import containers
from rlgrid.runner.stopping import Stop
from rlgrid.runs import log_ends
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.watch.clashes import clash
from rlgrid.watch.watch import START, ReadsRecorder, Watch

# Once the trainer has ended, or one of its processes has died, the rest have little to save.
SHORT_GRACE_SECONDS = 5


class ActiveRun(NamedTuple):
    """A run with all of its attempts, of which the last is the current one."""

    run: Run
    folder: RunFolder
    attempts: list[Attempt]

    @classmethod
    def prepare(cls, run: Run, folder: RunFolder) -> "ActiveRun":
        """Make the folder ready for a new attempt, which is not stored until it runs."""
        prepare_from_parent(run, folder)
        earlier = folder.read_attempts()
        return cls(run, folder, [*earlier, begin_attempt(run, folder, earlier)])

    @property
    def attempt(self) -> Attempt:
        return self.attempts[-1]

    @property
    def starts_again(self) -> bool:
        """Whether the attempt was discarded or ended by another seed, so the next uses no retry."""
        return self.attempt.outcome == "discarded" or self.attempt.fault == "mate"


def run_attempt(group: Sequence[ActiveRun], allocation: Allocation, stop: Stop) -> None:
    """Run the trainer once for all runs in `group`, and record how it ended for each.

    The caller holds their locks. The trainer starts in the first run's folder.
    """
    run, folder, attempt = group[0].run, group[0].folder, group[0].attempt
    seeds = [(active.run, active.folder) for active in group]
    folders = [active.folder for active in group]
    with tracking.following(seeds, GuardedTree) as tracker_variables:
        monitors = [RunMonitor(*active, seeds=len(group)) for active in group]
        setup = make_attempt_setup(run, folder, attempt, tracker_variables)
        watch = Watch(run, folders, protected=run.shorter and folder.needs()[0].path)
        processes = NodeProcesses(run, folder, allocation, setup, 0, seeds[1:], watch)
        launch_facts = _launch_facts(group, processes, allocation)
        secrets = log_ends.known_secrets(run)
        for active in group:
            if secrets.known:  # the page must not show the log until they are removed from it
                log_ends.withhold(active.folder, active.attempt)
            active.attempt.token = attempt.token
            active.attempt.provenance |= launch_facts
            active.folder.write_attempts(active.attempts)

        with (
            ReadsRecorder(run, folders, attempt).while_running(),
            SharedLog([active.folder.log(active.attempt.number) for active in group]) as log,
            connect_peers(run, folder, allocation.request, setup, stop) as peers,
            GuardedTree(attempt.token, allocation.locks, containers.engine_of(run)) as tree,
        ):
            processes.start(tree)
            ended = endings.wait_for_endings(processes, peers, monitors, log, stop)
            stop.raise_if_taken_over()
            # A clash means that the trainer has loaded a file which another run had overwritten.
            clash_error = None if stop.reason else clash(run, folder)
            if clash_error:
                ended = [Ending("rejected", clash_error)] * len(group)
            for active, ending in zip(group, ended, strict=True):
                if ending.outcome == "exited":  # mark it now, so that a kill below loses nothing
                    active.folder.trained.touch()
            may_save = _needs_time_to_save(run, ended, monitors)
            grace = run.stop_timeout if may_save else min(run.stop_timeout, SHORT_GRACE_SECONDS)
            dismiss(peers, finished=any(e.outcome == "exited" for e in ended), grace=grace)
            tree.stop(grace)

        for monitor, ending in zip(monitors, ended, strict=True):
            monitor.sample()
            endings.record(monitor, ending)
            if secrets.known:
                log_ends.release(monitor.folder, monitor.attempt, secrets)
        was_signalled = may_save or any(ending.by_signal for ending in ended)
        endings.correct_from_logs(monitors, ended_by_itself=not was_signalled)

    for active in group:
        end_resume(active.folder.work, run.metrics, active.attempt.offsets)
        if clash_error and active.folder.has_work():  # nothing may go on from another run's model
            active.folder.set_work_aside(active.attempt.number)


def make_attempt_setup(
    run: Run, folder: RunFolder, attempt: Attempt, tracker_variables: dict[str, str]
) -> AttemptSetup:
    """Count the attempt's machines and pick free ports. A run on one machine needs these too."""
    roles = list(run.trainer["roles"]) or ["trainer"]
    tf_cluster = cluster.tf_cluster([run])
    port, *role_ports = cluster.free_ports(1 + len(roles))
    return AttemptSetup(
        run=folder.id,
        attempt=attempt.number,
        token=attempt.token,
        resumed=attempt.resumed,
        variables=tracker_variables,
        nodes=tf_cluster.workers + 1 if tf_cluster else cluster.slurm_nodes(run),
        chief_and_workers=bool(tf_cluster),
        address=cluster.own_address(run),
        port=port,
        role_ports=dict(zip(roles, role_ports, strict=True)),
    )


def _launch_facts(
    group: Sequence[ActiveRun], processes: NodeProcesses, allocation: Allocation
) -> dict[str, Any]:
    """Return how the trainer is started, for the provenance of each run's attempt."""
    command = [word for word in processes.launches[0].command if word != str(START)]
    facts: dict[str, Any] = {"command": command, **allocation.facts(group[0].run)}
    for launch in processes.launches:
        if launch.hydra is not None:
            facts["hydra"] = launch.hydra
    if len(group) > 1:
        facts["seeds"] = [active.run.seed for active in group]
    return facts


def _needs_time_to_save(run: Run, ended: list[Ending], monitors: list[RunMonitor]) -> bool:
    """Return whether we are interrupting a live trainer, which gets its whole `stop_timeout`."""
    outcomes = {ending.outcome for ending in ended}
    resumes_after_hold = "held" in outcomes and run.trainer["resume"] == "continue"
    return resumes_after_hold or "stopped" in outcomes or endings.all_stalled(monitors)
