"""Submitting a run through the Batch plugin."""

import json
import math
import re
import shlex
from dataclasses import replace
from functools import cache
from typing import Any

from snakemake_executor_plugin_aws_batch import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid import UserError
from rlgrid.backends import patches
from rlgrid.backends.base import Backend
from rlgrid.backends.batch import queue, sources
from rlgrid.backends.batch.aws import Store, reaching_aws
from rlgrid.backends.batch.mirror import Mirror
from rlgrid.backends.patches import overrides
from rlgrid.backends.remote import FollowingExecutor
from rlgrid.backends.stage import job_id
from rlgrid.runner.provenance import CODE_VERSION
from rlgrid.runs.commits import code_version
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run

PLACEHOLDER = "FILL-IN"
DEFAULT_MINUTES = 24 * 60
UPLOAD_SECONDS = 300  # for the last push, after the trainer has been stopped


class JobBuilder(patches.ExactJobBuilder):
    @overrides
    def build_job_definition(self) -> tuple[dict[str, Any], str]:
        definition, _ = super().build_job_definition()
        return definition, re.sub(r"[^\w-]", "_", f"rlgrid-{job_id(self.job)}")[:128]


class BatchExecutor(FollowingExecutor, Executor):
    backend = "aws-batch"

    @overrides
    def __post_init__(self) -> None:
        super().__post_init__()
        self.store = _store(self.workflow, self.settings)
        self.code_version = json.dumps(code_version(self.workflow.workdir_init))
        self._upload_snapshot = cache(sources.upload_snapshot)
        self.definitions: dict[JobFolder, str] = {}
        # The plugin makes every container privileged, which shows it all of its host's GPUs.
        self.batch_client.client.meta.events.register(
            "before-parameter-build.batch.RegisterJobDefinition",
            lambda params, **_: params["containerProperties"].update(privileged=False),
        )

    def submit(self, job: Any, folder: JobFolder) -> None:
        self.submitting(folder, vars(self.store))
        with reaching_aws():
            Mirror(self.store, folder).hand_over()
            for needed in folder.needs():
                self._share(needed)
        if folder.result_json.exists():  # it finished for another machine's driver
            self._amend(folder, ended=True)
            self.report_job_success(SubmittedJobInfo(job))
            return
        self._amend(folder, attempts=len(folder.read_attempts()))
        builder = self._builder(job, folder)
        submitted = builder.submit()
        self.definitions[folder] = builder.created_job_defs[0]["jobDefinitionArn"]
        self.report_job_submission(SubmittedJobInfo(job, submitted["jobId"], aux={}))

    def _share(self, needed: JobFolder) -> None:
        """It may have trained elsewhere. The record lets `rlgrid reset` find the copy."""
        if not (known := needed.read_job()) or known.where != vars(self.store):
            Mirror(self.store, needed).hand_over()
            needed.write_job(Job(self.backend, where=vars(self.store), ended=True))

    def _builder(self, job: Any, folder: JobFolder) -> JobBuilder:
        resources = dict(job.resources.items())
        patches.set_resources(job, resources | {"_gpus": resources["gpu"]})
        seconds = 60 * resources.get("runtime", DEFAULT_MINUTES)
        timeout = seconds + math.ceil(folder.stop_timeout) + UPLOAD_SECONDS
        options = ["--stop-after", str(seconds)]
        if snapshot := folder.snapshot:
            with reaching_aws():
                options += ["--snapshot", self._upload_snapshot(self.store, folder.root, snapshot)]
        if secret := resources.get("aws_secret"):
            options += ["--secret", secret]
        return JobBuilder(
            logger=self.logger,
            job=job,
            envvars={CODE_VERSION: self.code_version},  # never --envvars: they are stored as text
            container_image=self.container_image,
            settings=replace(self.settings, task_timeout=timeout),
            job_command=f"{self.format_job_exec(job)} {shlex.join(options)}",
            batch_client=self.batch_client,
        )

    def _report_end(self, folder: JobFolder, info: SubmittedJobInfo) -> None:
        self._deregister(folder)
        super()._report_end(folder, info)

    @overrides
    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        for info in active_jobs:
            patches.terminate_batch_job(self, info)
            self._deregister(self.folder(info.job))

    def _deregister(self, folder: JobFolder) -> None:
        if definition := self.definitions.pop(folder, None):
            queue.deregister(self.store.region, definition)


class Batch(Backend):
    shares_files = False

    def executor(self) -> type:
        return BatchExecutor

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
        files = sources.files_to_ship(self.root, to_train, to_evaluate)
        command = ["python", "-P", "-m", "rlgrid.backends.batch.container"]
        command += ["--store", store.url, "--region", store.region]
        with reaching_aws():
            store.s3.list_objects_v2(Bucket=store.bucket, Prefix=store.key(""), MaxKeys=1)
            if files:
                command += ["--sources", sources.upload(store, self.root, files)]
        return shlex.join(command)


def _check_profile(workflow: Any, settings: Any) -> None:
    remote = workflow.remote_execution_settings
    values = {
        "aws-batch-region": settings.region,
        "aws-batch-job-queue": settings.job_queue,
        "aws-batch-job-role": settings.job_role,
        "default-storage-prefix (the bucket)": _store(workflow, settings).url,
        # Snakemake's own image, which is the default, has no rlgrid.
        "container-image": re.sub(r"^snakemake/snakemake.*", "", remote.container_image),
    }
    if missing := [key for key, value in values.items() if PLACEHOLDER in (value or PLACEHOLDER)]:
        raise UserError(f"profiles/aws-batch/config.yaml: fill in {', '.join(missing)}.")
    if names := [*remote.envvars, *workflow.envvars]:
        raise UserError(
            f"envvars would put {', '.join(names)} into Batch's job definitions as plain text. "
            "Use the profile's `aws_secret` or the trainer's `environ` instead."
        )


def _store(workflow: Any, settings: Any) -> Store:
    return Store(workflow.storage_settings.default_storage_prefix, settings.region)
