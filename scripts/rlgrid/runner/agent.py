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
from rlgrid.runner import containers
from rlgrid.runner.allocation import Request, allocate
from rlgrid.runner.cluster import TfCluster
from rlgrid.runner.launch import AttemptSetup
from rlgrid.runner.node_processes import Ending, NodeProcesses
from rlgrid.runner.peers import PATIENCE_SECONDS, send
from rlgrid.runner.processes import GuardedTree
from rlgrid.runner.stopping import Stop, Stopped
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Fault
from rlgrid.runs.run import Run
from rlgrid.watch.watch import Watch

SECONDS_BETWEEN_RUNS = 120


def serve(
    inbox: IO[bytes], say: Callable[..., None], find: Callable[[RunFolder], Run], stop: Stop
) -> str | None:
    """Do this machine's part of one attempt. Returns the run's id if that finished it."""
    if not (line := inbox.readline()):
        return None
    order = json.loads(line)
    setup, node = AttemptSetup(**order["setup"]), order["node"]
    # On one host, as in a test cluster, the first machine must not take our processes for its own.
    setup = replace(setup, token=f"{setup.token}-{node}")
    farewell: dict[str, Any] = {}
    listener = threading.Thread(target=_await_farewell, args=[inbox, farewell], daemon=True)
    listener.start()
    folder = RunFolder(Path.cwd(), setup.run)
    try:
        run = find(folder)
        watch = Watch(run, [folder], node) if run.code else None
        with (
            allocate(run, Request(**order["request"]), stop) as allocation,
            GuardedTree(setup.token, allocation.locks, containers.engine_of(run)) as tree,
        ):
            processes = NodeProcesses(run, folder, allocation, setup, node, watch=watch)
            processes.start(tree)
            said_done = said_failure = False
            began = time.monotonic()
            while listener.is_alive() and not stop.reason:
                if processes.failure and not said_failure:
                    say(failure=vars(processes.failure))
                    said_failure = True
                if processes.done and not said_done:
                    stop.settle(time.monotonic() - began)
                    say(done=(said_done := not stop.reason))
                processes.wait(0.2)
            tree.stop(farewell.get("grace", run.stop_timeout if stop.reason else 0))
    except (UserError, OSError) as error:
        fault: Fault | None = "machine" if isinstance(error, OSError) else None
        say(failure=vars(Ending("failed", f"node {node}: {explain(error)}", fault=fault)))
    return setup.run if farewell.get("finished") else None


def _await_farewell(inbox: IO[bytes], farewell: dict[str, Any]) -> None:
    with suppress(OSError, ValueError):
        farewell |= json.loads(inbox.readline())


def work_for_chief(cluster: TfCluster, runs: Mapping[str, Run]) -> None:
    """All that `snakemake` does on a TF_CONFIG worker: its part of whatever the chief trains."""

    def find(folder: RunFolder) -> Run:
        if folder.id not in runs:
            raise UserError(f"its study has no run {folder.id}")
        run = replace(runs[folder.id], code=None)  # the snapshots lie on the chief's disk
        folder.write_run(run)
        for needed in (folder.work, folder.logs):
            needed.mkdir(exist_ok=True)
        return run

    stop, unfinished, patience = Stop(), set(runs), PATIENCE_SECONDS
    while unfinished and (chief := _connect(cluster, patience, stop)):
        with chief, suppress(OSError, Stopped):
            unfinished -= {serve(chief.makefile("rb"), partial(send, chief), find, stop)}
            chief.shutdown(socket.SHUT_RDWR)
        patience = SECONDS_BETWEEN_RUNS
    if patience == PATIENCE_SECONDS:
        raise UserError("The chief in TF_CONFIG never asked for this worker.")


def _connect(cluster: TfCluster, patience: float, stop: Stop) -> socket.socket | None:
    deadline = time.monotonic() + patience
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
        serve(stdin, lambda **said: print(json.dumps(said), flush=True), RunFolder.read_run, Stop())
