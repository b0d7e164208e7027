"""Submitting a job to Batch, with the settings of Snakemake's plugin."""

import math
import os
import re
import shlex
import time
from functools import cache
from typing import Any, ClassVar

from snakemake_executor_plugin_aws_batch import Executor

from rlgrid import UserError
from rlgrid.backends.base import Backend
from rlgrid.backends.batch import archives, queue
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.copies import BACKEND, CopyChooser
from rlgrid.backends.batch.ownership import become_owner, is_ours
from rlgrid.backends.batch.packs import S3Pack
from rlgrid.backends.packing import Pack
from rlgrid.backends.patches.defaults import default_resources
from rlgrid.backends.patches.tools import overrides
from rlgrid.backends.queues import Refused, Unreachable
from rlgrid.backends.remote.cancelling import QueueExecutor
from rlgrid.files import fingerprint
from rlgrid.runs.commits import head_commit
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run
from rlgrid.study import DEFAULT_FILE

PLACEHOLDER = "FILL-IN"
DEFAULT_MINUTES = 24 * 60
DEFAULT_MIB = 2048
UPLOAD_SECONDS = 300  # for the last push, after the trainer has been stopped
DEFINITIONS = "snakejob-def-train-"  # users' IAM policies allow this name, also for evaluations


class BatchExecutor(QueueExecutor, Executor):
    backend = BACKEND
    data: ClassVar[archives.DataArchive]

    @overrides
    def __post_init__(self) -> None:
        """Set up without the plugin's client, which would keep its first credentials for ever."""
        self.settings = self.workflow.executor_settings
        self.image = self.workflow.remote_execution_settings.container_image
        self.store = _store(self.workflow, self.settings)
        self.root = self.data.root
        self.copies = CopyChooser(self.store, become_owner(self.root), head_commit(self.root))
        self._upload_snapshot = cache(archives.upload_snapshot)
        self.definitions: dict[JobFolder, str] = {}  # the ARNs of those that we have registered

    def submit(self, pack: Pack) -> str | None:
        copies = self._hand_over(pack)
        if not copies:
            return None
        with reaching_aws():
            options = self._upload_inputs(pack, copies)
            request = self._job_request(pack, options)
            sent = {"queue": request["jobQueue"], "name": request["jobName"]}
            sent["sent"] = str(time.time())
            self.record_submission(pack, lambda f: self.copies.where(copies[f.id][0]) | sent)
            # Were boto3 to repeat a call whose answer was lost, it would send a second job.
            return str(client("batch", self.store.region, tries=1).submit_job(**request)["jobId"])

    def _hand_over(self, pack: Pack) -> dict[str, list[str]]:
        """Upload the folders that the pack works on and reads.

        Return by id the names of the copies: the folder's own, and then those that it needs.
        Jobs that are already finished in S3, or whose upload fails, are reported and dropped.
        """
        copies = {}
        for job in pack.jobs:
            folder = self.folder(job)
            try:
                with reaching_aws():
                    recipe = self._recipe(folder, pack)
                    self.copies.take_finished(folder, recipe)
                    if not folder.goal.exists():
                        mirror = self.copies.hand_over(folder, recipe)
                        needs = [self.copies.share(needed) for needed in folder.needs()]
                        copies[folder.id] = [mirror.copy, *needs]
                        continue
                self._report_finished(job)
            except (Unreachable, Refused):
                raise
            except (UserError, OSError) as error:
                self._fail(job, str(error), "failed")
            pack.drop(job)
        return copies

    def _recipe(self, folder: JobFolder, pack: Pack) -> str:
        """Return the digest of the job's code, data, image and parents. See copies.py."""
        parents = [[attempt.token for attempt in f.read_attempts()] for f in folder.needs()]
        image = pack.first_job.resources.get("aws_job_definition") or self.image
        code = folder.code and folder.code["version"]
        return fingerprint(code, self.data.digest, image, parents)[:16]

    def _upload_inputs(self, pack: Pack, copies: dict[str, list[str]]) -> list[str]:
        """Upload the data, the code and a pack's plan. Return the job's options that name them."""
        options = []
        if archive := self.data.upload(self.store):
            options += ["--data", archive]
        for snapshot in sorted(filter(None, {self.folder(job).snapshot for job in pack.jobs})):
            options += ["--snapshot", self._upload_snapshot(self.store, self.root, snapshot)]
        if secret := pack.resources.get("aws_secret"):
            options += ["--secret", secret]
        if pack.is_single:
            [(copy, *needs)] = copies.values()
            return [*options, "--copy", copy, *(f"--needs={name}" for name in needs)]
        S3Pack(self.store, pack.name).write_plan(pack.plan() | {"copies": copies})
        return options

    def _job_request(self, pack: Pack, options: list[str]) -> dict[str, Any]:
        """Return the arguments of SubmitJob. Register a definition unless the profile names one."""
        resources = pack.resources
        folders = [self.folder(job) for job in pack.jobs]
        seconds = 60 * resources.get("runtime", DEFAULT_MINUTES)
        timeout = seconds + math.ceil(self.stop_timeout(pack)) + UPLOAD_SECONDS
        command = f"{self.command(pack)} {shlex.join(options)} --stop-after {seconds}"
        memory = int(resources.get("mem_mb") or DEFAULT_MIB * pack.lanes)
        asked = {"VCPU": int(resources["_cores"]), "MEMORY": memory, "GPU": int(resources["gpu"])}
        container = {
            "command": ["/bin/bash", "-c", command],
            "resourceRequirements": [{"type": k, "value": str(n)} for k, n in asked.items() if n],
        }
        token = os.urandom(8).hex()
        name = folders[0].id if pack.is_single else pack.name
        request = {
            "jobName": re.sub(r"[^\w-]", "_", f"rlgrid-{name}")[:110] + f"-{token}",
            "jobQueue": self.settings.job_queue,
            "timeout": {"attemptDurationSeconds": timeout},
        }
        if tags := self.settings.tags:
            request |= {"tags": tags, "propagateTags": True}  # the cost arises in the job's task
        if share := resources.get("aws_share"):
            request["shareIdentifier"] = str(share)
        if named := resources.get("aws_job_definition"):
            once = {"retryStrategy": {"attempts": 1}}  # retries are the driver's
            return request | once | {"jobDefinition": named, "containerOverrides": container}
        for folder in folders:
            self._release(folder)  # a failed submission may have left a definition behind
        container |= {"image": self.image, "jobRoleArn": self.settings.job_role}
        # Docker's 64 MB would kill torch's workers. Only the pages in use count as memory.
        container |= {"linuxParameters": {"sharedMemorySize": memory}}
        registered = client("batch", self.store.region).register_job_definition(
            jobDefinitionName=DEFINITIONS + token,
            type="container",
            containerProperties=container,
            platformCapabilities=["EC2"],
            tags=tags or {},
            **{"schedulingPriority": 0} if share else {},  # a fair-share queue insists on one
        )
        self.definitions |= dict.fromkeys(folders, registered["jobDefinitionArn"])
        return request | {"jobDefinition": registered["jobDefinitionArn"]}

    @overrides
    def _open_record(self, folder: JobFolder) -> Job | None:
        """Return the open record only if its job is ours. Download what another's has pushed."""
        record = super()._open_record(folder)
        if record and not is_ours(record, self.copies.owner):
            queue.fetch(folder, record, ended=True)  # our own job goes on from there
            return None
        return record

    @overrides
    def _release(self, folder: JobFolder) -> None:
        """Deregister the definition of the folder's job, once no run of its pack needs it."""
        definition = self.definitions.pop(folder, None)
        if definition and definition not in list(self.definitions.values()):  # a pack's is shared
            queue.deregister(self.store.region, definition)


class Batch(Backend):
    place = "on AWS Batch"
    shares_files = False

    def executor(self) -> type:
        return type("BatchExecutor", (BatchExecutor,), {"data": self._data})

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
        self._data = archives.DataArchive(self.root, to_train, to_evaluate, study_files)
        try:  # so that a wrong bucket is refused before any job is sent
            with reaching_aws():
                store.s3.list_objects_v2(Bucket=store.bucket, Prefix=store.key(""), MaxKeys=1)
        except Unreachable:
            if not self.waits_out_outages:
                raise
        command = ["python", "-P", "-m", "rlgrid.backends.batch.container"]
        return shlex.join([*command, "--store", store.url, "--region", store.region])


def _check_profile(workflow: Any, settings: Any) -> None:
    """Raise a UserError if the profile is not filled in, or would store secrets as text."""
    remote = workflow.remote_execution_settings
    values = {
        "aws-batch-region": settings.region,
        "aws-batch-job-queue": settings.job_queue,
        "default-storage-prefix (the bucket)": _store(workflow, settings).url,
    }
    if "aws_job_definition" not in set(default_resources(workflow)):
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
