"""Jobs on this machine."""

import heapq

from rlgrid import UserError
from rlgrid.backends.base import RUNNER, Backend
from rlgrid.backends.patches.defaults import set_cores
from rlgrid.backends.patches.local_executor import LocalExecutor
from rlgrid.backends.resources import WHOLE_GPU, machine_memory_mb
from rlgrid.runner.devices import gpus
from rlgrid.runner.nodes.cluster import tf_cluster
from rlgrid.runs.run import Run
from rlgrid.terminal import console


class Local(Backend):
    place = "on this machine"
    is_remote = False

    def executor(self) -> type:
        return LocalExecutor

    def prepare(self, to_train: list[Run], to_evaluate: list[Run]) -> str:
        for run in to_train:
            if run.nodes > 1 and not run.trainer["roles"]:
                raise UserError(f"{run} asks for {run.nodes} nodes, but this machine is one.")
        if tf_cluster(to_train):  # its workers serve one run at a time
            self.execution.workflow.register_resource("_nodes", 1)
        runs = [*to_train, *to_evaluate]
        if on_gpus := [run for run in runs if self.resources.of(run, "gpus")]:
            self._share_gpus(on_gpus)
        self._share_memory(runs)
        return f"{RUNNER} --runs-per-gpu {self.resources.default('runs_per_gpu') or 1}"

    def _share_memory(self, runs: list[Run]) -> None:
        """Limit the sum of the running jobs' `mem` to this machine's, unless the user set a limit.

        Snakemake cuts a larger request down to the limit, so such a run trains alone.
        """
        workflow = self.execution.workflow
        asked = [run.resources["mem"] for run in runs if "mem" in run.resources]
        if not asked or workflow.global_resources.get("mem_mb").value is not None:
            return
        limit = machine_memory_mb()
        workflow.register_resource("mem_mb", limit)
        if sum(heapq.nlargest(workflow.cores, asked)) > limit:
            console.print(
                f"Runs ask for up to {max(asked):,} MB each (`resources.mem`), and share this "
                f"machine's {limit:,} MB. `--resources mem_mb=N` sets another limit.",
                style="yellow",
            )

    def _share_gpus(self, runs: list[Run]) -> None:
        workflow = self.execution.workflow
        greediest = max(runs, key=lambda run: self.resources.of(run, "gpus"))
        devices = gpus.require(self.resources.of(greediest, "gpus"), str(greediest))
        most = max(self.resources.of(run, "runs_per_gpu") or 1 for run in runs)
        slots = sum(1 if gpu.is_exclusive else most for gpu in gpus.identify(devices))
        if slots < most * len(devices):
            console.print(gpus.why_unshared(devices), style="yellow")
        # Replace the user's limits, since Snakemake would cut each request down to them, even to 0.
        workflow.register_resource("gpu", slots)
        workflow.register_resource("gpu_shares", len(devices) * WHOLE_GPU)
        if self.cores_are_ours:
            threads = max(self.resources.of(run, "threads") for run in runs)
            set_cores(workflow, max(workflow.cores, slots * threads))
