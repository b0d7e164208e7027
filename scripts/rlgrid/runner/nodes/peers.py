"""The other machines of a run, as its first machine sees them.

Each has an agent (see agent.py) at the other end of a socket: srun's stdin and stdout on Slurm,
TCP under TF_CONFIG. The agent gets its setup, and says when its part is done or has failed. When
either end closes or dies, the other stops its processes.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rlgrid import UserError
from rlgrid.runner.devices.allocation import ResourceRequest
from rlgrid.runner.nodes.cluster import TfCluster, tf_cluster
from rlgrid.runner.processes.launch import AttemptSetup
from rlgrid.runner.processes.on_node import Ending
from rlgrid.runner.stopping import Stop
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run

STARTUP_SECONDS = 1800  # a managed service may take this long to bring all its machines up


def send(connection: socket.socket, **message: Any) -> None:
    with suppress(OSError):
        connection.sendall(json.dumps(message).encode() + b"\n")


class Peer:
    """Another machine of the run. A thread keeps `done` and `failure` up to date."""

    def __init__(self, connection: socket.socket, node: int) -> None:
        self.connection, self.node = connection, node
        self.done = False
        self.failure: Ending | None = None
        self.listener = threading.Thread(target=self._listen, daemon=True)
        self.listener.start()

    def _listen(self) -> None:
        with suppress(OSError, ValueError):
            for message in map(json.loads, self.connection.makefile("rb")):
                if "failure" in message:
                    self.failure = Ending(**message["failure"])
                self.done |= message.get("done", False)
        error = f"node {self.node} of the run was lost"
        lost = Ending("failed", error, f"node-{self.node}", by_service=True, fault="machine")
        self.failure = self.failure or lost


def dismiss(peers: list[Peer], finished: bool = False, grace: float = 0) -> None:
    """Tell each machine to stop its processes within `grace`, and whether the run finished."""
    for peer in peers:
        send(peer.connection, finished=finished, grace=grace)
        with suppress(OSError):
            peer.connection.shutdown(socket.SHUT_WR)


@contextmanager
def connect_peers(
    run: Run, folder: RunFolder, request: ResourceRequest, setup: AttemptSetup, stop: Stop
) -> Iterator[list[Peer]]:
    """Have the run's other machines start their processes, and stop them when the block ends."""
    peers: list[Peer] = []
    steps = []  # the srun of each
    try:
        if cluster := tf_cluster([run]):
            peers += _accept_workers(cluster, stop)
        else:
            for node in range(1, setup.nodes):
                ours, theirs = socket.socketpair()
                with theirs, folder.log(setup.attempt, f"node-{node}").open("ab") as log:
                    srun, link = _srun_agent(node), theirs.fileno()
                    steps.append(subprocess.Popen(srun, stdin=link, stdout=link, stderr=log))
                peers.append(Peer(ours, node))
        for peer in peers:
            send(peer.connection, setup=vars(setup), request=vars(request), node=peer.node)
        yield peers
    finally:
        dismiss(peers)
        deadline = time.monotonic() + run.stop_timeout + 10
        for peer in peers:
            peer.listener.join(max(0, deadline - time.monotonic()))
            peer.connection.close()
        for step in steps:
            step.terminate()
            step.wait()


def _srun_agent(node: int) -> list[str]:
    cpus = os.environ.get("SLURM_CPUS_PER_TASK", "1")
    step = ["srun", "--nodes=1", "--ntasks=1", f"--relative={node}", f"--cpus-per-task={cpus}"]
    return [*step, sys.executable, "-P", "-m", "rlgrid.runner.nodes.agent"]


def _accept_workers(cluster: TfCluster, stop: Stop) -> list[Peer]:
    workers: dict[int, socket.socket] = {}
    deadline = time.monotonic() + STARTUP_SECONDS

    def all_connected() -> bool:
        with suppress(OSError, ValueError):
            connection, _ = server.accept()
            connection.settimeout(5)
            if 1 <= (node := int(connection.recv(16))) <= cluster.workers:
                connection.settimeout(None)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                workers[node] = connection
        if time.monotonic() > deadline:
            raise UserError(
                f"only {len(workers)} of the {cluster.workers} workers in TF_CONFIG came"
            )
        return len(workers) == cluster.workers

    with socket.create_server(cluster.chief) as server:
        server.settimeout(0.2)
        stop.wait_for(all_connected, max_pause=0.05)
    return [Peer(connection, node) for node, connection in sorted(workers.items())]
