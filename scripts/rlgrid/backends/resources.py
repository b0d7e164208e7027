"""A study's `resources` as Snakemake resources, with the profile's defaults below them."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from snakemake.iocontainers import InputFiles

from rlgrid.backends.patches import default_resources
from rlgrid.runs.run import Run

SNAKEMAKE_NAMES = {
    "threads": "cpus_per_task",
    "mem": "mem_mb",
    "mem_per_thread": "mem_mb_per_cpu",  # only a profile sets it
    "runtime": "runtime",
    "gpus": "gpu",  # the Slurm plugin fails a job that has `gpus`
    "nodes": "nodes",
    "partition": "slurm_partition",
    "account": "slurm_account",
    "qos": "qos",
    "constraint": "constraint",
    "gpu_model": "gpu_model",
    "comment": "slurm_comment",
}
DEFAULTS = {"threads": 1, "gpus": 0}
CGROUP_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # in versions 2 and 1
RunFinder = Callable[[Any], Run]  # from a job's wildcards


class Resources:
    def __init__(self, workflow: Any, asked: Iterable[Iterable[str]]) -> None:
        """`asked` has the keys that each run or evaluation sets."""
        self._profile = default_resources(workflow)
        self._keys = {"gpus"}.union(*asked) - {"threads"}

    def of(self, run: Run, key: str, **context: Any) -> Any:
        """`context` is for defaults that are expressions, such as `4000 * attempt`."""
        value = run.resources.get(key)
        if key == "mem_per_thread" and "mem" in run.resources:
            return None
        if value is None:
            usual = {"input": InputFiles(), "attempt": 1, "threads": 1, "async_run": None}
            default = self._profile.get(SNAKEMAKE_NAMES[key])
            value = default.evaluate(None, rulename="train", **usual | context).value
            return DEFAULTS.get(key) if value is None else value
        return math.ceil(value / 60) if key == "runtime" else value

    def for_rule(self, find: RunFinder, **fixed: Any) -> dict[str, Any]:
        # Only under the name `mem` may a size be None.
        names = {key: key if key == "mem" else SNAKEMAKE_NAMES[key] for key in self._keys}
        asked = {name: fixed.get(key, self._getter(find, key)) for key, name in names.items()}
        if "mem" in self._keys and "mem_mb_per_cpu" in self._profile:  # it would win on Slurm
            asked["mem_mb_per_cpu"] = self._getter(find, "mem_per_thread")
        return asked

    def _getter(self, find: RunFinder, key: str) -> Callable[..., Any]:
        def get(wildcards: Any, input: Any, attempt: int, threads: int) -> Any:
            return self.of(find(wildcards), key, input=input, attempt=attempt, threads=threads)

        return get


def machine_memory_mb(system: Path = Path("/")) -> int:
    """Or less, if a cgroup around this process has less, as in a container or a cluster's job."""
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
