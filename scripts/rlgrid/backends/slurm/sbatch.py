"""Calling sbatch, and choosing the cluster that it sends to."""

import os
import re
import shlex
import subprocess
from typing import Any

from snakemake_executor_plugin_slurm.validation import validate_or_get_slurm_job_id

from rlgrid.backends.queues import Refused, Unreachable
from rlgrid.backends.slurm import queue, reasons

CLUSTER_KEYS = ("cluster", "clusters", "slurm_cluster")  # the plugin's
CLUSTER_FLAG = re.compile(r"(?<!\S)(?:-M\s*|--clusters?[=\s]\s*)(\S+)")


def take_clusters(resources: dict[str, Any]) -> str:
    """Remove all choices of clusters from `resources`, and return the one that takes effect."""
    extra = str(resources.get("slurm_extra") or "")
    resources["slurm_extra"] = CLUSTER_FLAG.sub("", extra)
    named = [
        *(names.strip("'\"") for names in reversed(CLUSTER_FLAG.findall(extra))),
        *(resources.pop(key, None) for key in CLUSTER_KEYS),
        *map(os.environ.get, ["SLURM_CLUSTERS", "SBATCH_CLUSTERS"]),
    ]
    return str(next(filter(None, named), ""))


def send(call: str, script: str, was_accepted: bool) -> tuple[str, str | None]:
    """Submit the script; return its job's id and cluster. `was_accepted`: no error is final."""
    answer = _run(call, script)
    if answer.returncode or "submission failed" in answer.stderr:
        words, final = reasons.refusal(answer.stderr, was_accepted)
        raise Refused(words) if final else Unreachable(words)
    if plain := re.search(r"^(\d+);(\S+)$", answer.stdout, re.MULTILINE):
        return plain[1], plain[2]
    return validate_or_get_slurm_job_id(answer.stdout.strip(), answer.stdout), None


def objection(call: str, clusters: str, partitions: str | None, minutes: int | None) -> str | None:
    """Return why such a job could not start on the cluster now, or None. Send no job."""
    answer = _run(f"{call} --test-only {shlex.join(queue.flags_for(clusters))}", "true")
    if answer.returncode:
        return reasons.refusal(answer.stderr)[0]
    # sbatch takes a job that is too long for its partition, and lets it wait for ever.
    partitions = partitions or ",".join(re.findall(r" in partition (\S+)", answer.stderr))
    if (minutes or 0) > queue.most_minutes(partitions, clusters):
        return reasons.waiting("PartitionTimeLimit", partitions)[0]
    return None


def _run(call: str, script: str) -> subprocess.CompletedProcess[str]:
    # The job would inherit this variable, and its srun and squeue would heed it.
    environ = {name: value for name, value in os.environ.items() if name != "SLURM_CLUSTERS"}
    try:
        return subprocess.run(
            f"exec {call} /dev/stdin",  # --wrap would let a shell expand our paths
            shell=True,
            input=f"#!/bin/sh\n{script}",
            env=environ,
            capture_output=True,
            text=True,
            timeout=queue.ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unreachable("sbatch does not answer.") from None
