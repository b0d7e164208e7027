"""Submitting a run through the Slurm plugin."""

import math
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

from snakemake_executor_plugin_slurm import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid import UserError
from rlgrid.backends import patches
from rlgrid.backends.base import RUNNER, Backend
from rlgrid.backends.packing import Pack, lanes_for, of_lanes
from rlgrid.backends.patches import overrides
from rlgrid.backends.queues import Refused, Unreachable
from rlgrid.backends.remote import FollowingExecutor
from rlgrid.backends.resources import PACKING
from rlgrid.backends.slurm import queue, reasons
from rlgrid.backends.stage import RUNNER_RULES
from rlgrid.files import write_json
from rlgrid.runner.gpus import AMD, INTEL, NVIDIA
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.packs import PackFolder
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run

# A driver may itself be a job. Of that job's variables, only these are passed on.
WAY_TO_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
DEVICES = (NVIDIA, AMD, INTEL, "GPU_DEVICE_ORDINAL")
FLAGS = {
    **{key: key for key in ("partition", "account", "qos", "constraint", "mem", "nodes")},
    **{"runtime": "time", "threads": "cpus-per-task"},
}


class SlurmExecutor(FollowingExecutor, Executor):
    backend = "slurm"

    @overrides
    def __post_init__(self, test_mode: bool = False) -> None:
        super().__post_init__(test_mode)
        patches.leave_partition_to_sbatch(self)
        self._accepted: set[str] = set()  # requests

    def submit(self, pack: Pack) -> str:
        job, folder = pack.lead, self._prepare_folder(pack)
        patches.change(self, run_uuid=folder.id)  # the plugin's job name, which squeue shows
        self._command, self._refusal, self._job_id = self.command(pack), "", ""
        self._flags = [f"--output={queue.job_log(folder, '%j').relative_to(folder.root)}"]
        self._flags.append("--open-mode=append")
        resources = asked = dict(job.resources.items())
        if job.name in RUNNER_RULES:
            resources, flags = sbatch_request(pack.resources, self.stop_timeout(pack))
            self._flags += flags
        self.submitting(pack, where=lambda _: {})
        patches.set_resources(job, resources)
        try:
            self.run_job(job)
        finally:
            patches.set_resources(job, asked)
        if answer := re.search(r"message was '(.*)'\.\s+sbatch call:", self._refusal, re.DOTALL):
            words, final = reasons.refusal(answer[1], pack.request in self._accepted)
            raise Refused(words) if final else Unreachable(words)
        if self._refusal:
            raise UserError(self._refusal)
        self._accepted.add(pack.request)
        return self._job_id

    def _prepare_folder(self, pack: Pack) -> JobFolder:
        """The one after which the job is named, and in which it logs."""
        folder = self.folder(pack.lead)
        if not pack.is_single:
            folder = PackFolder(folder.root, pack.name)
            write_json(folder.settings, pack.plan())
            folder.write_job(Job(self.backend))  # so that `rlgrid gc` asks whether it lives
        folder.logs.mkdir(parents=True, exist_ok=True)
        return folder

    @overrides
    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        """The plugin's way to answer."""
        self._job_id = job_info.external_jobid

    @overrides
    def report_job_error(self, job_info: Any, msg: str | None = None, **details: Any) -> None:
        """Only the plugin gives a message. It would swallow an exception."""
        if msg:
            self._refusal = msg
        else:
            super().report_job_error(job_info, **details)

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
        """With our own flags, which the plugin would refuse elsewhere. The last of a kind wins."""
        return f"{super().get_partition_arg(job)} {shlex.join(self._flags)}"

    @overrides
    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        if active_jobs:
            queue.cancel(self.records_of(active_jobs))

    @overrides
    def clean_old_logs(self) -> None:
        """Logs lie in their run folders, and are never deleted."""


def sbatch_request(asked: dict[str, Any], stop_timeout: float) -> tuple[dict[str, Any], list[str]]:
    """The resources that the plugin passes on whole, and flags for the rest."""
    nodes = asked.get("nodes") or 1
    resources = asked | {"cpus_per_task": asked["_cores"], "tasks": nodes}
    flags = ["--ntasks-per-node=1"] * (nodes > 1)

    # --gres counts per node, and works with every select plugin; the plugin's --gpus does neither.
    gpus, model, gres = (resources.pop(key, None) for key in ("gpu", "gpu_model", "gres"))
    if gpus:
        gres = _gres(gpus, model)
    if gres:
        flags.append(f"--gres={gres}")
    if comment := resources.get("slurm_comment"):
        flags.append(f"--comment={comment}")

    warning = math.ceil(stop_timeout) + 30
    if minutes := resources.get("runtime"):
        warning = min(warning, minutes * 20)
    return resources, [*flags, f"--signal=B:USR1@{warning}"]


def _gres(gpus: int, model: object) -> str:
    return f"gpu:{model}:{gpus}" if model else f"gpu:{gpus}"


class Slurm(Backend):
    def executor(self) -> type:
        return SlurmExecutor

    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        if not shutil.which("sbatch"):
            raise UserError("This machine has no sbatch. Run the slurm profile on a login node.")
        self.resources.check_packing()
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
        of_our_job = ("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()
        for name in list(os.environ):
            if name in DEVICES or (name.startswith(of_our_job) and name not in WAY_TO_SLURM):
                del os.environ[name]
        return RUNNER

    def try_requests(self, runs: list[Run]) -> None:
        for run in {repr(run.resources): run for run in runs}.values():
            asked = {key: self.resources.of(run, key) for key in [*FLAGS, "gpus", "gpu_model"]}
            per_gpu, per_job = (self.resources.of(run, key) for key in PACKING)
            lanes = lanes_for(per_gpu, per_job, bool(asked["gpus"])) if run.nodes == 1 else 1
            asked |= {key: asked[key] * lanes for key in ("threads", "mem") if asked[key]}
            flags = [f"--{flag}={asked[key]}" for key, flag in FLAGS.items() if asked[key]]
            if asked["gpus"]:
                flags.append(f"--gres={_gres(asked['gpus'], asked['gpu_model'])}")
            command = ["sbatch", "--test-only", *flags, "--wrap=true"]
            answer = subprocess.run(command, capture_output=True, text=True)
            if answer.returncode:
                raise UserError(f"{run}: {reasons.refusal(answer.stderr)[0]}{of_lanes(lanes)}")
            # sbatch takes a job that is too long for its partition, and lets it wait for ever.
            partition = asked["partition"] or answer.stderr.rpartition(" ")[2].strip()
            if (asked["runtime"] or 0) > queue.most_minutes(partition):
                raise UserError(f"{run}: {reasons.waiting('PartitionTimeLimit', partition)[0]}")
