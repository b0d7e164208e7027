"""Choosing a model's path, from the modules that it was built with and never from `steps`."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
)

from . import off_policy, on_policy
from .learner import FastLearner, Learner
from .networks import ACTIVATIONS
from .optimizers import OPTIMIZERS
from .rollouts import SAMPLES_AT_ONCE

LEARNERS: dict[type, type[FastLearner]] = {
    sb3.A2C: on_policy.A2C,
    sb3.DQN: off_policy.DQN,
    sb3.PPO: on_policy.PPO,
    sb3.SAC: off_policy.SAC,
    sb3.TD3: off_policy.TD3,
}
MOST_EXTRA_MB = 400  # of memory, beyond what Stable-Baselines3's own path takes


def choose_learner(model: Any, heartbeat: Callable[[], None]) -> tuple[Learner, str]:
    """Return the learner for this model, and words for the log that say which it is and why."""
    if uncovered := next(_uncovered(model), None):
        why = f"the fast one does not cover {uncovered}"
        return Learner(model), f"Stable-Baselines3's own path: {why}"
    return LEARNERS[type(model)](model, heartbeat), "the fast path, which covers these settings"


def _uncovered(model: Any) -> Iterator[str]:
    """Yield what the fast path does not cover. Later checks rely on the earlier ones."""
    policy = model.policy
    if model.device.type != "cpu":
        yield f"the device {model.device}"
    if type(policy) not in model.policy_aliases.values():
        yield f"the policy {type(policy).__name__}"
    if model.use_sde:
        yield "use_sde"
    extractors = [part for part in policy.modules() if isinstance(part, BaseFeaturesExtractor)]
    for extractor in extractors:
        if type(extractor) not in (FlattenExtractor, CombinedExtractor):
            yield f"the features extractor {type(extractor).__name__}"
    if is_image_space(model.observation_space):
        yield "images"
    if policy.activation_fn not in ACTIVATIONS:
        yield f"the activation {policy.activation_fn.__name__}"
    if policy.optimizer_class not in OPTIMIZERS:
        yield f"the optimiser {policy.optimizer_class.__name__}"
    for option in OPTIMIZERS[policy.optimizer_class].unsupported:
        if policy.optimizer_kwargs.get(option):
            yield f"the optimiser's {option}"
    if any(weights.dtype != torch.float32 for weights in policy.parameters()):
        yield "weights other than float32"
    actions = model.action_space
    if isinstance(actions, spaces.MultiBinary):
        yield "MultiBinary actions"
    if isinstance(actions, spaces.Box) and actions.dtype not in ("float32", "float64"):
        yield f"a Box of {actions.dtype} actions"
    buffer = getattr(model, "rollout_buffer", None)
    if buffer and type(buffer) not in (RolloutBuffer, DictRolloutBuffer):
        yield f"the buffer {type(buffer).__name__}"
    if _extra_floats(model, extractors[0].features_dim) * 4 > MOST_EXTRA_MB * 2**20:
        yield f"networks or rollouts so large that it would need {MOST_EXTRA_MB} MB more"


def _extra_floats(model: Any, features: int) -> int:
    """Return about how many numbers the fast path holds beside the model, at most."""
    rollout = model.n_steps * model.n_envs if isinstance(model, OnPolicyAlgorithm) else 0
    batch = min(getattr(model, "batch_size", rollout), rollout or sys.maxsize)
    layers = [part for part in model.policy.modules() if isinstance(part, torch.nn.Linear)]
    weights = sum(layer.weight.numel() for layer in layers)
    # Weights and two moments; the rollout; and each layer's inputs, for each size of batch.
    inputs = sum(layer.in_features for layer in layers)
    return int(3 * weights + features * (rollout + batch) + inputs * (2 * batch + SAMPLES_AT_ONCE))
