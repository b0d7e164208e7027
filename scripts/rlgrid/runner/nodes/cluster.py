"""The machines of a run: this one alone, the nodes of a Slurm job, or those in TF_CONFIG."""

import json
import os
import socket
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass

from rlgrid import UserError
from rlgrid.runs.run import Run


@dataclass(frozen=True)
class TfCluster:
    """The machines in TF_CONFIG, which a service sets as it starts one command on all of them."""

    chief: tuple[str, int]
    workers: int
    node: int  # this machine: 0 is the chief; worker i is node i + 1


def tf_cluster(runs: Iterable[Run]) -> TfCluster | None:
    """Return the cluster in TF_CONFIG if a run has roles. A plain command reads it by itself."""
    text = os.environ.get("TF_CONFIG")
    if not text or not any(run.trainer["roles"] for run in runs):
        return None
    try:
        config = json.loads(text)
        cluster, task = config["cluster"], config["task"]
        host, _, port = (cluster.get("chief") or cluster["master"])[0].rpartition(":")
        node = {"chief": 0, "master": 0, "worker": int(task.get("index", 0)) + 1}[task["type"]]
        return TfCluster((host, int(port)), len(cluster.get("worker", [])), node)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            "TF_CONFIG must hold a `cluster` with a `chief` at host:port, "
            "and a `task` of type chief or worker."
        ) from None


def slurm_nodes(run: Run) -> int:
    """Return on how many nodes of this Slurm job the run trains; 1 outside Slurm."""
    in_job = run.nodes > 1 and "SLURM_JOB_NUM_NODES" in os.environ
    return min(run.nodes, int(os.environ["SLURM_JOB_NUM_NODES"])) if in_job else 1


def own_address(run: Run) -> str:
    """Return the address at which the run's processes reach this machine, its first."""
    if cluster := tf_cluster([run]):
        return cluster.chief[0]
    return socket.gethostname() if slurm_nodes(run) > 1 else "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        probes = [held.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("", 0))
        return [probe.getsockname()[1] for probe in probes]
