"""Submitting a run through the Slurm plugin."""

import hashlib
import math
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from snakemake_executor_plugin_slurm import Executor
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from rlgrid import UserError
from rlgrid.backends import patches
from rlgrid.backends.base import RUNNER, Backend
from rlgrid.backends.hooks import CHECKUP, RUNNER_RULES
from rlgrid.backends.packing import Pack, lanes_for, of_lanes
from rlgrid.backends.patches import overrides
from rlgrid.backends.queues import JobState, Unreachable
from rlgrid.backends.remote import FollowingExecutor
from rlgrid.backends.resources import PACKING
from rlgrid.backends.slurm import queue, sbatch
from rlgrid.backends.slurm.queue import CLUSTERS, COULD_START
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
        patches.ignore_array_limit()
        super().__post_init__(test_mode)
        patches.leave_partition_to_sbatch(self)
        self._accepted: set[str] = set()  # requests
        self._could_start: set[str] = set()  # requests that have fitted their partition
        self._known_clusters = {""}

    def submit(self, pack: Pack) -> str:
        job, request, flags = pack.lead, pack.request, ["--open-mode=append"]
        resources = dict(job.resources.items())
        if job.name in RUNNER_RULES:
            resources, own = sbatch_request(pack.resources, self.stop_timeout(pack))
            flags += own
        # No record may name a cluster that never answers: each later call would wait for it.
        if (clusters := sbatch.take_clusters(resources)) not in self._known_clusters:
            self._known_clusters.add(clusters := queue.answering(clusters))
        folder = self._prepare_folder(pack, clusters)
        log = str(queue.job_log(folder, "%j").relative_to(folder.root))
        call = f"{patches.sbatch_call(self, job, resources, folder.id, log)} {shlex.join(flags)}"

        self.submitting(pack, lambda _: self._where(pack, clusters))
        aimed = f"{call} {shlex.join(queue.flags_for(clusters))}"
        id, chosen = sbatch.send(aimed, self.command(pack), request in self._accepted)
        self.logger.info(f"{folder.id} is Slurm job {id}: {aimed}")
        self._accepted.add(request)

        recorded, clusters = self._where(pack, clusters), chosen or clusters
        with suppress(Unreachable):
            asked = resources.get("slurm_partition"), resources.get("runtime")
            is_new = request not in self._could_start and job.name != CHECKUP
            if is_new and not sbatch.objection(call, clusters, *asked):
                self._could_start.add(request)
        if (where := self._where(pack, clusters)) != recorded:
            with suppress(OSError):  # the job is there, full disk or not
                for folder in map(self.folder, pack.jobs):
                    self._amend(folder, where=self._record(folder).where | where)
        return id

    def _where(self, pack: Pack, clusters: str) -> dict[str, str]:
        fits = {COULD_START: _digest(pack.lead)} if pack.request in self._could_start else {}
        return {CLUSTERS: clusters} | fits

    def _prepare_folder(self, pack: Pack, clusters: str) -> JobFolder:
        """The one after which the job is named, and in which it logs."""
        folder = self.folder(pack.lead)
        if not pack.is_single:
            folder = PackFolder(folder.root, pack.name)
            write_json(folder.settings, pack.plan())
            # So that `rlgrid gc` asks whether it lives.
            folder.write_job(Job(self.backend, where={CLUSTERS: clusters}))
        folder.logs.mkdir(parents=True, exist_ok=True)
        return folder

    @overrides
    def _follow(self, job: Any, id: str | None, pack: Pack) -> None:
        """An adopted job waits for its partition only if today's would ask for the same."""
        with suppress(OSError):
            where = self._record(folder := self.folder(job)).where
            if where.pop(COULD_START, _digest(job)) != _digest(job):
                self._amend(folder, where=where)
        super()._follow(job, id, pack)

    @overrides
    def _give_up(self, folder: JobFolder, info: Any, seen: JobState) -> None:
        if seen.is_stuck:
            self._adopted.add(folder)  # so that a new job takes its place
        super()._give_up(folder, info, seen)

    @overrides
    def get_account_arg(self, job: Any) -> Iterator[str]:
        """sbatch knows best. The plugin's guess and its check both fail without accounting."""
        account = job.resources.get("slurm_account")
        yield f" -A {shlex.quote(str(account))}" if account else ""

    @overrides
    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        if active_jobs:
            queue.cancel(self.records_of(active_jobs))

    @overrides
    def clean_old_logs(self) -> None:
        """Logs lie in their run folders, and are never deleted."""


def _digest(job: Any) -> str:
    """Of what it asks for."""
    return hashlib.sha256(Pack([[job]]).request.encode()).hexdigest()[:12]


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
        if settings.array_jobs:
            raise UserError("rlgrid submits no job arrays: use `runs_per_job` for short runs.")
        patches.change(settings, status_command=None)  # unused, but the plugin would warn about it
        patches.drop_default_memory(self.execution.workflow, only_null=False)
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
            site = {
                key: self.resources.default(key) for key in ("slurm_extra", *sbatch.CLUSTER_KEYS)
            }
            clusters = sbatch.take_clusters(site)
            clusters = clusters and queue.answering(clusters)
            call = f"sbatch {shlex.join(flags)} {site['slurm_extra']}"
            if why := sbatch.objection(call, clusters, asked["partition"], asked["runtime"]):
                raise UserError(f"{run}: {why}{of_lanes(lanes)}")
