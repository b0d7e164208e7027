"""What a cluster or cloud says of its jobs, joined with what the run folders say."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Literal, Protocol, cast

from rlgrid import UserError
from rlgrid.files import last_lines
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Fault, Job, JobEnding
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status, doubt_short_runs, read_status

QUEUES = {"slurm": "rlgrid.backends.slurm.queue", "aws-batch": "rlgrid.backends.batch.queue"}
IN_TURN = "the job is running, and works through other runs first."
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
    account: str = ""  # why it waits, or how it ended, in words
    verdict: JobEnding | None = None  # "refused" for a queued job that can never start
    fault: Fault | None = None
    is_stuck: bool = False  # it will never start, though a new job for the same request may


class Queue(Protocol):
    """The functions of each module in QUEUES. All may raise Unreachable."""

    def look(self, jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, JobState]:
        """A recorded job that is not shown to be its folder's own counts as ended."""

    def fetch(self, folder: JobFolder, job: Job, ended: bool) -> None:
        """Bring this machine's view of the folder up to date."""

    def stop(self, jobs: Mapping[JobFolder, Job]) -> None:
        """Withdraw those that wait, and see to it that the others hear of `rlgrid stop`."""

    def forget(self, folder: JobFolder, job: Job) -> None:
        """The run is being reset: drop whatever would bring it back."""


def queue_of(backend: str) -> Queue:
    return cast(Queue, import_module(QUEUES[backend]))


def survey(
    runs: Iterable[Run], root: Path, tolerate: Callable[[Unreachable], None] | None = None
) -> list[Status]:
    """Each run's status. `tolerate` is told of a backend that does not answer."""
    statuses = {run.id: read_status(run, RunFolder(root, run.id)) for run in runs}
    for backend in QUEUES:
        jobs = _open_jobs(statuses.values(), backend)
        try:
            for folder, (job, seen) in follow(backend, jobs, fetch_live=True).items():
                before = statuses[folder.id]
                status = statuses[folder.id] = read_status(before.run, before.folder, job)
                if seen.state != "ended" and not status.result:
                    status.state, status.error = seen.state, None
        except Unreachable as problem:
            if not tolerate:
                raise
            tolerate(problem)
    doubt_short_runs(statuses.values())
    driven = {run for inbox in Inbox.of_live_drivers(root) for run in inbox.in_call(statuses)}
    for id, status in statuses.items():
        if (sent := status.job) and sent.waits and status.state != "queued" and id not in driven:
            status.job = replace(sent, waits=None)  # nobody is trying to submit it any more
        parent = statuses.get(status.run.parent_id or "")
        if parent and status.state == "pending" and parent.error and parent.state != "interrupted":
            status.error = f"it is blocked by {parent.run}"
            status.trainable = parent.trainable
    return list(statuses.values())


def seconds_between_surveys(statuses: Iterable[Status]) -> float:
    """A queue is shared, so whoever watches asks it no more often than the driver does."""
    jobs = (status.job for status in statuses if status.job and not status.job.ended)
    return max((float(job.where.get(PAUSE, 15)) for job in jobs), default=0)


def _open_jobs(statuses: Iterable[Status], backend: str) -> dict[JobFolder, Job]:
    return {
        status.folder: status.job
        for status in statuses
        if status.job and status.job.backend == backend and not status.job.ended
    }


def follow(
    backend: str, jobs: Mapping[JobFolder, Job], fetch_live: bool
) -> dict[JobFolder, tuple[Job, JobState]]:
    """The jobs' records as they should now read. Only a driver stores them."""
    if not jobs:
        return {}
    queue, news = queue_of(backend), {}
    for folder, seen in queue.look(jobs).items():
        job, ended = replace(jobs[folder], id=seen.id), seen.state == "ended"
        if seen.id:
            job.waits = seen.account if seen.state == "queued" and seen.account else None
        if ended or (fetch_live and seen.state == "running"):
            queue.fetch(folder, job, ended)
        news[folder] = (_closed(folder, job, seen) if ended else job), seen
    return news


def _closed(folder: JobFolder, job: Job, seen: JobState) -> Job:
    attempts = folder.read_attempts()
    own = attempts[job.attempts :]
    if not own and job.id and folder.id in stop_requests(folder.root):
        seen = JobState(seen.id, "ended", "it was stopped by `rlgrid stop`", "interrupted")
    elif not own and job.seat and not seen.verdict and (said := last_lines(folder.runner_log, 1)):
        seen = replace(seen, account=said[0])  # the job's own log speaks of many runs
    verdict = job.verdict or seen.verdict
    if not verdict and not any(mark.exists() for mark in folder.end_marks):
        if not own:
            verdict = "failed" if job.id else None  # it never got as far as the trainer
        elif own[-1].outcome == "running":
            verdict = "interrupted"
    closed = replace(job, ended=True, attempts=len(attempts), verdict=verdict)
    return replace(closed, cause=seen.account if verdict else None, fault=seen.fault)
