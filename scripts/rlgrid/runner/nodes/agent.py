"""A run's processes on any machine but its first. peers.py is the other end."""

import json
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from rlgrid import UserError
from rlgrid.files import explain
from rlgrid.runner.devices.allocation import ResourceRequest, allocate
from rlgrid.runner.nodes.cluster import TfCluster
from rlgrid.runner.nodes.peers import STARTUP_SECONDS, send
from rlgrid.runner.processes.launch import AttemptSetup
from rlgrid.runner.processes.on_node import Ending, NodeProcesses
from rlgrid.runner.processes.tree import GuardedTree
from rlgrid.runner.software import containers
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Fault
from rlgrid.runs.run import Run
from rlgrid.watch.watch import Watch

SECONDS_BETWEEN_RUNS = 120


def serve(
    inbox: IO[bytes], report: Callable[..., None], find_run: Callable[[RunFolder], Run], stop: Stop
) -> str | None:
    """Do this machine's part of one attempt. Return the run's id if the attempt finished the run.

    The first machine sends two lines to `inbox`: the setup, and at the end the dismissal. `report`
    sends it a message. `find_run` gives a folder's run, as the machines may share no disk.
    """
    if not (line := inbox.readline()):
        return None
    message = json.loads(line)
    setup, node = AttemptSetup(**message["setup"]), message["node"]
    # On one host, as in a test cluster, the first machine must not take our processes for its own.
    setup = replace(setup, token=f"{setup.token}-{node}")
    dismissal: dict[str, Any] = {}
    listener = threading.Thread(target=_await_dismissal, args=[inbox, dismissal], daemon=True)
    listener.start()
    folder = RunFolder(Path.cwd(), setup.run)
    try:
        run = find_run(folder)
        watch = Watch(run, [folder], node) if run.code else None
        with (
            allocate(run, ResourceRequest(**message["request"]), stop) as allocation,
            GuardedTree(setup.token, allocation.locks, containers.engine_of(run)) as tree,
        ):
            processes = NodeProcesses(run, folder, allocation, setup, node, watch=watch)
            processes.start(tree)
            reported_done = reported_failure = False
            began = time.monotonic()
            while listener.is_alive() and not stop.reason:
                if processes.failure and not reported_failure:
                    report(failure=vars(processes.failure))
                    reported_failure = True
                if processes.done and not reported_done:
                    # A trainer may exit 0 on a signal, which must not count as being done.
                    stop.wait_for_late_signal(time.monotonic() - began)
                    reported_done = not stop.reason
                    report(done=reported_done)
                processes.wait(0.2)
            tree.stop(dismissal.get("grace", run.stop_timeout if stop.reason else 0))
    except (UserError, OSError) as error:
        fault: Fault | None = "machine" if isinstance(error, OSError) else None
        report(failure=vars(Ending("failed", f"node {node}: {explain(error)}", fault=fault)))
    return setup.run if dismissal.get("finished") else None


def _await_dismissal(inbox: IO[bytes], dismissal: dict[str, Any]) -> None:
    with suppress(OSError, ValueError):
        dismissal |= json.loads(inbox.readline())


def work_for_chief(cluster: TfCluster, runs: Mapping[str, Run]) -> None:
    """Do a TF_CONFIG worker's part of each run that the chief trains, until the study ends."""

    def find_run(folder: RunFolder) -> Run:
        if folder.id not in runs:
            raise UserError(f"its study has no run {folder.id}")
        run = replace(runs[folder.id], code=None)  # the snapshots lie on the chief's disk
        folder.write_run(run)
        for needed in (folder.work, folder.logs):
            needed.mkdir(exist_ok=True)
        return run

    stop = Stop()
    unfinished = set(runs)
    timeout = STARTUP_SECONDS
    while unfinished and (chief := _connect(cluster, timeout, stop)):
        with chief, suppress(OSError, Stopped):
            unfinished -= {serve(chief.makefile("rb"), partial(send, chief), find_run, stop)}
            chief.shutdown(socket.SHUT_RDWR)
        timeout = SECONDS_BETWEEN_RUNS
    if timeout == STARTUP_SECONDS:  # it never connected
        if stop.reason:
            raise UserError("This worker was stopped while it waited for the chief in TF_CONFIG.")
        raise UserError("The chief in TF_CONFIG never asked for this worker.")


def _connect(cluster: TfCluster, timeout: float, stop: Stop) -> socket.socket | None:
    """Connect to the chief and send this node's number. Return None on a timeout or a stop."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline and not stop.reason:
        try:
            chief = socket.create_connection(cluster.chief, timeout=10)
            chief.settimeout(None)
            chief.sendall(str(cluster.node).encode())
            return chief
        except OSError:
            time.sleep(0.5)
    return None


if __name__ == "__main__":
    # Unbuffered, since a buffer's lock, held by the listener, would abort the interpreter's exit.
    with suppress(Stopped), os.fdopen(0, "rb", buffering=0) as stdin:
        serve(stdin, lambda **news: print(json.dumps(news), flush=True), RunFolder.read_run, Stop())
