"""Settings of torch that save time, on either path."""

import ctypes
import os

import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import NatureCNN

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def set_up_torch() -> None:
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdecimal() and int(threads):
        torch.set_num_threads(int(threads))
    # Checking the arguments of every action distribution is costly for networks this small.
    torch.distributions.Distribution.set_default_validate_args(False)
    _spare_the_compiler()


def speed_up_convolutions(policy: BasePolicy) -> None:
    """Set the built-in CNN's layout, and this process's malloc, to what is fastest on a CPU."""
    # A user's own network may rely on the usual layout.
    networks = [module for module in policy.modules() if type(module) is NatureCNN]
    # A fused optimiser would misread moments that were saved in the other layout.
    if not networks or policy.device.type != "cpu" or policy.optimizer_kwargs.get("fused"):
        return
    for network in networks:
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    # glibc would give each batch's arrays back to the system, and fault them in again for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(M_TRIM_THRESHOLD, 256 * 2**20)


def _spare_the_compiler() -> None:
    """Keep an optimiser from importing torch's compiler, which takes a third of the start.

    Some of its methods import the compiler only to tell it to leave them alone, unless this
    attribute holds the outcome. If torch renames it, the import merely happens again.
    """
    for name in ("add_param_group", "state_dict", "load_state_dict"):
        if method := getattr(getattr(torch.optim.Optimizer, name), "__wrapped__", None):
            setattr(method, "__dynamo_disable", method)
