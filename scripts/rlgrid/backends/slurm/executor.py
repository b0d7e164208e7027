"""Submitting a run through the Slurm plugin."""

import math
import os
import re
import shlex
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from snakemake_executor_plugin_slurm import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid import UserError
from rlgrid.backends import patches
from rlgrid.backends.base import RUNNER, Backend
from rlgrid.backends.patches import overrides
from rlgrid.backends.queues import Unreachable
from rlgrid.backends.remote import FollowingExecutor
from rlgrid.backends.slurm import queue
from rlgrid.backends.stage import RUNNER_RULES
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run

PASSING_REFUSALS = re.compile(
    r"\w*SubmitJob\w*|Socket timed out|Unable to contact slurm controller"
)


class SlurmExecutor(FollowingExecutor, Executor):
    backend = "slurm"

    @overrides
    def __post_init__(self, test_mode: bool = False) -> None:
        super().__post_init__(test_mode)
        self._submissions = patches.submit_one_by_one(self)
        self._stopping = threading.Event()

    def submit(self, job: Any, folder: JobFolder) -> None:
        patches.change(self, run_uuid=folder.id)  # the plugin's job name, which squeue shows
        self._command = super().format_job_exec(job)  # while the resources are still the rule's
        if job.name in RUNNER_RULES:
            asked = dict(job.resources.items())
            patches.set_resources(job, sbatch_resources(asked, folder.stop_timeout))
        folder.logs.mkdir(parents=True, exist_ok=True)
        self.submitting(folder, {})
        while not self._stopping.is_set():
            self._come_back_later = False
            super().submit(job, folder)
            if not self._come_back_later or self._went_through_after_all(job, folder):
                return

    @overrides
    def report_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        """A full queue or a busy controller is no fault of the run, and uses no retry."""
        if msg and (passing := PASSING_REFUSALS.search(msg)):
            self.warn_once(f"sbatch takes no job for now ({passing[0]}). rlgrid keeps trying.")
            self._come_back_later = True
        else:
            super().report_job_error(job_info, msg, **details)

    def _went_through_after_all(self, job: Any, folder: JobFolder) -> bool:
        """Waits a while first. sbatch may time out on a job that the controller has accepted."""
        pause = self.workflow.remote_execution_settings.seconds_between_status_checks
        while not self._stopping.wait(pause):
            with suppress(Unreachable):
                if found := queue.look({folder: Job(self.backend)})[folder].id:
                    self.report_job_submission(SubmittedJobInfo(job, found))
                return bool(found)
        return False

    @overrides
    def format_job_exec(self, job: Any) -> str:
        return self._command

    @overrides
    def get_account_arg(self, job: Any) -> Iterator[str]:
        """sbatch knows best. The plugin's guess and its check both fail without accounting."""
        account = job.resources.get("slurm_account")
        yield f" -A {shlex.quote(str(account))}" if account else ""

    @overrides
    def get_partition_arg(self, job: Any) -> str:
        """With the log's path, which the plugin lets nothing else set: the last --output wins."""
        log = str(queue.job_log(self.folder(job), "%j").relative_to(self.folder(job).root))
        return f"{super().get_partition_arg(job)} --output {log} --open-mode=append"

    @overrides
    def cancel(self) -> None:
        self._stopping.set()
        self._submissions.shutdown(cancel_futures=True)
        super().cancel()

    @overrides
    def clean_old_logs(self) -> None:
        """Logs lie in their run folders, and are never deleted."""


def sbatch_resources(asked: dict[str, Any], stop_timeout: float) -> dict[str, Any]:
    """The job's resources, in the form in which the plugin passes them on whole."""
    resources = asked | {"cpus_per_task": asked["_cores"]}

    # --gres counts per node, and works with every select plugin; the plugin's --gpus does neither.
    gpus, model = resources.pop("gpu"), resources.pop("gpu_model", None)
    if gpus:
        resources["gres"] = ":".join(filter(None, ["gpu", model, str(gpus)]))
    extra = [resources.get("slurm_extra", "")]
    if (nodes := resources.get("nodes") or 1) > 1:
        extra.append("--ntasks-per-node=1")
        if not gpus:  # the plugin would ask for one task, and so get one node
            resources["tasks"] = nodes

    warning = math.ceil(stop_timeout) + 30
    if minutes := resources.get("runtime"):
        warning = min(warning, minutes * 20)
    extra.append(f"--signal=B:USR1@{warning}")
    return resources | {"slurm_extra": " ".join(extra).strip()}


class Slurm(Backend):
    def executor(self) -> type:
        return SlurmExecutor

    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        if not shutil.which("sbatch"):
            raise UserError("This machine has no sbatch. Run the slurm profile on a login node.")
        settings = self.execution.settings
        defaults = patches.default_resources(self.execution.workflow)
        if settings.array_jobs or {"cluster", "clusters", "slurm_cluster"} & set(defaults):
            raise UserError("rlgrid submits single jobs to one cluster: drop arrays and clusters.")
        patches.change(
            settings,
            pass_command_as_script=True,  # --wrap would let a shell expand our paths
            status_command=None,  # unused, but the plugin would warn about it
        )
        # Jobs inherit our environment, and must see only the GPUs that Slurm gives them.
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        return RUNNER
