"""Submitting a job to Batch, with the settings of Snakemake's plugin."""

import json
import math
import os
import re
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

from snakemake_executor_plugin_aws_batch import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid import UserError
from rlgrid.backends import patches
from rlgrid.backends.base import Backend
from rlgrid.backends.batch import queue, reasons, sources
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.copies import BACKEND, Copies
from rlgrid.backends.batch.ownership import become_owner, is_ours
from rlgrid.backends.patches import overrides
from rlgrid.backends.queues import Unreachable
from rlgrid.backends.remote import FollowingExecutor
from rlgrid.files import fingerprint
from rlgrid.runner.provenance import CODE_VERSION
from rlgrid.runs.commits import code_version
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.run import Run
from rlgrid.study import DEFAULT_FILE

PLACEHOLDER = "FILL-IN"
DEFAULT_MINUTES, DEFAULT_MIB = 24 * 60, 2048
UPLOAD_SECONDS = 300  # for the last push, after the trainer has been stopped
DEFINITIONS = "snakejob-def-train-"  # users' IAM policies allow this name, also for evaluations


class BatchExecutor(FollowingExecutor, Executor):
    backend = BACKEND
    shipment: ClassVar[sources.Shipment]

    @overrides
    def __post_init__(self) -> None:
        """In place of the plugin's, whose client would keep its first credentials for ever."""
        self.settings = self.workflow.executor_settings
        self.image = self.workflow.remote_execution_settings.container_image
        self.store = _store(self.workflow, self.settings)
        root = self.shipment.root
        self.copies = Copies(self.store, become_owner(root), code_version(root))
        self._upload_snapshot = cache(sources.upload_snapshot)
        self.definitions: dict[JobFolder, str] = {}

    def submit(self, job: Any, folder: JobFolder) -> None:
        resources = dict(job.resources.items())
        recipe = self._recipe(folder, resources)
        with reaching_aws():
            self.copies.take_finished(folder, recipe)
            if folder.goal.exists():
                self._amend(folder, ended=True, waits=None)
                self.report_job_success(SubmittedJobInfo(job))
                return
            mirror = self.copies.hand_over(folder, recipe)
            options = ["--copy", mirror.copy, *self._inputs(folder, resources)]
            request = self._request(job, folder, resources, options)
            where = {"queue": request["jobQueue"], "name": request["jobName"]}
            self.submitting(folder, self.copies.where(mirror) | where | {"sent": str(time.time())})
            # Were boto3 to repeat a call whose answer was lost, it would send a second job.
            submitted = client("batch", self.store.region, tries=1).submit_job(**request)
        self.report_job_submission(SubmittedJobInfo(job, submitted["jobId"]))

    def _recipe(self, folder: JobFolder, resources: dict[str, Any]) -> str:
        parents = [[attempt.token for attempt in f.read_attempts()] for f in folder.needs()]
        image = resources.get("aws_job_definition") or self.image
        return fingerprint(folder.snapshot, self.shipment.data, image, parents)[:16]

    def _inputs(self, folder: JobFolder, resources: dict[str, Any]) -> list[str]:
        """Uploads what the job reads, and returns the options that name it."""
        options = []
        for needed in folder.needs():
            options += ["--needs", self.copies.share(needed)]
        if archive := self.shipment.upload(self.store):
            options += ["--sources", archive]
        if snapshot := folder.snapshot:
            options += ["--snapshot", self._upload_snapshot(self.store, folder.root, snapshot)]
        if secret := resources.get("aws_secret"):
            options += ["--secret", secret]
        return options

    def _request(
        self, job: Any, folder: JobFolder, resources: dict[str, Any], options: list[str]
    ) -> dict[str, Any]:
        seconds = 60 * resources.get("runtime", DEFAULT_MINUTES)
        timeout = seconds + math.ceil(folder.stop_timeout) + UPLOAD_SECONDS
        command = f"{self.format_job_exec(job)} {shlex.join(options)} --stop-after {seconds}"
        memory = int(resources.get("mem_mb") or DEFAULT_MIB)
        asked = {"VCPU": int(resources["_cores"]), "MEMORY": memory, "GPU": int(resources["gpu"])}
        container = {
            "command": ["/bin/bash", "-c", command],
            # Never --envvars, which would be stored as text.
            "environment": [{"name": CODE_VERSION, "value": json.dumps(self.copies.commit)}],
            "resourceRequirements": [{"type": k, "value": str(n)} for k, n in asked.items() if n],
        }
        token = os.urandom(8).hex()
        request = {
            "jobName": re.sub(r"[^\w-]", "_", f"rlgrid-{folder.id}")[:110] + f"-{token}",
            "jobQueue": self.settings.job_queue,
            "timeout": {"attemptDurationSeconds": timeout},
        }
        if named := resources.get("aws_job_definition"):
            once = {"retryStrategy": {"attempts": 1}}  # retries are the driver's
            return request | once | {"jobDefinition": named, "containerOverrides": container}
        self._deregister(folder)  # that of a submission that failed
        container |= {"image": self.image, "jobRoleArn": self.settings.job_role}
        # Docker's 64 MB would kill torch's workers. Only the pages in use count as memory.
        container |= {"linuxParameters": {"sharedMemorySize": memory}}
        registered = client("batch", self.store.region).register_job_definition(
            jobDefinitionName=DEFINITIONS + token,
            type="container",
            containerProperties=container,
            platformCapabilities=["EC2"],
            tags=self.settings.tags if isinstance(self.settings.tags, dict) else {},
        )
        self.definitions[folder] = registered["jobDefinitionArn"]
        return request | {"jobDefinition": self.definitions[folder]}

    @overrides
    def _already_sent(self, folder: JobFolder) -> str | None:
        record = self._record(folder)
        if not is_ours(record, self.copies.owner):
            if not record.ended and record.backend == self.backend:
                queue.fetch(folder, record, ended=True)  # our own job goes on from there
            return None
        if not record.ended and "owner" not in record.where:  # or a copy could adopt it too
            self._amend(folder, where=record.where | {"owner": self.copies.owner})
        return super()._already_sent(folder)

    @overrides
    def _report_end(self, folder: JobFolder, info: SubmittedJobInfo) -> None:
        self._deregister(folder)
        cause = self._record(folder).cause or ""
        if not cause.endswith(reasons.OUTAGE):
            super()._report_end(folder, info)
            return
        self.logger.warning(f"{cause}. It is sent again, and uses no retry.")
        del self._open[folder]
        self._submissions.add(info.job)

    @overrides
    def _fail(self, job: Any, *why: Any) -> None:
        self._deregister(self.folder(job))
        super()._fail(job, *why)

    @overrides
    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        ids = {self.folder(info.job): info.external_jobid for info in active_jobs}
        queue.cancel({folder: replace(self._record(folder), id=id) for folder, id in ids.items()})
        for folder in ids:
            self._deregister(folder)

    def _deregister(self, folder: JobFolder) -> None:
        if definition := self.definitions.pop(folder, None):
            queue.deregister(self.store.region, definition)


class Batch(Backend):
    shares_files = False

    def executor(self) -> type:
        return type("BatchExecutor", (BatchExecutor,), {"shipment": self._shipment})

    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        workflow, settings = self.execution.workflow, self.execution.settings
        _check_profile(workflow, settings)
        for run in to_train:
            if run.nodes > 1:
                raise UserError(f"{run} asks for {run.nodes} nodes, but a Batch job has one.")
        for run in [*to_train, *to_evaluate]:
            if run.trainer["conda"] or run.trainer["container"]:
                raise UserError(
                    f"trainers.{run.trainer['name']}: on Batch, a trainer runs in the profile's "
                    "`container-image`. Install it there, and drop `conda` and `container`."
                )
        store = _store(workflow, settings)
        study_files = [DEFAULT_FILE, *workflow.config_settings.configfiles]
        self._shipment = sources.Shipment(self.root, to_train, to_evaluate, study_files)
        with suppress(*[Unreachable] * self.sits_out_outages), reaching_aws():
            store.s3.list_objects_v2(Bucket=store.bucket, Prefix=store.key(""), MaxKeys=1)
        command = ["python", "-P", "-m", "rlgrid.backends.batch.container"]
        return shlex.join([*command, "--store", store.url, "--region", store.region])


def _check_profile(workflow: Any, settings: Any) -> None:
    remote = workflow.remote_execution_settings
    values = {
        "aws-batch-region": settings.region,
        "aws-batch-job-queue": settings.job_queue,
        "default-storage-prefix (the bucket)": _store(workflow, settings).url,
    }
    if "aws_job_definition" not in set(patches.default_resources(workflow)):
        values["aws-batch-job-role"] = settings.job_role
        # Snakemake's own image, which is the default, has no rlgrid.
        values["container-image"] = re.sub(r"^snakemake/snakemake.*", "", remote.container_image)
    if missing := [key for key, value in values.items() if PLACEHOLDER in (value or PLACEHOLDER)]:
        raise UserError(f"profiles/aws-batch/config.yaml: fill in {', '.join(missing)}.")
    if names := [*remote.envvars, *workflow.envvars]:
        raise UserError(
            f"envvars would put {', '.join(names)} into Batch's job definitions as plain text. "
            "Use the profile's `aws_secret` or the trainer's `environ` instead."
        )


def _store(workflow: Any, settings: Any) -> Store:
    return Store(workflow.storage_settings.default_storage_prefix, settings.region)
