"""Our jobs in squeue, which, unlike sacct, answers on every cluster and at once."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from rlgrid.backends.queues import JobState, Unreachable
from rlgrid.files import last_lines
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job, Verdict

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
ACTIVE = ("RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "SIGNALING", "STAGE_OUT")


def job_log(folder: JobFolder, job_id: str) -> Path:
    return folder.logs / f"slurm-{job_id}.log"


def look(jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, JobState]:
    states: dict[str, str] = {}
    live_ids: dict[tuple[str, str], str] = {}
    for line in _squeue():
        job_id, state, name, directory = line.split("|", 3)
        states[job_id] = state
        if state not in ENDINGS:
            live_ids[name, directory] = job_id
    seen_jobs = {}
    for folder, job in jobs.items():
        # A driver that died while submitting left no id, but the job bears the run's name.
        found = job.id or live_ids.get((folder.id, str(folder.root)))
        seen_jobs[folder] = _job_state(folder, found, states.get(found or "", "GONE"))
    return seen_jobs


def fetch(folder: JobFolder, job: Job, ended: bool) -> None:
    # Listing a folder makes an NFS client drop what it has cached of it.
    list(folder.path.iterdir())


def stop(jobs: Mapping[JobFolder, Job]) -> list[JobFolder]:
    """A running job finds the request itself, and so has `stop_timeout` rather than KillWait."""
    # A recorded id proves nothing: Slurm uses ids again, and a copied folder has them too.
    folders = {(folder.id, folder.root.resolve()) for folder in jobs}
    waiting, strangers = [], set()
    for line in _squeue():
        job_id, state, name, directory = line.split("|", 3)
        if (name, Path(directory).resolve()) in folders:
            waiting += [job_id] * (state == "PENDING")
        elif state not in ENDINGS:
            strangers.add(job_id)
    if waiting:
        _ask(["scancel", "--state=PENDING", *waiting])
    return [folder for folder, job in jobs.items() if job.id in strangers]


def forget(folder: JobFolder, job: Job) -> None:
    """Slurm keeps nothing outside the run folder."""


def _job_state(folder: JobFolder, job_id: str | None, state: str) -> JobState:
    if state not in ENDINGS:
        return JobState(job_id, "running" if state in ACTIVE else "queued")
    lines = last_lines(job_log(folder, job_id), 20) if job_id else []
    # Without cgroups, and once squeue has forgotten the job, only its log tells.
    if any("oom-kill" in line.replace("_", "-") or "memory limit" in line for line in lines):
        state = "OUT_OF_MEMORY"
    words, verdict = ENDINGS[state]
    last_words = f": {lines[-1]}" if lines and not verdict else ""
    return JobState(job_id, "ended", f"Slurm job {job_id} {words}{last_words}", verdict)


def _squeue() -> list[str]:
    return _ask(["squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i|%T|%j|%Z"])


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
