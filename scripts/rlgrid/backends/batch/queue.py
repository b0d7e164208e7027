"""Our jobs in AWS Batch, and their folders in S3."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rlgrid.backends.batch import reasons
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.board import S3Board
from rlgrid.backends.batch.mirror import Mirror
from rlgrid.backends.batch.ownership import is_ours, owner, resets
from rlgrid.backends.queues import JobState, Refused, Unreachable
from rlgrid.backends.seats import Seats
from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job

MOST_IDS_PER_CALL = 100
UNLISTED_SECONDS = 300  # for so long after its submission, DescribeJobs may lack a job
SEATS = Seats(lambda _, job, pack: S3Board(_store(job), pack))


def look(jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, JobState]:
    return SEATS.look(_ours(jobs), _whole_jobs(jobs))


def _whole_jobs(jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, JobState]:
    ours = _ours(jobs)
    with reaching_aws(final=Unreachable):
        nameless = {job.where.get("name"): job for job in ours.values() if not job.id}
        by_name = {name: _find(job) for name, job in nameless.items()}
        ids = {folder: job.id or by_name[job.where.get("name")] for folder, job in ours.items()}
        regions = {id: ours[folder].where["region"] for folder, id in ids.items() if id}
        found = _describe(regions)
        found |= _describe({id: region for id, region in regions.items() if id not in found})
    return {
        folder: _job_state(job, id := ids[folder], found.get(id))
        if folder in ours
        else _not_ours(job)
        for folder, job in jobs.items()
    }


def fetch(folder: JobFolder, job: Job, ended: bool) -> None:
    """While a job runs, its logs and records suffice; its checkpoints may be gigabytes."""
    if "url" not in job.where:
        return
    mirror, lock = _mirror(folder, job), folder.lock()
    if not lock.try_acquire("a download from S3"):
        if ended:
            raise Unreachable(f"{folder.id} is in use by {lock.holder()}.")
        return
    try:
        with reaching_aws(final=Unreachable):
            if ended and job.id and is_ours(job, owner(folder.root)):
                mirror.manifest.break_lease(job.id)
            mirror.pull(with_work=ended)
    finally:
        lock.release()


def stop(jobs: Mapping[JobFolder, Job]) -> None:
    """A running job is asked through S3: once terminated, it would have only 30 s to save."""
    seen = _whole_jobs(jobs)
    live = {f: replace(job, id=seen[f].id) for f, job in jobs.items() if seen[f].state != "ended"}
    with reaching_aws(final=Unreachable):
        shared = SEATS.needed_by_others(live)
        waiting = {f for f in live if seen[f].state == "queued" and f not in shared}
        _terminate((live[folder] for folder in waiting), "rlgrid stop")
        _ask_to_stop({folder: job for folder, job in live.items() if folder not in waiting})


def cancel(jobs: Mapping[JobFolder, Job]) -> None:
    ours = _ours(jobs)
    with reaching_aws(final=Unreachable):
        _ask_to_stop(shared := SEATS.needed_by_others(ours))
        _terminate((job for f, job in ours.items() if f not in shared), "called off by rlgrid")


def _ask_to_stop(jobs: Mapping[JobFolder, Job]) -> None:
    SEATS.call_off(jobs)
    for folder, seen in look(jobs).items():
        if seen.id and seen.state == "running":
            _mirror(folder, jobs[folder]).ask_to_stop(seen.id)


def forget(folder: JobFolder, job: Job) -> None:
    """A copy that another folder made stays. So does one of rlgrid 0.1, which any may have."""
    if not isinstance(folder, CheckupFolder):  # its id never comes again
        resets(folder.root).add(folder.id)
    if job.where.get("copy") and is_ours(job, owner(folder.root)):
        with reaching_aws(final=Unreachable):
            _mirror(folder, job).erase()


def deregister(region: str, definition: str) -> None:
    """Each job has a definition of its own. One that stays behind does no harm."""
    with suppress(Unreachable, Refused), reaching_aws():
        client("batch", region).deregister_job_definition(jobDefinition=definition)


def _ours(jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, Job]:
    owners = {root: owner(root) for root in {folder.root for folder in jobs}}
    return {folder: job for folder, job in jobs.items() if is_ours(job, owners[folder.root])}


def _mirror(folder: JobFolder, job: Job) -> Mirror:
    return Mirror(_store(job), folder, job.where.get("copy", ""))


def _store(job: Job) -> Store:
    return Store(job.where["url"], job.where["region"])


def _terminate(jobs: Iterable[Job], reason: str) -> None:
    for id, region in {job.id: job.where["region"] for job in jobs if job.id}.items():
        client("batch", region).terminate_job(jobId=id, reason=reason)


def _find(job: Job) -> str | None:
    """The job of a submission whose answer never arrived. No other has its name."""
    if "name" not in job.where:
        return None
    # If the user may not list jobs, a second one is sent, which waits for the lease.
    with suppress(Refused), reaching_aws():
        listed = client("batch", job.where["region"]).list_jobs(
            jobQueue=job.where["queue"],
            filters=[{"name": "JOB_NAME", "values": [job.where["name"]]}],
        )
        return next((summary["jobId"] for summary in listed["jobSummaryList"]), None)
    return None


def _describe(regions: dict[str, str]) -> dict[str | None, Any]:
    """`regions` is by job id."""
    ids_by_region = defaultdict(list)
    for id, region in regions.items():
        ids_by_region[region].append(id)
    found: dict[str | None, Any] = {}
    for region, ids in ids_by_region.items():
        for start in range(0, len(ids), MOST_IDS_PER_CALL):
            some = ids[start : start + MOST_IDS_PER_CALL]
            described = client("batch", region).describe_jobs(jobs=some)["jobs"]
            found |= {details["jobId"]: details for details in described}
    return found


def _not_ours(job: Job) -> JobState:
    if not job.id:
        return JobState(None, "ended")
    account = f"Batch job {job.id} belongs to the folder from which this one was copied"
    return JobState(job.id, "ended", account, "interrupted")


def _job_state(job: Job, id: str | None, details: dict[str, Any] | None) -> JobState:
    if details is None:
        if id and abs(time.time() - float(job.where.get("sent", 0))) < UNLISTED_SECONDS:
            return JobState(id, "queued", "Batch does not list the job yet.")
        return JobState(id, "ended", f"Batch no longer knows job {id}")  # as after a week
    if details["status"] == "RUNNING":
        return JobState(id, "running")
    if details["status"] not in ("SUCCEEDED", "FAILED"):
        # A reason may linger from the time when the job was RUNNABLE.
        reason = details.get("statusReason", "") if details["status"] != "STARTING" else ""
        return JobState(id, "queued", *reasons.waiting(reason))
    account, verdict, fault = reasons.ending(details)
    return JobState(id, "ended", f"Batch job {id} ended: {account}", verdict, fault)
