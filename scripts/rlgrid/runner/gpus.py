"""The GPUs that this process may use, and how to show a trainer only its own."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError

NVIDIA, AMD, INTEL = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
# Without these, JAX and TensorFlow take most of a GPU's memory when they start.
FRUGAL = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
PROHIBITED, EXCLUSIVE = 2, 3  # NVML's compute modes: for no process, and for one at a time
HOW_TO_SHARE = (
    "Have its mode changed (`nvidia-smi --compute-mode=DEFAULT`, or your site's flag in "
    "`slurm_extra`), start NVIDIA's MPS, or set `runs_per_gpu: 1`."
)


class Gpu(NamedTuple):
    """One of NVIDIA's, or a MIG device, which has the number of the GPU that it is part of."""

    name: str  # for CUDA
    uuid: str
    number: str
    mode: int

    @property
    def is_exclusive(self) -> bool:
        """Whether it admits only one process. If MPS runs, that is the process for all others."""
        pipes = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"))
        return self.mode == EXCLUSIVE and not os.access(pipes / "control", os.W_OK)


def variable() -> str:
    """The one that lists this machine's GPUs. Slurm sets all three unless it knows their make."""
    others = [name for name in (AMD, INTEL) if os.environ.get(name)]
    return others[0] if others and NVIDIA not in os.environ and not _found() else NVIDIA


def visible_devices() -> list[str]:
    """Those in the variable, taken as given, or else all that NVML finds."""
    if (name := variable()) not in os.environ:
        return [gpu.name for gpu in _found() if gpu.mode != PROHIBITED]
    return listed_in(name)


def listed_in(name: str) -> list[str]:
    listed = [device.strip() for device in os.environ.get(name, "").split(",")]
    return list(dict.fromkeys(d for d in listed if d not in ("", "-1", "NoDevFiles")))


def require(count: int, who: str) -> list[str]:
    """The visible devices, of which there must be at least `count`."""
    devices = visible_devices()
    if len(devices) < count:
        name = variable()
        found = f"{name}={os.environ[name]!r} has" if name in os.environ else "NVML finds"
        raise UserError(
            f"{who} asks for {count} GPU{'s' * (count > 1)}, but {found} {len(devices) or 'none'}. "
            "To train on the CPU, set `resources: {gpus: 0}`."
        )
    return devices


def share_memory() -> None:
    """The trainers of this process will not be alone on their GPUs."""
    for name, value in FRUGAL.items():
        os.environ.setdefault(name, value)


def environ(devices: list[str]) -> dict[str, str]:
    """What makes a process see `devices` and no others."""
    if not devices:
        return {NVIDIA: ""}
    variables = {name: os.environ[name] for name in FRUGAL if name in os.environ}  # for containers
    variables[name := variable()] = ",".join(devices)
    if name != NVIDIA:  # and not that too: AMD's HIP would apply it to what is left
        return variables
    # EGL takes only a number.
    if index := devices[0] if devices[0].isdigit() else identify(devices)[0].number:
        variables["MUJOCO_EGL_DEVICE_ID"] = index
    if NVIDIA not in os.environ:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # NVML's order
    return variables


def identify(devices: list[str]) -> list[Gpu]:
    """Each is a number, or the start of a UUID. One that NVML does not know is taken as given."""
    found = _found()

    def named(device: str) -> Gpu:
        matches = (gpu for gpu in found if device == gpu.number or gpu.uuid.startswith(device))
        return next(matches, Gpu(device, device, "", 0))._replace(name=device)

    return list(map(named, devices))


def why_unshared(devices: list[str]) -> str:
    """Nothing if runs can share all of them."""
    if not (found := ", ".join(gpu.name for gpu in identify(devices) if gpu.is_exclusive)):
        return ""
    return f"GPU {found} is in exclusive-process mode, and takes one run at a time. {HOW_TO_SHARE}"


def _found() -> list[Gpu]:
    """All that answer."""
    import pynvml

    answers, count = [], 0
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for index in range(count := pynvml.nvmlDeviceGetCount()):
                with suppress(pynvml.NVMLError):
                    answers.append(_ask(pynvml, pynvml.nvmlDeviceGetHandleByIndex(index)))
        finally:
            pynvml.nvmlShutdown()  # a pack forks after this
    # Beside a GPU that is dead or split, CUDA's numbers need not be NVML's.
    is_plain = len(answers) == count and not any(is_split for _, _, is_split in answers)
    return [
        Gpu(str(index) if is_plain else uuid, uuid, str(index), mode)
        for index, (uuids, mode, _) in enumerate(answers)
        for uuid in uuids
    ]


def _ask(nvml: Any, gpu: Any) -> tuple[list[str], int, bool]:
    """The UUIDs of a GPU's devices, its compute mode, and whether MIG has split it."""
    uuid, mode, is_split = nvml.nvmlDeviceGetUUID(gpu), 0, False
    with suppress(nvml.NVMLError):  # not every GPU or driver knows of these two
        mode = nvml.nvmlDeviceGetComputeMode(gpu)
    with suppress(nvml.NVMLError):
        is_split = bool(nvml.nvmlDeviceGetMigMode(gpu)[0])
    if not is_split:
        return [uuid], mode, False
    uuids = []
    for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with suppress(nvml.NVMLError):  # an empty place
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, place)
            uuids.append(nvml.nvmlDeviceGetUUID(device))
    return uuids, mode, True
