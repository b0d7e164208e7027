"""Choosing the torch device on which a run trains."""

import os

import torch

from rlgrid.runner.devices import gpus

from ..errors import SettingsError, as_settings_error


def choose_device(asked: str | None) -> torch.device:
    """Return the device that `params.device` names, or else the run's GPU, or else the CPU.

    A GPU that torch cannot use is an error, and never a reason to train on the CPU.
    """
    # In this order, since a run without a GPU has only NVIDIA's variable emptied.
    name = next((n for n in (gpus.NVIDIA, gpus.AMD, gpus.INTEL) if n in os.environ), gpus.NVIDIA)
    if asked in (None, "auto"):
        asked = _kind_of_gpu(name) if gpus.listed_in(name) else "cpu"
    with as_settings_error("params.device", (RuntimeError,)):
        device = torch.device(str(asked))
    problem = (
        f"this run is meant for {device} ({name}={os.environ.get(name, '')!r}), which torch "
        f"{torch.__version__} cannot use; install a build for that device and its driver, "
        "or change `resources.gpus` or `params.device`"
    )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingsError(problem)
    with as_settings_error(problem, (RuntimeError, AssertionError, ImportError)):
        torch.empty(0, device=device)
    return device


def _kind_of_gpu(variable: str) -> str:
    """Return torch's name for the GPUs that the variable lists.

    AMD's are `cuda` to torch. Slurm may list Intel's in all three variables.
    """
    is_intel = variable == gpus.INTEL or (gpus.listed_in(gpus.INTEL) and torch.xpu.is_available())
    return "xpu" if is_intel else "cuda"
