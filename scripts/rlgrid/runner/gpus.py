"""The GPUs that this process may use, and how to show a trainer only its own."""

import os

from rlgrid import UserError

NVIDIA, AMD, INTEL = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"
# Without these, JAX and TensorFlow take most of a GPU's memory when they start.
FRUGAL = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def variable() -> str:
    """The one that lists this machine's GPUs. Slurm sets all three unless it knows their make."""
    others = [name for name in (AMD, INTEL) if os.environ.get(name)]
    return others[0] if others and NVIDIA not in os.environ and not _uuids() else NVIDIA


def visible_devices() -> list[str]:
    """Those in the variable, taken as given, or else all that NVML finds."""
    if (name := variable()) not in os.environ:
        return [str(index) for index in range(len(_uuids()))]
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
    if index := index_of(devices[0]):
        variables["MUJOCO_EGL_DEVICE_ID"] = index
    if NVIDIA not in os.environ:
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # NVML's order
    return variables


def index_of(device: str) -> str:
    """EGL takes only a number, whereas CUDA also takes the start of a UUID."""
    if device.isdigit():
        return device
    return next((str(i) for i, uuid in enumerate(_uuids()) if uuid.startswith(device)), "")


def uuid_of(device: str) -> str:
    """A job's cgroup numbers its GPUs from 0, whereas Docker and Podman use the host's numbers."""
    named = (uuid for i, uuid in enumerate(_uuids()) if device == str(i) or uuid.startswith(device))
    return next(named, device)


def _uuids() -> list[str]:
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
    except pynvml.NVMLError:
        return []
