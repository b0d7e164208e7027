"""What a run gets of this machine."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from rlgrid.runner import gpus, slots
from rlgrid.runner.stopping import Stop
from rlgrid.runs.run import Run

# Cores are shared, least loaded first, only when more runs are asked for than there are cores.
SLOTS_PER_CORE = 8


@dataclass(frozen=True)
class Request:
    threads: int = 1
    gpus: int = 0
    runs_per_gpu: int = 0  # unless the run says; 0: a scheduler has chosen the GPUs


@dataclass(frozen=True)
class Allocation:
    request: Request = field(default_factory=Request)
    gpus: list[str] = field(default_factory=list)
    cores: list[str] = field(default_factory=list)  # only containers are pinned
    locks: list[int] = field(default_factory=list)


@contextmanager
def allocate(run: Run, request: Request, stop: Stop) -> Iterator[Allocation]:
    with ExitStack() as held:
        devices = cores = slots.Claim()
        if not request.runs_per_gpu and (request.gpus or gpus.variable() in os.environ):
            # All that the scheduler gave, also through a profile's own `gres`.
            devices = slots.Claim(gpus.require(request.gpus, "the run"))
        elif request.gpus:
            visible = gpus.identify(gpus.require(request.gpus, "the run"))
            if (sharers := run.resources.get("runs_per_gpu", request.runs_per_gpu)) > 1:
                gpus.share_memory()
            # By UUID, since a GPU's name changes when another dies.
            parts = {gpu.uuid: 1 if gpu.is_exclusive else sharers for gpu in visible}
            claimed = held.enter_context(slots.claim("gpus", parts, request.gpus, stop))
            names = {gpu.uuid: gpu.name for gpu in visible}
            devices = slots.Claim([names[uuid] for uuid in claimed.devices], claimed.locks)
        if run.trainer["container"] and request.runs_per_gpu and hasattr(os, "sched_getaffinity"):
            usable = {str(core): SLOTS_PER_CORE for core in sorted(os.sched_getaffinity(0))}
            cores = held.enter_context(slots.claim("cores", usable, request.threads, stop))
        yield Allocation(request, devices.devices, cores.devices, devices.locks + cores.locks)
