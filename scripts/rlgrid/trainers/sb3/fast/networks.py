"""A multi-layer perceptron's forward and backward pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from .weights import Array, Weights

LEAK = 0.01  # LeakyReLU's default. Stable-Baselines3 passes an activation no arguments.

Units = Array | slice  # some of a layer's units
ALL = slice(None)
# From this many outputs of a layer on, a call to torch or a search for dead units pays off.
MANY_OUTPUTS = 10_000


class Activation(NamedTuple):
    apply: Callable[[Array], object]  # in place
    slope: Callable[[Array], Array]  # from the outputs


def _relu(values: Array) -> None:
    if values.size < MANY_OUTPUTS:
        np.maximum(values, 0, out=values)
    else:
        torch.from_numpy(values).relu_()


def _tanh_slope(outputs: Array) -> Array:
    squares = np.square(outputs)
    return np.subtract(1, squares, out=squares)


ACTIVATIONS: dict[type, Activation] = {
    nn.Tanh: Activation(lambda x: np.tanh(x, out=x), _tanh_slope),
    nn.ReLU: Activation(_relu, lambda y: y > 0),
    nn.ELU: Activation(
        lambda x: functional.elu_(torch.from_numpy(x)), lambda y: np.minimum(y, 0) + 1
    ),
    nn.LeakyReLU: Activation(
        lambda x: functional.leaky_relu_(torch.from_numpy(x)),
        lambda y: np.maximum(y > 0, np.float32(LEAK)),
    ),
}


def _live_units(slopes: Array) -> Units:
    """Return the ReLU units that any sample excites. Often half are dead, and have no gradient."""
    if slopes.dtype != bool or slopes.size < MANY_OUTPUTS:
        return ALL
    live = np.flatnonzero(slopes.any(1))
    return live if len(live) < 0.9 * len(slopes) else ALL


class Network:
    """Hidden layers, each a Linear and its activation, and heads whose outputs are stacked.

    Each layer's input ends with a row of ones, so that one product also applies the bias.
    """

    def __init__(self, weights: Weights, hidden: Sequence[Any], *heads: nn.Linear) -> None:
        layers = [*([linear] for linear in hidden[::2]), heads]
        self._matrices = [weights.matrix(weights.values, *layer) for layer in layers]
        self._gradients = [weights.matrix(weights.gradient, *layer) for layer in layers]
        self._activations = [ACTIVATIONS[type(module)] for module in hidden[1::2]]
        self._buffers = functools.cache(self._new_buffers)
        self._inputs: list[Array] = []  # of each layer, in the last forward pass

    def __call__(self, *parts: Array) -> Array:
        """Return the outputs for inputs that are these arrays stacked."""
        self._inputs = inputs = self._buffers(parts[0].shape[1])
        row = 0
        for part in parts:
            inputs[0][row : row + len(part)] = part
            row += len(part)
        for layer, activation in enumerate(self._activations):
            outputs = inputs[layer + 1][:-1]
            self._matrices[layer].dot(inputs[layer], outputs)
            activation.apply(outputs)
        result: Array = self._matrices[-1].dot(inputs[-1])
        return result

    def backward(self, gradient: Array) -> None:
        """Set the weights' gradient, given that of the last call's outputs."""
        units: Units = ALL
        for layer in range(len(self._matrices) - 1, -1, -1):
            inputs, result = self._inputs[layer], self._gradients[layer]
            if units is ALL:
                gradient.dot(inputs.T, result)
            else:
                result.fill(0)
                result[units] = gradient.dot(inputs.T)
            if layer:
                gradient, units = self._through(layer, gradient, units, inputs)

    def input_gradient(self, count: int, samples: Array | None = None) -> Array:
        """Return the gradient of the only output by the last `count` inputs, in the last call."""
        inputs = self._inputs if samples is None else [x.take(samples, 1) for x in self._inputs]
        gradient: Array = np.ones((1, inputs[0].shape[1]), np.float32)
        units: Units = ALL
        for layer in range(len(self._matrices) - 1, 0, -1):
            gradient, units = self._through(layer, gradient, units, inputs[layer])
        result: Array = self._matrices[0][units, -1 - count : -1].T @ gradient
        return result

    def _through(
        self, layer: int, gradient: Array, units: Units, inputs: Array
    ) -> tuple[Array, Units]:
        """Carry the gradient of a layer's `units` back to the units of the layer before."""
        slopes = self._activations[layer - 1].slope(inputs[:-1])
        # Behind the first layer lies no product that is worth shortening.
        live = _live_units(slopes) if layer > 1 else ALL
        transposed = self._matrices[layer][units, :-1].T[live]
        # With a single output, matmul would take a slow loop of its own.
        carried: Array = transposed.dot(gradient) if len(gradient) == 1 else transposed @ gradient
        carried *= slopes[live]
        return carried, live

    def _new_buffers(self, samples: int) -> list[Array]:
        first, *others = (matrix.shape[1] for matrix in self._matrices)
        # Observations arrive with each sample's numbers side by side, and are copied as they lie.
        buffers = [np.ones((first, samples), np.float32, order="F")]
        return buffers + [np.ones((size, samples), np.float32) for size in others]
