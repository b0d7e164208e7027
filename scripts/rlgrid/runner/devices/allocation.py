"""Choosing the GPUs and cores that a run gets on this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from rlgrid.runner.devices import gpus, slots
from rlgrid.runner.stopping import Stop
from rlgrid.runs.run import Run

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
    """The devices that a run was given."""

    request: ResourceRequest = field(default_factory=ResourceRequest)
    gpus: list[str] = field(default_factory=list)
    cores: list[str] = field(default_factory=list)  # only containers are pinned
    locks: list[int] = field(default_factory=list)  # file descriptors that hold its slots


@contextmanager
def allocate(run: Run, request: ResourceRequest, stop: Stop) -> Iterator[Allocation]:
    """Hold the run's devices while the block lasts, waiting for them if need be."""
    is_scheduled = not request.runs_per_gpu
    with ExitStack() as held:
        gpu_slots = core_slots = slots.HeldSlots()
        if is_scheduled and (request.gpus or gpus.device_variable() in os.environ):
            # All that the scheduler gave, also through a profile's own `gres`.
            gpu_slots = slots.HeldSlots(gpus.require(request.gpus, "the run"))
        elif request.gpus:
            gpu_slots = held.enter_context(_hold_gpus(run, request, stop))
        if run.trainer["container"] and not is_scheduled and hasattr(os, "sched_getaffinity"):
            capacity = {str(core): SLOTS_PER_CORE for core in sorted(os.sched_getaffinity(0))}
            core_slots = held.enter_context(slots.hold("cores", capacity, request.threads, stop))
        locks = gpu_slots.locks + core_slots.locks
        yield Allocation(request, gpu_slots.devices, core_slots.devices, locks)


@contextmanager
def _hold_gpus(run: Run, request: ResourceRequest, stop: Stop) -> Iterator[slots.HeldSlots]:
    """Hold a slot on each of the least loaded GPUs, and yield them under their names for CUDA."""
    visible = gpus.identify(gpus.require(request.gpus, "the run"))
    runs_per_gpu = run.resources.get("runs_per_gpu", request.runs_per_gpu)
    if runs_per_gpu > 1:
        gpus.share_memory()
    # Slots go by UUID, since a GPU's name changes when another dies.
    capacity = {gpu.uuid: 1 if gpu.is_exclusive else runs_per_gpu for gpu in visible}
    names = {gpu.uuid: gpu.name for gpu in visible}
    with slots.hold("gpus", capacity, request.gpus, stop) as held:
        yield slots.HeldSlots([names[uuid] for uuid in held.devices], held.locks)
