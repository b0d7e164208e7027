"""Submitting jobs to Slurm, with the sbatch line that Snakemake's plugin builds."""

import hashlib
import math
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from snakemake_executor_plugin_slurm import Executor

from rlgrid import UserError
from rlgrid.backends.base import RUNNER, Backend
from rlgrid.backends.hooks import CHECKUP, RUNNER_RULES
from rlgrid.backends.packing import Pack, lanes_for, remark_on_lanes
from rlgrid.backends.patches import slurm_plugin
from rlgrid.backends.patches.defaults import drop_default_memory
from rlgrid.backends.patches.tools import change, overrides
from rlgrid.backends.queues import Unreachable
from rlgrid.backends.remote.cancelling import QueueExecutor
from rlgrid.backends.resources import PACKING
from rlgrid.backends.slurm import queue, sbatch
from rlgrid.backends.slurm.queue import CLUSTERS, COULD_START
from rlgrid.files import write_json
from rlgrid.runner.devices.gpus import AMD, INTEL, NVIDIA
from rlgrid.runner.software import containers
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.packs import PackFolder
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run

# A driver may itself be a job. Of that job's variables, only these are passed on.
PASSED_ON = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
DEVICES = (NVIDIA, AMD, INTEL, "GPU_DEVICE_ORDINAL")
# sbatch's flag for each key of a study's `resources`.
FLAGS = {
    "partition": "partition",
    "account": "account",
    "qos": "qos",
    "constraint": "constraint",
    "mem": "mem",
    "nodes": "nodes",
    "runtime": "time",
    "threads": "cpus-per-task",
}


class SlurmExecutor(QueueExecutor, Executor):
    backend = "slurm"

    @overrides
    def __post_init__(self, test_mode: bool = False) -> None:
        slurm_plugin.ignore_array_limit()
        super().__post_init__(test_mode)
        slurm_plugin.leave_partition_to_sbatch(self)
        self._accepted: set[str] = set()  # requests that sbatch has taken
        self._could_start: set[str] = set()  # requests that have fitted their partition
        self._known_clusters = {""}

    def submit(self, pack: Pack) -> str:
        job, request = pack.first_job, pack.request
        if job.name in RUNNER_RULES:
            resources, own_flags = sbatch_request(pack.resources, self.stop_timeout(pack))
        else:
            resources, own_flags = dict(job.resources.items()), []
        clusters = sbatch.take_clusters(resources)
        if clusters not in self._known_clusters:
            # Keep dead clusters out of the records, or each later call would wait for their answer.
            clusters = queue.clusters_that_answer(clusters)
            self._known_clusters.add(clusters)
        folder = self._prepare_folder(pack, clusters)
        log = str(queue.job_log(folder, "%j").relative_to(folder.root))
        flags = shlex.join(["--open-mode=append", *own_flags])
        call = f"{slurm_plugin.sbatch_call(self, job, resources, folder.id, log)} {flags}"

        recorded = self._where(pack, clusters)
        self.record_submission(pack, lambda _: recorded)
        whole_call = f"{call} {shlex.join(queue.flags_for(clusters))}"
        id, chosen = sbatch.send(whole_call, self.command(pack), request in self._accepted)
        self.logger.info(f"{folder.id} is Slurm job {id}: {whole_call}")
        self._accepted.add(request)

        # Add to the records what is known only now: the cluster, and whether the job fits there.
        clusters = chosen or clusters
        if request not in self._could_start and job.name != CHECKUP:
            partition, minutes = resources.get("slurm_partition"), resources.get("runtime")
            with suppress(Unreachable):
                if not sbatch.objection(call, clusters, partition, minutes):
                    self._could_start.add(request)
        where = self._where(pack, clusters)
        if where != recorded:
            with suppress(OSError):  # the job was sent, so go on even if the disk is full
                for folder in map(self.folder, pack.jobs):
                    self._update_record(folder, where=self._record(folder).where | where)
        return id

    def _where(self, pack: Pack, clusters: str) -> dict[str, str]:
        """Return a job record's `where`: its clusters, and whether its request once fitted."""
        where = {CLUSTERS: clusters}
        if pack.request in self._could_start:
            where[COULD_START] = _request_digest(pack.first_job)
        return where

    def _prepare_folder(self, pack: Pack, clusters: str) -> JobFolder:
        """Make and return the folder that gives the job its name and holds its log."""
        folder = self.folder(pack.first_job)
        if not pack.is_single:
            folder = PackFolder(folder.root, pack.name)
            write_json(folder.settings, pack.plan())
            # This record makes `rlgrid gc` ask Slurm whether the pack's job is still alive.
            folder.write_job(Job(self.backend, where={CLUSTERS: clusters}))
        folder.logs.mkdir(parents=True, exist_ok=True)
        return folder

    @overrides
    def _follow(self, job: Any, id: str | None, pack: Pack) -> None:
        """Follow the job, and forget that it once fitted if its run now asks for other resources.

        An adopted job that no longer fits its partition is then replaced, and not waited for.
        """
        with suppress(OSError):
            folder = self.folder(job)
            where = self._record(folder).where
            if COULD_START in where and where.pop(COULD_START) != _request_digest(job):
                self._update_record(folder, where=where)
        super()._follow(job, id, pack)

    @overrides
    def get_account_arg(self, job: Any) -> Iterator[str]:
        """Yield the account's flag, unchecked. The plugin's check fails without accounting."""
        account = job.resources.get("slurm_account")
        yield f" -A {shlex.quote(str(account))}" if account else ""

    @overrides
    def clean_old_logs(self) -> None:
        """Do nothing: logs lie in their run folders, and are never deleted."""


def _request_digest(job: Any) -> str:
    return hashlib.sha256(Pack([[job]]).request.encode()).hexdigest()[:12]


def sbatch_request(asked: dict[str, Any], stop_timeout: float) -> tuple[dict[str, Any], list[str]]:
    """Split a request into the resources that the plugin handles well, and flags for the rest."""
    nodes = asked.get("nodes") or 1
    resources = asked | {"cpus_per_task": asked["_cores"], "tasks": nodes}
    flags = ["--ntasks-per-node=1"] if nodes > 1 else []

    # --gres counts per node, and works with every select plugin; the plugin's --gpus does neither.
    gpus, model, gres = (resources.pop(key, None) for key in ("gpu", "gpu_model", "gres"))
    if gpus:
        gres = _gres(gpus, model)
    if gres:
        flags.append(f"--gres={gres}")
    if comment := resources.get("slurm_comment"):
        flags.append(f"--comment={comment}")

    # The seconds before the time limit at which the runner is warned: a third of it at most.
    warning = math.ceil(stop_timeout) + 30
    if minutes := resources.get("runtime"):
        warning = min(warning, minutes * 20)
    return resources, [*flags, f"--signal=B:USR1@{warning}"]


def _gres(gpus: int, model: object) -> str:
    return f"gpu:{model}:{gpus}" if model else f"gpu:{gpus}"


class Slurm(Backend):
    place = "on Slurm"
    container_engines = containers.UNDER_SLURM

    def executor(self) -> type:
        return SlurmExecutor

    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        if not shutil.which("sbatch"):
            raise UserError("This machine has no sbatch. Run the slurm profile on a login node.")
        settings = self.execution.settings
        if settings.array_jobs:
            raise UserError("rlgrid submits no job arrays: use `runs_per_job` for short runs.")
        change(settings, status_command=None)  # unused, but the plugin would warn about it
        drop_default_memory(self.execution.workflow, only_null=False)
        _clean_environment()
        return RUNNER

    def try_requests(self, runs: list[Run]) -> None:
        for run in {repr(run.resources): run for run in runs}.values():
            self._try_request(run)

    def _try_request(self, run: Run) -> None:
        """Raise a UserError if `sbatch --test-only` objects to a full pack of such runs."""
        asked = {key: self.resources.of(run, key) for key in [*FLAGS, "gpus", "gpu_model"]}
        per_gpu, per_job = (self.resources.of(run, key) for key in PACKING)
        lanes = lanes_for(per_gpu, per_job, bool(asked["gpus"])) if run.nodes == 1 else 1
        asked |= {key: asked[key] * lanes for key in ("threads", "mem") if asked[key]}
        flags = [f"--{flag}={asked[key]}" for key, flag in FLAGS.items() if asked[key]]
        if asked["gpus"]:
            flags.append(f"--gres={_gres(asked['gpus'], asked['gpu_model'])}")
        site = {key: self.resources.default(key) for key in ("slurm_extra", *sbatch.CLUSTER_KEYS)}
        if clusters := sbatch.take_clusters(site):
            clusters = queue.clusters_that_answer(clusters)
        call = f"sbatch {shlex.join(flags)} {site['slurm_extra']}"
        if why := sbatch.objection(call, clusters, asked["partition"], asked["runtime"]):
            raise UserError(f"{run}: {why}{remark_on_lanes(lanes)}")


def _clean_environment() -> None:
    """Remove the variables that jobs must not inherit: our GPUs, and those of our own Slurm job."""
    in_a_job = "SLURM_JOB_ID" in os.environ
    for name in list(os.environ):
        of_our_job = in_a_job and name.startswith(("SLURM_", "SRUN_")) and name not in PASSED_ON
        if name in DEVICES or of_our_job:
            del os.environ[name]
