"""Slurm's `Queue`. It asks squeue, which, unlike sacct, answers on every cluster and at once."""

import math
import os
import re
import subprocess
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlgrid.backends.packed_runs import PackedRuns
from rlgrid.backends.queues import Jobs, JobState, Refused, Unreachable
from rlgrid.backends.slurm import reasons
from rlgrid.files import last_lines
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.packs import PackFolder
from rlgrid.runs.records import Fault, Job, JobEnding

# For each state in which a job is over: how to say so, and the verdict.
ENDINGS: dict[str, tuple[str, JobEnding | None]] = {
    "COMPLETED": ("ended", None),
    "FAILED": ("failed", None),
    "GONE": ("has left the queue", None),  # squeue forgets a job after some minutes
    "CANCELLED": ("was cancelled", "cancelled"),
    "OUT_OF_MEMORY": ("ran out of memory; raise `resources.mem`", "failed"),
    "TIMEOUT": ("reached its time limit", "interrupted"),
    "PREEMPTED": ("was preempted", "interrupted"),
    "NODE_FAIL": ("lost its node", "interrupted"),
    "BOOT_FAIL": ("could not boot its node", "failed"),
    "DEADLINE": ("missed its deadline", "failed"),
}
FAULTS: dict[str, Fault] = {
    "OUT_OF_MEMORY": "shortage",
    "NODE_FAIL": "machine",
    "BOOT_FAIL": "machine",
}
ANSWER_SECONDS = 120  # that any of Slurm's commands may take
ACTIVE = ("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT")
PACKED = PackedRuns(lambda folder, _, pack: PackFolder(folder.root, pack).marks)

# Keys of a record's `where`.
CLUSTERS = "clusters"  # joined by commas, until sbatch has chosen one
COULD_START = "could_start"  # a digest of the request, if that once fitted its partition

_real = cache(os.path.realpath)


class SqueueRow(NamedTuple):
    id: str | None
    state: str
    reason: str = ""
    partitions: str = ""
    name: str = ""
    directory: str = ""
    cluster: str = ""  # empty for this machine's own


def job_log(folder: JobFolder, job_id: str) -> Path:
    return folder.logs / f"slurm-{job_id}.log"


def look(jobs: Jobs) -> dict[JobFolder, JobState]:
    job_state = cache(_job_state)  # the runs of a pack share one job
    states = {}
    for folder, row in _rows(jobs).items():
        job = jobs[folder]
        states[folder] = job_state(_job_folder(folder, job), row, COULD_START in job.where)
    return PACKED.states(jobs, states)


def _job_folder(folder: JobFolder, job: Job) -> JobFolder:
    """Return the folder after which the job is named: its pack's, or else the run's own."""
    return PackFolder(folder.root, job.seat["pack"]) if job.seat else folder


def _rows(jobs: Jobs) -> dict[JobFolder, SqueueRow]:
    """Return squeue's row for each job, or one in the state GONE.

    Name and working directory must match as well as the id, since Slurm uses ids again and a copied
    study folder has the same records.
    """

    @cache
    def by_name(cluster: str) -> dict[str, list[SqueueRow]]:
        rows = defaultdict(list)
        for row in _squeue(cluster):
            rows[row.name].append(row)
        return rows

    @cache
    def find(folder: JobFolder, id: str | None, clusters: str) -> SqueueRow:
        # One at a time: of several, squeue silently leaves out those that are down.
        named = [row for cluster in clusters.split(",") for row in by_name(cluster)[folder.id]]
        own = [row for row in named if _real(row.directory) == _real(str(folder.root))]
        # A driver that died while submitting left no id, but the job bears the folder's name.
        found = (row for row in own if (row.id == id if id else _may_be_latest(folder, row)))
        return next(found, SqueueRow(id, "GONE"))

    return {
        folder: find(_job_folder(folder, job), job.id, job.where.get(CLUSTERS, ""))
        for folder, job in jobs.items()
    }


def _may_be_latest(folder: JobFolder, row: SqueueRow) -> bool:
    """Return whether this row may be the job of a record that has no id.

    A row that has not ended may be. An ended row of a run may be an earlier job, so it does not
    count. That of a pack does, since a pack is sent only once, unless it is a refused submission.
    """
    was_refused = row.state == "FAILED" and not job_log(folder, str(row.id)).exists()
    return row.state not in ENDINGS or (isinstance(folder, PackFolder) and not was_refused)


def fetch(folder: JobFolder, job: Job, ended: bool) -> None:
    """List the folder, which makes an NFS client drop what it has cached of it."""
    list(folder.path.iterdir())


def stop(jobs: Jobs) -> None:
    """Cancel the jobs that wait. Running ones see the request, and get `stop_timeout` to save."""
    PACKED.cancel(jobs)
    cancel(jobs, "--state=PENDING")


def cancel(jobs: Jobs, *filters: str) -> None:
    """Cancel the jobs, with these flags for scancel. A pack that has other runs goes on."""
    shared = PACKED.needed_by_others(jobs)
    PACKED.cancel(shared)
    live = defaultdict(set)
    for row in _rows({folder: jobs[folder] for folder in jobs if folder not in shared}).values():
        if row.id and row.state not in ENDINGS:
            live[row.cluster].add(row.id)
    for cluster, ids in live.items():
        _run_slurm(["scancel", "--quiet", *filters, *sorted(ids)], cluster)


def forget(folder: JobFolder, job: Job) -> None:
    """Do nothing, since Slurm keeps nothing outside the run folder."""


def flags_for(clusters: str) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def clusters_that_answer(clusters: str) -> str:
    """Return those of the clusters that are up, joined by commas. This also expands `all`."""
    try:
        lines = _run_slurm(["squeue", "--me", "--format=%i"], clusters)
    except Unreachable as problem:
        if unknown := re.search(r"No cluster (\S+) known", str(problem)):
            advice = "Change the profile or SBATCH_CLUSTERS; see `sacctmgr list clusters`."
            raise Refused(f"Slurm knows no cluster {unknown[1]}. {advice}") from None
        raise
    return ",".join(line.split()[1] for line in lines if line.startswith("CLUSTER: ")) or clusters


def most_minutes(partitions: str, clusters: str) -> float:
    """Return the longest time limit of these partitions."""
    limits = []
    ask = ["sinfo", "--noheader", f"--partition={partitions}", "--format=%l"]
    lines = _run_slurm(ask, clusters)
    for limit in (line for line in lines if line and not line.startswith("CLUSTER: ")):
        # The form is DAYS-HOURS:MINUTES:SECONDS, or a word for no limit.
        numbers = zip(reversed(re.findall(r"\d+", limit)), (0, 1, 60, 24 * 60), strict=False)
        limits.append(sum(int(number) * minutes for number, minutes in numbers) or math.inf)
    return max(limits, default=math.inf)


def _job_state(folder: JobFolder, row: SqueueRow, could_start: bool) -> JobState:
    job_id, state = row.id, row.state
    if state in ACTIVE:
        return JobState(job_id, "running")
    if state not in ENDINGS:
        why, for_ever = reasons.waiting(row.reason, row.partitions, could_start)
        # The request has fitted before, but Slurm holds this job even when its nodes are back.
        is_stuck = could_start and row.reason == "BadConstraints"
        return JobState(job_id, "queued", why, "refused" if for_ever else None, is_stuck=is_stuck)
    lines = last_lines(job_log(folder, job_id), 20) if job_id else []
    # Without cgroups, or once squeue has forgotten the job, only its log shows a lack of memory.
    if any("oom-kill" in line.replace("_", "-") or "memory limit" in line for line in lines):
        state = "OUT_OF_MEMORY"
    words, verdict = ENDINGS[state]
    explanation = f"Slurm job {job_id} {words}"
    if lines and not verdict:
        explanation += f": {lines[-1]}"
    return JobState(job_id, "ended", explanation, verdict, FAULTS.get(state))


def _squeue(cluster: str) -> list[SqueueRow]:
    columns = "--format=" + "\t".join(["%i", "%T", "%r", "%P", "%j", "%Z"])
    lines = _run_slurm(["squeue", "--me", "--all", "--states=all", "--noheader", columns], cluster)
    rows = (SqueueRow(*cells) for line in lines if len(cells := line.split("\t", 5)) == 6)
    return [row._replace(cluster=cluster) for row in rows]


def _run_slurm(command: list[str], clusters: str) -> list[str]:
    """Run one of Slurm's commands on these clusters and return its lines, or raise Unreachable."""
    program = command[0]
    command = [program, *flags_for(clusters), *command[1:]]
    # A user's own defaults, such as SQUEUE_PARTITION, would hide jobs, which we would submit again.
    hidden = (f"{program.upper()}_", "SLURM_CLUSTERS")
    environ = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    try:
        answer = subprocess.run(
            command, env=environ, capture_output=True, text=True, timeout=ANSWER_SECONDS
        )
    except FileNotFoundError:
        raise Unreachable(
            f"This machine has no {program}, so it cannot see Slurm's jobs."
        ) from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{program} does not answer.") from None
    if answer.returncode:
        raise Unreachable(f"{program} failed: {answer.stderr.strip()}.")
    return answer.stdout.splitlines()
