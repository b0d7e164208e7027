"""The `Queue` of AWS Batch: our jobs there, and their folders in S3."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rlgrid.backends.batch import reasons
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.mirror import S3Mirror
from rlgrid.backends.batch.ownership import is_ours, owner, resets
from rlgrid.backends.batch.packs import S3Pack
from rlgrid.backends.packed_runs import PackedRuns
from rlgrid.backends.queues import Jobs, JobState, Refused, Unreachable
from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job

MOST_IDS_PER_CALL = 100
UNLISTED_SECONDS = 300  # for so long after its submission, DescribeJobs may lack a job
PACKED = PackedRuns(lambda _, job, pack: S3Pack(_store(job), pack))


def look(jobs: Jobs) -> dict[JobFolder, JobState]:
    return PACKED.states(_ours(jobs), _whole_jobs(jobs))


def _whole_jobs(jobs: Jobs) -> dict[JobFolder, JobState]:
    """Return the state of each record's Batch job, which for a run in a pack is the pack's."""
    ours = _ours(jobs)
    with reaching_aws(final=Unreachable):
        without_id = {job.where.get("name"): job for job in ours.values() if not job.id}
        by_name = {name: _find(job) for name, job in without_id.items()}
        ids = {folder: job.id or by_name[job.where.get("name")] for folder, job in ours.items()}
        regions = {id: ours[folder].where["region"] for folder, id in ids.items() if id}
        found = _describe(regions)
        # One answer may lack a job that exists, so ask for those a second time.
        found |= _describe({id: region for id, region in regions.items() if id not in found})
    states = {folder: _job_state(ours[folder], id, found.get(id)) for folder, id in ids.items()}
    return {folder: states.get(folder) or _not_ours(job) for folder, job in jobs.items()}


def fetch(folder: JobFolder, job: Job, ended: bool) -> None:
    """Pull the folder from S3. While its job runs, leave out the work, which may be gigabytes."""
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


def stop(jobs: Jobs) -> None:
    """Terminate waiting jobs. Ask the others through S3, as terminating leaves 30 s to save."""
    seen = _whole_jobs(jobs)
    live = {f: replace(job, id=seen[f].id) for f, job in jobs.items() if seen[f].state != "ended"}
    with reaching_aws(final=Unreachable):
        shared = PACKED.needed_by_others(live)
        waiting = {f for f in live if seen[f].state == "queued" and f not in shared}
        _terminate((live[folder] for folder in waiting), "rlgrid stop")
        _ask_to_stop({folder: job for folder, job in live.items() if folder not in waiting})


def cancel(jobs: Jobs) -> None:
    """Terminate the jobs. In a pack that has other runs, stop only these runs."""
    ours = _ours(jobs)
    with reaching_aws(final=Unreachable):
        shared = PACKED.needed_by_others(ours)
        _ask_to_stop(shared)
        _terminate((job for f, job in ours.items() if f not in shared), "cancelled by rlgrid")


def _ask_to_stop(jobs: Jobs) -> None:
    PACKED.cancel(jobs)
    for folder, seen in look(jobs).items():
        if seen.id and seen.state == "running":
            _mirror(folder, jobs[folder]).ask_to_stop(seen.id)


def forget(folder: JobFolder, job: Job) -> None:
    """Erase our own copy, and keep the run from being taken from another folder's.

    A copy that rlgrid 0.1 made stays, since any folder may rely on it.
    """
    if not isinstance(folder, CheckupFolder):  # a checkup needs no note: its id is never reused
        resets(folder.root).add(folder.id)
    if job.where.get("copy") and is_ours(job, owner(folder.root)):
        with reaching_aws(final=Unreachable):
            _mirror(folder, job).erase()


def deregister(region: str, definition: str) -> None:
    """Deregister a job's definition, ignoring errors: one that stays behind does no harm."""
    with suppress(Unreachable, Refused), reaching_aws():
        client("batch", region).deregister_job_definition(jobDefinition=definition)


def _ours(jobs: Jobs) -> dict[JobFolder, Job]:
    owners = {root: owner(root) for root in {folder.root for folder in jobs}}
    return {folder: job for folder, job in jobs.items() if is_ours(job, owners[folder.root])}


def _mirror(folder: JobFolder, job: Job) -> S3Mirror:
    return S3Mirror(_store(job), folder, job.where.get("copy", ""))


def _store(job: Job) -> Store:
    return Store(job.where["url"], job.where["region"])


def _terminate(jobs: Iterable[Job], reason: str) -> None:
    for id, region in {job.id: job.where["region"] for job in jobs if job.id}.items():
        client("batch", region).terminate_job(jobId=id, reason=reason)


def _find(job: Job) -> str | None:
    """Return the id of a job whose submission got no answer, by its unique name, or None."""
    if "name" not in job.where:
        return None
    # If the user may not list jobs, return None. A second job is then sent, and awaits the lease.
    with suppress(Refused), reaching_aws():
        listed = client("batch", job.where["region"]).list_jobs(
            jobQueue=job.where["queue"],
            filters=[{"name": "JOB_NAME", "values": [job.where["name"]]}],
        )
        return next((summary["jobId"] for summary in listed["jobSummaryList"]), None)
    return None


def _describe(regions: dict[str, str]) -> dict[str | None, Any]:
    """Return Batch's details of each job, by id. `regions` gives each id's region."""
    found: dict[str | None, Any] = {}
    for region in set(regions.values()):
        ids = [id for id in regions if regions[id] == region]
        for start in range(0, len(ids), MOST_IDS_PER_CALL):
            some = ids[start : start + MOST_IDS_PER_CALL]
            described = client("batch", region).describe_jobs(jobs=some)["jobs"]
            found |= {details["jobId"]: details for details in described}
    return found


def _not_ours(job: Job) -> JobState:
    """Return the state of a job that is not this folder's to follow, and so counts as ended."""
    if not job.id:
        return JobState(None, "ended")
    explanation = f"Batch job {job.id} belongs to the folder from which this one was copied"
    return JobState(job.id, "ended", explanation, "interrupted")


def _job_state(job: Job, id: str | None, details: dict[str, Any] | None) -> JobState:
    if details is None:
        if id and abs(time.time() - float(job.where.get("sent", 0))) < UNLISTED_SECONDS:
            return JobState(id, "queued", "Batch does not list the job yet.")
        return JobState(id, "ended", f"Batch no longer knows job {id}")  # it forgets in a week
    if details["status"] == "RUNNING":
        return JobState(id, "running")
    if details["status"] not in ("SUCCEEDED", "FAILED"):
        # A reason may linger from the time when the job was RUNNABLE.
        reason = details.get("statusReason", "") if details["status"] != "STARTING" else ""
        return JobState(id, "queued", *reasons.waiting(reason))
    explanation, verdict, fault = reasons.ending(details)
    return JobState(id, "ended", f"Batch job {id} ended: {explanation}", verdict, fault)
