"""Noticing a policy that has left the numbers, which crashes some algorithms but not others."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from stable_baselines3.common.base_class import BaseAlgorithm

# How torch refuses to sample from a categorical, a normal and a Bernoulli distribution of NaN.
CANNOT_SAMPLE = r"probability tensor contains|normal expects all elements of std|p_in >= 0"


class Diverged(Exception):
    """Nothing more can be learnt."""


def check_weights(model: BaseAlgorithm) -> None:
    """DQN would go on, take its first action for ever, and get a score for that."""
    with torch.no_grad():
        total = torch.stack([weights.sum() for weights in model.policy.parameters()]).sum()
    if not total.isfinite():
        raise Diverged("the policy's weights are no longer finite")


@contextmanager
def noticing_overflow() -> Iterator[None]:
    """Weights that are still finite can be so large that the policy's outputs are not."""
    try:
        yield
    except RuntimeError as error:
        if re.search(CANNOT_SAMPLE, str(error)):
            raise Diverged("the policy's outputs are no longer finite") from error
        raise
