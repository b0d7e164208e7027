"""Our jobs in squeue, which, unlike sacct, answers on every cluster and at once."""

import math
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlgrid.backends.queues import JobState, Unreachable
from rlgrid.backends.seats import Seats
from rlgrid.backends.slurm import reasons
from rlgrid.files import last_lines
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.packs import PackFolder
from rlgrid.runs.records import Fault, Job, Verdict

ENDINGS: dict[str, tuple[str, Verdict | None]] = {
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
ACTIVE = ("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT")
SEATS = Seats(lambda folder, _, pack: PackFolder(folder.root, pack).board)

_real = cache(os.path.realpath)


class Row(NamedTuple):
    id: str | None
    state: str
    reason: str = ""
    partitions: str = ""
    name: str = ""
    directory: str = ""


def job_log(folder: JobFolder, job_id: str) -> Path:
    return folder.logs / f"slurm-{job_id}.log"


def look(jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, JobState]:
    return SEATS.look(jobs, _whole_jobs(jobs))


def _whole_jobs(jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, JobState]:
    """An id proves nothing: Slurm uses ids again, and a copied folder has them too."""
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in _squeue():
        rows[row.name].append(row)

    @cache
    def state(folder: JobFolder, id: str | None) -> JobState:
        own = [row for row in rows[folder.id] if _real(row.directory) == _real(str(folder.root))]
        # A driver that died while submitting left no id, but the job bears the folder's name.
        # A run may have had earlier jobs, whereas a pack has one.
        latest = (row for row in own if isinstance(folder, PackFolder) or row.state not in ENDINGS)
        found = (row for row in own if row.id == id) if id else latest
        return _job_state(folder, next(found, Row(id, "GONE")))

    return {
        folder: state(PackFolder(folder.root, job.seat["pack"]) if job.seat else folder, job.id)
        for folder, job in jobs.items()
    }


def fetch(folder: JobFolder, job: Job, ended: bool) -> None:
    # Listing a folder makes an NFS client drop what it has cached of it.
    list(folder.path.iterdir())


def stop(jobs: Mapping[JobFolder, Job]) -> None:
    """A running job finds the request itself, and so has `stop_timeout` rather than KillWait."""
    SEATS.call_off(jobs)
    cancel(jobs, "--state=PENDING")


def cancel(jobs: Mapping[JobFolder, Job], *filters: str) -> None:
    SEATS.call_off(shared := SEATS.needed_by_others(jobs))
    own = _whole_jobs({folder: job for folder, job in jobs.items() if folder not in shared})
    if live := {seen.id for seen in own.values() if seen.id and seen.state != "ended"}:
        _ask(["scancel", "--quiet", *filters, *sorted(live)])


def forget(folder: JobFolder, job: Job) -> None:
    """Slurm keeps nothing outside the run folder."""


def most_minutes(partitions: str) -> float:
    limits = []
    for limit in _ask(["sinfo", "--noheader", f"--partition={partitions}", "--format=%l"]):
        numbers = zip(reversed(re.findall(r"\d+", limit)), (0, 1, 60, 24 * 60), strict=False)
        limits.append(sum(int(number) * minutes for number, minutes in numbers) or math.inf)
    return max(limits, default=math.inf)


def _job_state(folder: JobFolder, row: Row) -> JobState:
    job_id, state = row.id, row.state
    if state in ACTIVE:
        return JobState(job_id, "running")
    if state not in ENDINGS:
        why, for_ever = reasons.waiting(row.reason, row.partitions)
        return JobState(job_id, "queued", why, "refused" if for_ever else None)
    lines = last_lines(job_log(folder, job_id), 20) if job_id else []
    # Without cgroups, and once squeue has forgotten the job, only its log tells.
    if any("oom-kill" in line.replace("_", "-") or "memory limit" in line for line in lines):
        state = "OUT_OF_MEMORY"
    words, verdict = ENDINGS[state]
    last_words = f": {lines[-1]}" if lines and not verdict else ""
    account = f"Slurm job {job_id} {words}{last_words}"
    return JobState(job_id, "ended", account, verdict, FAULTS.get(state))


def _squeue() -> list[Row]:
    columns = "--format=" + "\t".join(["%i", "%T", "%r", "%P", "%j", "%Z"])
    lines = _ask(["squeue", "--me", "--all", "--states=all", "--noheader", columns])
    return [Row(*cells) for line in lines if len(cells := line.split("\t", 5)) == 6]


def _ask(command: list[str]) -> list[str]:
    program, own = command[0], f"{command[0].upper()}_"
    # A user's own defaults, such as SQUEUE_PARTITION, would hide jobs, which we would submit again.
    environ = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    try:
        answer = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=120)
    except FileNotFoundError:
        raise Unreachable(
            f"This machine has no {program}, so it cannot see Slurm's jobs."
        ) from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{program} does not answer.") from None
    if answer.returncode:
        raise Unreachable(f"{program} failed: {answer.stderr.strip()}.")
    return answer.stdout.splitlines()
