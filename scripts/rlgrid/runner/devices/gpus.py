"""The GPUs that this process may use, and how to show a trainer only its own."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError
from rlgrid.words import counted

NVIDIA, AMD, INTEL = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
# Without these, JAX and TensorFlow take most of a GPU's memory when they start.
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
PROHIBITED, EXCLUSIVE = 2, 3  # NVML's compute modes: for no process, and for one at a time
HOW_TO_SHARE = (
    "Have its mode changed (`nvidia-smi --compute-mode=DEFAULT`, or your site's flag in "
    "`slurm_extra`), start NVIDIA's MPS, or set `runs_per_gpu: 1`."
)


class Gpu(NamedTuple):
    """An NVIDIA GPU, or a MIG device that is part of one."""

    name: str  # for CUDA
    uuid: str
    number: str  # of the whole GPU, as NVML counts
    mode: int  # NVML's compute mode
    model: str = ""  # such as NVIDIA H100 80GB HBM3

    @property
    def is_exclusive(self) -> bool:
        """Whether only one run can use the GPU. With MPS, several can even in exclusive mode."""
        pipes = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"))
        return self.mode == EXCLUSIVE and not os.access(pipes / "control", os.W_OK)


def device_variable() -> str:
    """Return the variable that lists our GPUs: NVIDIA's, unless only AMD's or Intel's applies."""
    # Slurm sets all three unless it knows the GPUs' make, so NVIDIA's wins if it is set.
    others = [name for name in (AMD, INTEL) if os.environ.get(name)]
    return others[0] if others and NVIDIA not in os.environ and not _found() else NVIDIA


def visible_devices() -> list[str]:
    """Return the devices in `device_variable()` or, if that is unset, all that NVML finds."""
    name = device_variable()
    if name not in os.environ:
        return [gpu.name for gpu in _found() if gpu.mode != PROHIBITED]
    return listed_in(name)


def listed_in(name: str) -> list[str]:
    """Return the devices that a variable such as CUDA_VISIBLE_DEVICES lists."""
    listed = [device.strip() for device in os.environ.get(name, "").split(",")]
    return list(dict.fromkeys(d for d in listed if d not in ("", "-1", "NoDevFiles")))


def require(count: int, who: str) -> list[str]:
    """Return all visible devices, or fail if there are fewer than the `count` that `who` wants."""
    devices = visible_devices()
    if len(devices) < count:
        name = device_variable()
        found = f"{name}={os.environ[name]!r} has" if name in os.environ else "NVML finds"
        raise UserError(
            f"{who} asks for {counted(count, 'GPU')}, but {found} {len(devices) or 'none'}. "
            "To train on the CPU, set `resources: {gpus: 0}`."
        )
    return devices


def share_memory() -> None:
    """Keep the trainers that this process starts from taking a GPU's whole memory up front."""
    for name, value in NO_PREALLOCATION.items():
        os.environ.setdefault(name, value)


def environ(devices: list[str]) -> dict[str, str]:
    """Return the variables that make a process see `devices` and no others."""
    if not devices:
        return {NVIDIA: ""}
    # Pass these on explicitly, since a container does not inherit them.
    variables = {name: os.environ[name] for name in NO_PREALLOCATION if name in os.environ}
    name = device_variable()
    variables[name] = ",".join(devices)
    if name != NVIDIA:  # NVIDIA's stays unset, since AMD's HIP would apply it on top of its own
        return variables
    number = devices[0] if devices[0].isdigit() else identify(devices)[0].number
    if number:  # EGL takes no UUID
        variables["MUJOCO_EGL_DEVICE_ID"] = number
    if NVIDIA not in os.environ:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # NVML's order
    return variables


def identify(devices: list[str]) -> list[Gpu]:
    """Return the GPU that each number or start of a UUID names. Unknown ones are their own UUID."""
    found = _found()

    def named(device: str) -> Gpu:
        matches = (gpu for gpu in found if device == gpu.number or gpu.uuid.startswith(device))
        return next(matches, Gpu(device, device, "", 0))._replace(name=device)

    return list(map(named, devices))


def why_unshared(devices: list[str]) -> str:
    """Return a message about the devices that runs cannot share, or "" if there are none."""
    names = ", ".join(gpu.name for gpu in identify(devices) if gpu.is_exclusive)
    if not names:
        return ""
    return f"GPU {names} is in exclusive-process mode, and takes one run at a time. {HOW_TO_SHARE}"


def _found() -> list[Gpu]:
    """Return the GPUs and MIG devices that NVML can query, and so no dead ones."""
    import pynvml

    answers, count = [], 0
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            count = pynvml.nvmlDeviceGetCount()
            for index in range(count):
                with suppress(pynvml.NVMLError):
                    answers.append(_query(pynvml, pynvml.nvmlDeviceGetHandleByIndex(index)))
        finally:
            pynvml.nvmlShutdown()  # a pack forks after this
    # Beside a GPU that is dead or split, CUDA's numbers need not be NVML's.
    numbers_agree = len(answers) == count and not any(is_split for _, _, is_split, _ in answers)
    return [
        Gpu(str(index) if numbers_agree else uuid, uuid, str(index), mode, model)
        for index, (uuids, mode, _, model) in enumerate(answers)
        for uuid in uuids
    ]


def _query(nvml: Any, gpu: Any) -> tuple[list[str], int, bool, str]:
    """Return the UUIDs of a GPU's devices, its compute mode, if MIG splits it, and its model."""
    uuid, mode, is_split, model = nvml.nvmlDeviceGetUUID(gpu), 0, False, ""
    with suppress(nvml.NVMLError):  # not every GPU or driver knows of these three
        model = nvml.nvmlDeviceGetName(gpu)
    with suppress(nvml.NVMLError):
        mode = nvml.nvmlDeviceGetComputeMode(gpu)
    with suppress(nvml.NVMLError):
        is_split = bool(nvml.nvmlDeviceGetMigMode(gpu)[0])
    if not is_split:
        return [uuid], mode, False, model
    uuids = []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
        with suppress(nvml.NVMLError):  # no device has this index
            device = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
            uuids.append(nvml.nvmlDeviceGetUUID(device))
    return uuids, mode, True, f"a MIG device of {model}"
