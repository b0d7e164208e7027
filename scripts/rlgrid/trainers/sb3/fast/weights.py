"""Torch parameters copied into one flat array, which an optimiser updates in a single pass."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

Array = NDArray[Any]
Part = nn.Linear | Tensor


class Weights:
    """The values and gradients of a module's linear layers and of its own parameters.

    A layer is laid out as one matrix, with the bias as its last column.
    """

    def __init__(self, owner: nn.Module | Tensor) -> None:
        self._places: dict[Part, slice] = {}
        size = 0
        for part in _parts(owner):
            tensors = part.parameters() if isinstance(part, nn.Linear) else [part]
            count = sum(tensor.numel() for tensor in tensors)
            self._places[part] = slice(size, size + count)
            size += count
        self.values = np.zeros(size, np.float32)
        self.gradient = np.zeros(size, np.float32)

    def vector(self, flat: Array, parameter: Tensor) -> Array:
        """Return a parameter's part of `flat`, which is any array laid out like `values`."""
        return flat[self._places[parameter]]

    def matrix(self, flat: Array, *layers: nn.Linear) -> Array:
        """Return a layer's part of `flat`. Adjacent layers with the same input are stacked."""
        start, stop = self._places[layers[0]].start, self._places[layers[-1]].stop
        return flat[start:stop].reshape(-1, layers[0].in_features + 1)

    def by_parameter(self, flat: Array) -> Iterator[tuple[Tensor, Array]]:
        """Yield each torch parameter with its part of `flat`, in the parameter's shape."""
        for part in self._places:
            if isinstance(part, nn.Linear):
                yield part.weight, self.matrix(flat, part)[:, :-1]
                yield part.bias, self.matrix(flat, part)[:, -1]
            else:
                yield part, self.vector(flat, part)

    def load(self) -> None:
        for parameter, values in self.by_parameter(self.values):
            values[...] = parameter.detach().numpy()

    def store(self) -> None:
        for parameter, values in self.by_parameter(self.values):
            parameter.detach().numpy()[...] = values

    def clip_gradient(self, max_norm: float) -> None:
        """Shrink the gradient to this norm, as torch's `clip_grad_norm_` does."""
        factor = max_norm / (np.sqrt(self.gradient.dot(self.gradient)) + 1e-6)
        if not factor >= 1:  # A NaN spreads, as it does in torch.
            self.gradient *= factor

    def move_towards(self, other: "Weights", tau: float) -> None:
        """Make a Polyak update of a target network."""
        self.values *= 1 - tau
        self.values += tau * other.values


def _parts(owner: nn.Module | Tensor) -> list[Part]:
    if isinstance(owner, Tensor):
        return [owner]
    layers = [module for module in owner.modules() if isinstance(module, nn.Linear)]
    return [*layers, *owner.parameters(recurse=False)]
