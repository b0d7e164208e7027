"""Choosing the GPUs and cores that a run gets on this machine.

Snakemake counts them, but assigns none. So runs hold slots: a slot is a share of one device. It is
a file such as `2-of-4`, and is held by a flock on that.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from rlgrid.runner.devices import gpus
from rlgrid.runner.stopping import Stop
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


@dataclass(frozen=True)
class HeldSlots:
    devices: list[str] = field(default_factory=list)
    locks: list[int] = field(default_factory=list)  # file descriptors


@contextmanager
def allocate(run: Run, request: ResourceRequest, stop: Stop) -> Iterator[Allocation]:
    """Hold the run's devices while the block lasts, waiting for them if need be."""
    is_scheduled = not request.runs_per_gpu
    with ExitStack() as held:
        gpu_slots = core_slots = HeldSlots()
        if is_scheduled and (request.gpus or gpus.device_variable() in os.environ):
            # All that the scheduler gave, also through a profile's own `gres`.
            gpu_slots = HeldSlots(gpus.require(request.gpus, "the run"))
        elif request.gpus:
            gpu_slots = held.enter_context(_hold_gpus(run, request, stop))
        if run.trainer["container"] and not is_scheduled and hasattr(os, "sched_getaffinity"):
            capacity = {str(core): SLOTS_PER_CORE for core in sorted(os.sched_getaffinity(0))}
            core_slots = held.enter_context(_hold("cores", capacity, request.threads, stop))
        locks = gpu_slots.locks + core_slots.locks
        yield Allocation(request, gpu_slots.devices, core_slots.devices, locks)


@contextmanager
def _hold_gpus(run: Run, request: ResourceRequest, stop: Stop) -> Iterator[HeldSlots]:
    """Hold a slot on each of the least loaded GPUs, and yield them under their names for CUDA."""
    visible = gpus.identify(gpus.require(request.gpus, "the run"))
    runs_per_gpu = run.resources.get("runs_per_gpu", request.runs_per_gpu)
    if runs_per_gpu > 1:
        gpus.share_memory()
    # Slots go by UUID, since a GPU's name changes when another dies.
    capacity = {gpu.uuid: 1 if gpu.is_exclusive else runs_per_gpu for gpu in visible}
    names = {gpu.uuid: gpu.name for gpu in visible}
    with _hold("gpus", capacity, request.gpus, stop) as held:
        yield HeldSlots([names[uuid] for uuid in held.devices], held.locks)


@contextmanager
def _hold(kind: str, capacity: dict[str, int], count: int, stop: Stop) -> Iterator[HeldSlots]:
    """Hold one slot on each of the `count` least loaded devices, waiting if need be.

    `capacity` says into how many slots this run divides each device. Other runs may differ.
    """
    held = stop.wait_for(lambda: _try_to_hold(kind, capacity, count), 0.25)
    try:
        yield held
    finally:
        for lock in held.locks:
            os.close(lock)


def _try_to_hold(kind: str, capacity: dict[str, int], count: int) -> HeldSlots | None:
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
        locks = [os.open(_free_slot(folders[d], capacity[d]), os.O_WRONLY) for d in chosen]
        for lock in locks:
            fcntl.flock(lock, fcntl.LOCK_EX)
        return HeldSlots(chosen, locks)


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
