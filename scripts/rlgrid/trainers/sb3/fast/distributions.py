"""The action distributions of PPO and A2C, over the outputs of the policy's network."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from .weights import Array

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Likelihood(NamedTuple):
    """What a distribution says of a batch of actions."""

    log_probs: Array
    entropy: float  # the batch's mean
    # From a loss's gradient by `log_probs` and by `entropy`, to its gradient by the outputs.
    backward: Callable[[Array, float], Array]


def standard_noise(rows: int, samples: int) -> Array:
    """Draw standard normal noise from torch's generator, in the order in which SB3 would."""
    return torch.randn(samples, rows).numpy().T


class Gaussian:
    """Continuous actions. The outputs are the means, and `log_std` is learnt beside them."""

    def __init__(self, log_std: Array, log_std_gradient: Array) -> None:
        self.log_std = log_std[:, None]
        self._log_std_gradient = log_std_gradient

    def noise(self, samples: int) -> Array:
        """Draw what turns the `mode` into a sample, if it is added to the outputs."""
        noise: Array = np.exp(self.log_std) * standard_noise(len(self.log_std), samples)
        return noise

    def mode(self, means: Array) -> Array:
        return means

    def likelihood(self, means: Array, actions: Array) -> Likelihood:
        std = np.exp(self.log_std)
        distances = (actions - means) / std
        squares = np.square(distances)
        log_scale = float(self.log_std.sum()) + len(std) * LOG_SQRT_2PI

        def backward(by_log_probs: Array, by_entropy: float) -> Array:
            self._log_std_gradient[:] = (squares - 1).dot(by_log_probs) + by_entropy
            by_means: Array = distances / std * by_log_probs
            return by_means

        return Likelihood(-0.5 * squares.sum(0) - log_scale, log_scale + len(std) / 2, backward)


class Categorical:
    """One or more discrete actions. The outputs are the logits of each in turn."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        ends = np.cumsum(sizes)
        self._groups = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        # For each logit, the action that it belongs to and the value that it stands for.
        self._action_of = np.repeat(np.arange(len(sizes)), sizes)
        self._value_of = np.concatenate([np.arange(size) for size in sizes])[:, None]

    def noise(self, samples: int) -> Array:
        """Draw Gumbel noise, with which the largest logit is a sample. torch does the same."""
        draws = [torch.empty(samples, size).exponential_() for size in self._sizes]
        noise: Array = -torch.cat(draws, 1).log().numpy().T
        return noise

    def mode(self, logits: Array) -> Array:
        return np.array([logits[group].argmax(0) for group in self._groups])

    def likelihood(self, logits: Array, actions: Array) -> Likelihood:
        logs = np.empty_like(logits)
        for group in self._groups:
            shifted = logits[group] - logits[group].max(0)
            np.subtract(shifted, np.log(np.exp(shifted).sum(0)), out=logs[group])
        probabilities = np.exp(logs)
        taken = (actions[self._action_of] == self._value_of).astype(np.float32)
        samples = logits.shape[1]

        def backward(by_log_probs: Array, by_entropy: float) -> Array:
            by_logits: Array = (taken - probabilities) * by_log_probs
            for group in self._groups if by_entropy else ():
                centred = logs[group] - (probabilities[group] * logs[group]).sum(0)
                by_logits[group] -= by_entropy / samples * probabilities[group] * centred
            return by_logits

        entropy = -float(np.vdot(probabilities, logs)) / samples
        return Likelihood((taken * logs).sum(0), entropy, backward)
