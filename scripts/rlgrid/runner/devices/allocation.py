"""Choosing the GPUs and cores that a run gets on this machine.

Snakemake counts them, but assigns none. So runs hold slots: a slot is a share of one device. It is
a file such as `2-of-4`, and is held by a flock on that.
"""

import fcntl
import os
import platform
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from rlgrid.runner.devices import gpus
from rlgrid.runner.stopping import Stop
from rlgrid.runs.codec import read_start
from rlgrid.runs.run import Run, folder_name

# Cores are shared, least loaded first, only when more runs are asked for than there are cores.
SLOTS_PER_CORE = 8


@dataclass(frozen=True)
class ResourceRequest:
    """What a job asks for on each of its machines."""

    threads: int = 1
    gpus: int = 0
    runs_per_gpu: int = 0  # the default for its runs; 0 if a scheduler has chosen the GPUs


@dataclass(frozen=True)
class Allocation:
    request: ResourceRequest = field(default_factory=ResourceRequest)
    gpus: list[str] = field(default_factory=list)
    cores: list[str] = field(default_factory=list)  # only containers are pinned
    locks: list[int] = field(default_factory=list)  # file descriptors that hold its slots

    def facts(self, run: Run) -> dict[str, Any]:
        """Return the hardware, for an attempt's provenance."""
        facts = {"cpu": _cpu_model(), "threads": self.request.threads, "gpus": len(self.gpus)}
        if self.gpus:
            facts["gpu"] = gpus.identify(self.gpus)[0].model
            facts["runs_per_gpu"] = run.resources.get(
                "runs_per_gpu", max(1, self.request.runs_per_gpu)
            )
        return facts


def _cpu_model() -> str:
    # Only the start is read: the kernel takes milliseconds to describe each further core.
    with suppress(OSError):
        if found := re.search(rb"model name\s*: (.*)", read_start("/proc/cpuinfo", 1024)):
            return " ".join(found[1].decode().split())
    return platform.machine()


@contextmanager
def allocate(run: Run, request: ResourceRequest, stop: Stop) -> Iterator[Allocation]:
    """Hold the run's devices while the block lasts, waiting for them if need be."""
    is_scheduled = not request.runs_per_gpu
    locks: list[int] = []

    def hold(kind: str, capacity: dict[str, int], count: int) -> list[str]:
        slots = stop.wait_for(lambda: _try_to_hold(kind, capacity, count), 0.25)
        locks.extend(slots.values())
        return list(slots)

    try:
        devices, cores = [], []
        if is_scheduled and (request.gpus or gpus.device_variable() in os.environ):
            # All that the scheduler gave, also through a profile's own `gres`.
            devices = gpus.require(request.gpus, "the run")
        elif request.gpus:
            visible = gpus.identify(gpus.require(request.gpus, "the run"))
            runs_per_gpu = run.resources.get("runs_per_gpu", request.runs_per_gpu)
            if runs_per_gpu > 1:
                gpus.share_memory()
            # Slots go by UUID, since a GPU's name for CUDA changes when another dies.
            capacity = {gpu.uuid: 1 if gpu.is_exclusive else runs_per_gpu for gpu in visible}
            names = {gpu.uuid: gpu.name for gpu in visible}
            devices = [names[uuid] for uuid in hold("gpus", capacity, request.gpus)]
        if run.trainer["container"] and not is_scheduled and hasattr(os, "sched_getaffinity"):
            capacity = {str(core): SLOTS_PER_CORE for core in sorted(os.sched_getaffinity(0))}
            cores = hold("cores", capacity, request.threads)
        yield Allocation(request, devices, cores, locks)
    finally:
        for lock in locks:
            os.close(lock)


def _try_to_hold(kind: str, capacity: dict[str, int], count: int) -> dict[str, int] | None:
    """Lock a slot on each of the `count` least loaded devices. Return the locks, or None if full.

    `kind` is "gpus" or "cores". `capacity` has this run's slots per device; other runs may differ.
    """
    # Outside the study, so that all of a user's studies share the slots.
    folder = Path(tempfile.gettempdir(), f"rlgrid-{kind}-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "turn").open("ab") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # only one runner at a time counts and takes slots
        folders = {device: folder / folder_name(device) for device in capacity}
        loads = {device: _load(path) for device, path in folders.items()}
        chosen = sorted(capacity, key=loads.__getitem__)[:count]
        if any(loads[device] + Fraction(1, capacity[device]) > 1 for device in chosen):
            return None
        locks = {d: os.open(_free_slot(folders[d], capacity[d]), os.O_WRONLY) for d in chosen}
        for lock in locks.values():
            fcntl.flock(lock, fcntl.LOCK_EX)
        return locks


def _load(device: Path) -> Fraction:
    """Return the share of the device that is held, from 0 to 1."""
    taken = (slot for slot in device.glob("*-of-*") if not _is_free(slot))
    return sum((Fraction(1, int(slot.name.rpartition("-")[2])) for slot in taken), Fraction())


def _free_slot(device: Path, count: int) -> Path:
    device.mkdir(exist_ok=True)
    return next(filter(_is_free, (device / f"{number}-of-{count}" for number in range(count))))


def _is_free(slot: Path) -> bool:
    with slot.open("ab") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
