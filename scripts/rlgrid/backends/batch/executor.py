"""Submitting a job to Batch, with the settings of Snakemake's plugin."""

import json
import math
import os
import re
import shlex
import time
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar, NamedTuple

from snakemake_executor_plugin_aws_batch import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid import UserError
from rlgrid.backends import patches
from rlgrid.backends.base import Backend
from rlgrid.backends.batch import queue, sources
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.board import S3Board
from rlgrid.backends.batch.copies import BACKEND, Copies
from rlgrid.backends.batch.mirror import Mirror
from rlgrid.backends.batch.ownership import become_owner, is_ours
from rlgrid.backends.packing import Pack
from rlgrid.backends.patches import overrides
from rlgrid.backends.queues import Refused, Unreachable
from rlgrid.backends.remote import FollowingExecutor
from rlgrid.files import fingerprint
from rlgrid.runner.provenance import CODE_VERSION
from rlgrid.runs.commits import code_version
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run
from rlgrid.study import DEFAULT_FILE

PLACEHOLDER = "FILL-IN"
DEFAULT_MINUTES, DEFAULT_MIB = 24 * 60, 2048
UPLOAD_SECONDS = 300  # for the last push, after the trainer has been stopped
DEFINITIONS = "snakejob-def-train-"  # users' IAM policies allow this name, also for evaluations


class Order(NamedTuple):
    mirror: Mirror
    needs: list[str]  # the copy of each folder that it reads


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

    def submit(self, pack: Pack) -> str | None:
        orders = self._hand_over(pack)
        if not orders:
            return None
        with reaching_aws():
            options = self._options(pack, orders)
            request = self._request(pack, options)
            sent = {"queue": request["jobQueue"], "name": request["jobName"]}
            sent["sent"] = str(time.time())
            self.submitting(pack, lambda folder: self.copies.where(orders[folder].mirror) | sent)
            # Were boto3 to repeat a call whose answer was lost, it would send a second job.
            return str(client("batch", self.store.region, tries=1).submit_job(**request)["jobId"])

    def _hand_over(self, pack: Pack) -> dict[JobFolder, Order]:
        """Uploads the folders that the job reads. It drops those that turn out to need no job."""
        orders = {}
        for job in pack.jobs:
            folder = self.folder(job)
            try:
                with reaching_aws():
                    self.copies.take_finished(folder, recipe := self._recipe(folder, pack))
                    if not folder.goal.exists():
                        mirror = self.copies.hand_over(folder, recipe)
                        orders[folder] = Order(mirror, list(map(self.copies.share, folder.needs())))
                        continue
                self._amend(folder, ended=True, waits=None)
                self.report_job_success(SubmittedJobInfo(job))
            except (Unreachable, Refused):
                raise
            except (UserError, OSError) as error:
                self._fail(job, str(error), "failed")
            pack.drop(job)
        return orders

    def _recipe(self, folder: JobFolder, pack: Pack) -> str:
        parents = [[attempt.token for attempt in f.read_attempts()] for f in folder.needs()]
        image = pack.lead.resources.get("aws_job_definition") or self.image
        return fingerprint(
            folder.code and folder.code["version"], self.shipment.data, image, parents
        )[:16]

    def _options(self, pack: Pack, orders: dict[JobFolder, Order]) -> list[str]:
        """Uploads the code and data, and returns the options that name all that the job reads."""
        options = []
        if archive := self.shipment.upload(self.store):
            options += ["--sources", archive]
        for snapshot in sorted({snapshot for folder in orders if (snapshot := folder.snapshot)}):
            uploaded = self._upload_snapshot(self.store, self.shipment.root, snapshot)
            options += ["--snapshot", uploaded]
        if secret := pack.resources.get("aws_secret"):
            options += ["--secret", secret]
        copies = {folder.id: [order.mirror.copy, *order.needs] for folder, order in orders.items()}
        if pack.is_single:
            ((copy, *needs),) = copies.values()
            return [*options, "--copy", copy, *(f"--needs={name}" for name in needs)]
        S3Board(self.store, pack.name).write_plan(pack.plan() | {"copies": copies})
        return options

    def _request(self, pack: Pack, options: list[str]) -> dict[str, Any]:
        resources, folders = pack.resources, list(map(self.folder, pack.jobs))
        seconds = 60 * resources.get("runtime", DEFAULT_MINUTES)
        timeout = seconds + math.ceil(self.stop_timeout(pack)) + UPLOAD_SECONDS
        command = f"{self.command(pack)} {shlex.join(options)} --stop-after {seconds}"
        memory = int(resources.get("mem_mb") or DEFAULT_MIB * pack.lanes)
        asked = {"VCPU": int(resources["_cores"]), "MEMORY": memory, "GPU": int(resources["gpu"])}
        container = {
            "command": ["/bin/bash", "-c", command],
            # Never --envvars, which would be stored as text.
            "environment": [{"name": CODE_VERSION, "value": json.dumps(self.copies.commit)}],
            "resourceRequirements": [{"type": k, "value": str(n)} for k, n in asked.items() if n],
        }
        token, name = os.urandom(8).hex(), folders[0].id if pack.is_single else pack.name
        request = {
            "jobName": re.sub(r"[^\w-]", "_", f"rlgrid-{name}")[:110] + f"-{token}",
            "jobQueue": self.settings.job_queue,
            "timeout": {"attemptDurationSeconds": timeout},
        }
        if tags := self.settings.tags:
            request |= {"tags": tags, "propagateTags": True}  # to its task, which is what costs
        if share := resources.get("aws_share"):
            request["shareIdentifier"] = str(share)
        if named := resources.get("aws_job_definition"):
            once = {"retryStrategy": {"attempts": 1}}  # retries are the driver's
            return request | once | {"jobDefinition": named, "containerOverrides": container}
        for folder in folders:
            self._deregister(folder)  # that of a submission that failed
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
        record = self._record(folder)
        if not is_ours(record, self.copies.owner):
            if not record.ended and record.backend == self.backend:
                queue.fetch(folder, record, ended=True)  # our own job goes on from there
            return None
        if not record.ended and "owner" not in record.where:  # or a copy could adopt it too
            self._amend(folder, where=record.where | {"owner": self.copies.owner})
        return super()._open_record(folder)

    @overrides
    def _report_end(self, folder: JobFolder, info: SubmittedJobInfo) -> None:
        self._deregister(folder)
        super()._report_end(folder, info)

    @overrides
    def _fail(self, job: Any, *why: Any) -> None:
        self._deregister(self.folder(job))
        super()._fail(job, *why)

    @overrides
    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        queue.cancel(jobs := self.records_of(active_jobs))
        for folder in jobs:
            self._deregister(folder)

    def _deregister(self, folder: JobFolder) -> None:
        definition = self.definitions.pop(folder, None)
        if definition and definition not in list(self.definitions.values()):  # a pack's is shared
            queue.deregister(self.store.region, definition)


class Batch(Backend):
    shares_files = False

    def executor(self) -> type:
        return type("BatchExecutor", (BatchExecutor,), {"shipment": self._shipment})

    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        workflow, settings = self.execution.workflow, self.execution.settings
        _check_profile(workflow, settings)
        self.resources.check_packing()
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
