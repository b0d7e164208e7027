"""Our jobs in AWS Batch, and their folders in S3."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.mirror import Mirror
from rlgrid.backends.queues import JobState, Unreachable
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job, Verdict

MOST_IDS_PER_CALL = 100


def look(jobs: Mapping[JobFolder, Job]) -> dict[JobFolder, JobState]:
    ids_by_region = defaultdict(list)
    for job in jobs.values():
        if job.id:
            ids_by_region[job.where["region"]].append(job.id)
    found: dict[str | None, Any] = {}
    with reaching_aws():
        for region, ids in ids_by_region.items():
            for start in range(0, len(ids), MOST_IDS_PER_CALL):
                some = ids[start : start + MOST_IDS_PER_CALL]
                described = client("batch", region).describe_jobs(jobs=some)["jobs"]
                found |= {details["jobId"]: details for details in described}
    return {folder: _job_state(job.id, found.get(job.id)) for folder, job in jobs.items()}


def fetch(folder: JobFolder, job: Job, ended: bool) -> None:
    """While a job runs, its logs and records suffice; its checkpoints may be gigabytes."""
    mirror, lock = Mirror(Store(**job.where), folder), folder.lock()
    if not lock.try_acquire("a download from S3"):
        if ended:
            raise Unreachable(f"{folder.id} is in use by {lock.holder()}.")
        return
    try:
        with reaching_aws():
            if ended and job.id:
                mirror.manifest.break_lease(job.id)
            mirror.pull(with_work=ended)
    finally:
        lock.release()


def stop(jobs: Mapping[JobFolder, Job]) -> None:
    """A running job is asked through S3: once terminated, it would have only 30 s to save."""
    with reaching_aws():
        for folder, seen in look(jobs).items():
            store = Store(**jobs[folder].where)
            if seen.id and seen.state == "queued":
                client("batch", store.region).terminate_job(jobId=seen.id, reason="rlgrid stop")
            elif seen.id and seen.state == "running":
                Mirror(store, folder).ask_to_stop(seen.id)


def forget(folder: JobFolder, job: Job) -> None:
    with reaching_aws():
        Mirror(Store(**job.where), folder).erase()


def deregister(region: str, definition: str) -> None:
    """Each job has a definition of its own. One that stays behind does no harm."""
    with suppress(Unreachable), reaching_aws():
        client("batch", region).deregister_job_definition(jobDefinition=definition)


def _job_state(job_id: str | None, details: dict[str, Any] | None) -> JobState:
    if details is None:  # Batch forgets a job after a week
        return JobState(job_id, "ended", f"Batch no longer knows job {job_id}")
    if details["status"] not in ("SUCCEEDED", "FAILED"):
        return JobState(job_id, "running" if details["status"] == "RUNNING" else "queued")
    container = details.get("container", {})
    reason = "; ".join(filter(None, [details.get("statusReason"), container.get("reason")]))
    verdict: Verdict | None = None
    if "OutOfMemory" in reason:
        reason, verdict = "it ran out of memory; raise `resources.mem`", "failed"
    elif details.get("isTerminated") or details.get("isCancelled"):
        verdict = "cancelled"
    elif reason.startswith("Host EC2") or "exceeded timeout" in reason:
        verdict = "interrupted"
    elif stream := container.get("logStreamName"):
        reason += f" (CloudWatch log stream {stream})"
    return JobState(job_id, "ended", f"Batch job {job_id} ended: {reason}", verdict)
