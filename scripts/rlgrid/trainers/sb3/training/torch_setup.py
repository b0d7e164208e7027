"""Settings of torch that save time, on either path."""

import os

import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import NatureCNN


def set_up_torch() -> None:
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdecimal() and int(threads):
        torch.set_num_threads(int(threads))
    # Checking the arguments of every action distribution is costly for networks this small.
    torch.distributions.Distribution.set_default_validate_args(False)
    _spare_the_compiler()


def lay_channels_last(policy: BasePolicy) -> None:
    """Store the built-in convolutions in the layout in which a CPU computes them fastest."""
    # A fused optimiser would misread moments that were saved in the other layout.
    if policy.device.type == "cpu" and not policy.optimizer_kwargs.get("fused"):
        for module in policy.modules():
            if type(module) is NatureCNN:  # A user's own network may rely on the usual layout.
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _spare_the_compiler() -> None:
    """Keep an optimiser from importing torch's compiler, which takes a third of the start.

    Some of its methods import the compiler only to tell it to leave them alone, unless this
    attribute holds the outcome. If torch renames it, the import merely happens again.
    """
    for name in ("add_param_group", "state_dict", "load_state_dict"):
        if method := getattr(getattr(torch.optim.Optimizer, name), "__wrapped__", None):
            setattr(method, "__dynamo_disable", method)
