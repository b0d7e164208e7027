"""A study's `resources` as Snakemake resources, with the profile's defaults below them."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from snakemake.iocontainers import InputFiles

from rlgrid import UserError
from rlgrid.backends.patches.defaults import default_resources, drop_default_memory
from rlgrid.runs.run import Run

SNAKEMAKE_NAMES = {
    "threads": "cpus_per_task",
    "mem": "mem_mb",
    "mem_per_thread": "mem_mb_per_cpu",  # only a profile sets it
    "runtime": "runtime",
    "gpus": "gpu",  # the Slurm plugin fails a job that has `gpus`
    "runs_per_gpu": "runs_per_gpu",
    "runs_per_job": "runs_per_job",
    "nodes": "nodes",
    "partition": "slurm_partition",
    "account": "slurm_account",
    "qos": "qos",
    "constraint": "constraint",
    "gpu_model": "gpu_model",
    "comment": "slurm_comment",
}
DEFAULTS = {"threads": 1, "gpus": 0}
PACKING = ("runs_per_gpu", "runs_per_job")
WHOLE_GPU = 720_720  # in shares; every number up to 16 divides it
CGROUP_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # in versions 2 and 1
RunFinder = Callable[[Any], Run]  # from a job's wildcards


class RuleResources:
    """What each run asks for: its own `resources`, or else `--resources`, or the profile's."""

    def __init__(self, workflow: Any, asked: Iterable[Iterable[str]]) -> None:
        """Read the profile's defaults. `asked` has the keys that each run or evaluation sets."""
        drop_default_memory(workflow, only_null=True)
        self._profile = default_resources(workflow)
        # `--resources` gives these for all runs. To Snakemake they would be limits on a sum.
        given = {key: workflow.global_resources.get(key).value for key in PACKING}
        self._given = {key: value for key, value in given.items() if value is not None}
        for key in self._given:
            workflow.register_resource(key, None)
        self._keys = {"gpus"}.union(*asked, self._given) - {"threads"}

    def check_packing(self) -> None:
        """Refuse a `runs_per_gpu` or `runs_per_job` below 1 in the profile or `--resources`."""
        for key in PACKING:
            value = self.default(key)
            if value is not None and not (isinstance(value, int) and value > 0):
                source = "--resources" if key in self._given else "default-resources"
                raise UserError(f"{source}: {key} must be 1 or more, not {value}")

    def default(self, key: str, **context: Any) -> Any:
        """Return the value for runs without this key. `context` fills in a profile's formula."""
        if key in self._given:
            return self._given[key]
        usual = {"input": InputFiles(), "attempt": 1, "threads": 1, "async_run": None}
        default = self._profile.get(SNAKEMAKE_NAMES.get(key, key))
        value = default.evaluate(None, rulename="train", **usual | context).value
        return DEFAULTS.get(key) if value is None else value

    def of(self, run: Run, key: str, **context: Any) -> Any:
        """Return a run's value for a key of `resources`, in Snakemake's units."""
        value = run.resources.get(key)
        if key == "mem_per_thread" and "mem" in run.resources:
            return None  # so that the run's own `mem` counts
        if value is None:
            return self.default(key, **context)
        return math.ceil(value / 60) if key == "runtime" else value

    def for_rule(self, find: RunFinder, **fixed: Any) -> dict[str, Any]:
        """Return a rule's `resources:`. `find` gives a job's run, and `fixed` overrules the run."""
        # Snakemake accepts a size of None only under the name `mem`.
        names = {key: key if key == "mem" else SNAKEMAKE_NAMES[key] for key in self._keys}
        asked = {name: fixed.get(key, self._getter(find, key)) for key, name in names.items()}
        if "mem" in self._keys and "mem_mb_per_cpu" in self._profile:  # it overrides `mem` on Slurm
            asked["mem_mb_per_cpu"] = self._getter(find, "mem_per_thread")
        if "runs_per_gpu" in self._keys:
            asked["gpu_shares"] = lambda wildcards: self._gpu_shares(find(wildcards))
        return asked

    def _gpu_shares(self, run: Run) -> int:
        return int(self.of(run, "gpus") * (WHOLE_GPU // (self.of(run, "runs_per_gpu") or 1)))

    def _getter(self, find: RunFinder, key: str) -> Callable[..., Any]:
        def get(wildcards: Any, input: Any, attempt: int, threads: int) -> Any:
            return self.of(find(wildcards), key, input=input, attempt=attempt, threads=threads)

        return get


def machine_memory_mb(system: Path = Path("/")) -> int:
    """Return this machine's memory, or our cgroup's lower limit. Tests set the root, `system`."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if name := CGROUP_LIMITS.get(controllers):
                inner = Path(group.lstrip("/"))
                for folder in [inner, *inner.parents]:
                    with suppress(OSError, ValueError):  # "max" is no limit
                        file = system / "sys/fs/cgroup" / controllers / folder / name
                        limits.append(int(file.read_text()))
    return int(min(limits)) // 2**20
