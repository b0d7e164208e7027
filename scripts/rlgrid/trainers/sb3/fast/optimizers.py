"""Torch's optimisers on flat weights. Their state is loaded from torch's, and stored back."""

import numpy as np
import torch

from .weights import Weights


class Optimizer:
    """Updates `weights` by their gradient, with the options of the torch optimiser `original`."""

    moment_names: tuple[str, ...]  # the keys of torch's state
    unsupported: tuple[str, ...]  # options that must be off

    def __init__(self, original: torch.optim.Optimizer, weights: Weights) -> None:
        self.original = original
        self.weights = weights
        self.moments = {name: np.zeros_like(weights.values) for name in self.moment_names}
        self.steps = 0

    def step(self) -> None:
        raise NotImplementedError

    def load(self) -> None:
        if not self.original.state:  # It has none before its first step.
            return
        for name, flat in self.moments.items():
            for parameter, values in self.weights.by_parameter(flat):
                values[...] = self.original.state[parameter][name].numpy()
                self.steps = int(self.original.state[parameter]["step"])

    def store(self) -> None:
        if not self.steps:
            return
        for name, flat in self.moments.items():
            for parameter, values in self.weights.by_parameter(flat):
                state = self.original.state[parameter]
                state["step"] = torch.tensor(float(self.steps))
                state[name] = torch.from_numpy(values.copy())


class Adam(Optimizer):
    """Adam and AdamW by torch's fused kernel, which is called directly to spare its checks."""

    moment_names = ("exp_avg", "exp_avg_sq")
    unsupported = ("amsgrad", "maximize")

    def __init__(self, original: torch.optim.Optimizer, weights: Weights) -> None:
        super().__init__(original, weights)
        self._count = np.zeros((), np.float32)
        arrays = (weights.values, weights.gradient, *self.moments.values())
        self._tensors = [[torch.from_numpy(array)] for array in arrays]
        self._tensors += [[], [torch.from_numpy(self._count)]]  # The empty list is amsgrad's.

    def step(self) -> None:
        self.steps += 1
        self._count[...] = self.steps
        options = self.original.param_groups[0]
        kernel = torch._fused_adamw_ if options["decoupled_weight_decay"] else torch._fused_adam_
        kernel(
            *self._tensors,
            lr=options["lr"],
            beta1=options["betas"][0],
            beta2=options["betas"][1],
            weight_decay=options["weight_decay"],
            eps=options["eps"],
            amsgrad=False,
            maximize=False,
        )


class RMSprop(Optimizer):
    moment_names = ("square_avg",)
    unsupported = ("centered", "momentum", "weight_decay", "maximize")

    def step(self) -> None:
        self.steps += 1
        options = self.original.param_groups[0]
        gradient, squares = self.weights.gradient, self.moments["square_avg"]
        squares *= options["alpha"]
        squares += (1 - options["alpha"]) * np.square(gradient)
        self.weights.values -= options["lr"] * gradient / (np.sqrt(squares) + options["eps"])


OPTIMIZERS: dict[type, type[Optimizer]] = {
    torch.optim.Adam: Adam,
    torch.optim.AdamW: Adam,
    torch.optim.RMSprop: RMSprop,
}
