"""Detecting a policy that is no longer finite, which crashes only some of the algorithms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

# How torch refuses to sample from a categorical, a normal and a Bernoulli distribution of NaN.
CANNOT_SAMPLE = r"probability tensor contains|normal expects all elements of std|p_in >= 0"


class Diverged(Exception):
    """The policy's weights or outputs are NaN or infinite."""


def check_weights(model: BaseAlgorithm) -> None:
    """Raise Diverged if a weight is not finite. DQN would go on, always with its first action."""
    with torch.no_grad():
        total = torch.stack([weights.sum() for weights in model.policy.parameters()]).sum()
    if not total.isfinite():
        raise Diverged("the policy's weights are no longer finite")


@contextmanager
def overflow_as_divergence() -> Iterator[None]:
    """Raise Diverged if the policy's outputs overflow, as they can while its weights are finite."""
    try:
        yield
    except RuntimeError as error:
        if re.search(CANNOT_SAMPLE, str(error)):
            raise Diverged("the policy's outputs are no longer finite") from error
        raise
