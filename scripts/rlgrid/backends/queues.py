"""The state of runs that have jobs in a queue, from the queue's answers and the runs' folders."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Literal, Protocol, cast

from rlgrid import UserError
from rlgrid.backends.registry import BACKENDS
from rlgrid.files import last_lines
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Fault, Job, JobEnding
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status, mark_early_stops_failed, read_status

QUEUES = {name: registered.queue for name, registered in BACKENDS.items() if registered.queue}
WAITS_IN_PACK = "the job is running, and works through other runs first."
Jobs = Mapping[JobFolder, Job]
PAUSE = "pause"  # in a record's `where`: the seconds between its driver's status checks


class Unreachable(UserError):
    """The backend does not answer, or takes no job for now."""


class Refused(UserError):
    """The backend will never run a job that asks for this. The message says what to change."""


@dataclass(frozen=True)
class JobState:
    """A job as its backend sees it. Without a `verdict`, the run's own record says more."""

    id: str | None
    state: Literal["queued", "running", "ended"]
    explanation: str = ""  # why it waits, or how it ended, in words
    verdict: JobEnding | None = None  # "refused" for a queued job that can never start
    fault: Fault | None = None
    is_stuck: bool = False  # it will never start, though a new job for the same request may


class Queue(Protocol):
    """The functions of a backend's queue module. All of them may raise Unreachable."""

    def look(self, jobs: Jobs) -> dict[JobFolder, JobState]:
        """Return each job's state. One that is not provably its folder's own counts as ended."""

    def fetch(self, folder: JobFolder, job: Job, ended: bool) -> None:
        """Bring this machine's view of the folder up to date."""

    def stop(self, jobs: Jobs) -> None:
        """Cancel the jobs that wait, and make sure that the running ones hear of `rlgrid stop`."""

    def cancel(self, jobs: Jobs) -> None:
        """Cancel the jobs, whether they wait or run. A pack that has other runs goes on."""

    def forget(self, folder: JobFolder, job: Job) -> None:
        """Delete whatever the backend keeps that would bring back a run which is being reset."""


def queue_of(backend: str) -> Queue:
    if backend not in QUEUES:
        raise Unreachable(f"A job went to {backend}, a backend that this rlgrid lacks. Upgrade it.")
    return cast(Queue, import_module(f"rlgrid.backends.{QUEUES[backend]}"))


def survey(
    runs: Iterable[Run], root: Path, tolerate: Callable[[Unreachable], None] | None = None
) -> list[Status]:
    """Return each run's status, from its folder and from the queue in which it has a job.

    A backend that does not answer raises Unreachable, or is reported to `tolerate` if given.
    """
    statuses = {run.id: read_status(run, RunFolder(root, run.id)) for run in runs}
    open_jobs: Jobs = {s.folder: job for s in statuses.values() if (job := s.open_job)}
    for backend, jobs in by_backend(open_jobs).items():
        try:
            _update_from_queue(statuses, backend, jobs)
        except Unreachable as problem:
            if not tolerate:
                raise
            tolerate(problem)
    mark_early_stops_failed(statuses.values())
    driven = {run for inbox in Inbox.of_live_drivers(root) for run in inbox.in_call(statuses)}
    for id, status in statuses.items():
        job = status.job
        if job and job.waits and status.state != "queued" and id not in driven:
            status.job = replace(job, waits=None)  # nobody is trying to submit it any more
        parent = statuses.get(status.run.parent_id or "")
        if parent and status.state == "pending" and parent.error and parent.state != "interrupted":
            status.error = f"it is blocked by {parent.run}"
            status.trainable = parent.trainable
    return list(statuses.values())


def by_backend(jobs: Mapping[JobFolder, Job | None]) -> dict[str, dict[JobFolder, Job]]:
    groups: dict[str, dict[JobFolder, Job]] = defaultdict(dict)
    for folder, job in jobs.items():
        if job:
            groups[job.backend][folder] = job
    return groups


def _update_from_queue(statuses: dict[str, Status], backend: str, jobs: Jobs) -> None:
    for folder, (job, seen) in follow(backend, jobs, fetch_live=True).items():
        before = statuses[folder.id]
        status = statuses[folder.id] = read_status(before.run, before.folder, job)
        if seen.state != "ended" and not status.result:
            status.state = seen.state
            status.error = None


def seconds_between_surveys(statuses: Iterable[Status]) -> float:
    """Return how long a watcher must pause, so that it asks no more often than the driver."""
    jobs = filter(None, (status.open_job for status in statuses))
    return max((float(job.where.get(PAUSE, 15)) for job in jobs), default=0)


def follow(backend: str, jobs: Jobs, fetch_live: bool) -> dict[JobFolder, tuple[Job, JobState]]:
    """Ask the queue about the jobs, and return each one's updated record and its state.

    The folders of ended jobs are fetched, and with `fetch_live` those of running ones too. The
    records are not stored here, since only a driver may do that.
    """
    if not jobs:
        return {}
    queue = queue_of(backend)
    news = {}
    for folder, seen in queue.look(jobs).items():
        job = replace(jobs[folder], id=seen.id)
        ended = seen.state == "ended"
        if seen.id:
            job.waits = seen.explanation if seen.state == "queued" and seen.explanation else None
        if ended or (fetch_live and seen.state == "running"):
            queue.fetch(folder, job, ended)
        if ended:
            job = _closed_record(folder, job, seen)
        news[folder] = job, seen
    return news


def _closed_record(folder: JobFolder, job: Job, seen: JobState) -> Job:
    """Return an ended job's record, with a verdict unless its attempts tell how it ended."""
    attempts = folder.read_attempts()
    own_attempts = attempts[job.attempts :]  # those made since the job was sent
    if not own_attempts:
        if job.id and folder.id in stop_requests(folder.root):
            seen = JobState(seen.id, "ended", "it was stopped by `rlgrid stop`", "interrupted")
        elif job.seat and not seen.verdict and (lines := last_lines(folder.runner_log, 1)):
            seen = replace(seen, explanation=lines[0])  # the pack's own log is about many runs
    verdict = job.verdict or seen.verdict
    if not verdict and not any(mark.exists() for mark in folder.end_marks):
        if not own_attempts:
            verdict = "failed" if job.id else None  # if sent, it died before the trainer began
        elif own_attempts[-1].outcome == "running":
            verdict = "interrupted"  # its runner was killed before it could record an end
    cause = seen.explanation if verdict else None
    return replace(
        job, ended=True, attempts=len(attempts), verdict=verdict, cause=cause, fault=seen.fault
    )
