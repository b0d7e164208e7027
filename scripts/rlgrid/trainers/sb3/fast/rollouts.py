"""Collecting a rollout for PPO and A2C.

Only the policy's network runs at each step. Values and likelihoods are computed afterwards, for
many steps at once.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from ..wrappers import batched
from .weights import Array

if TYPE_CHECKING:
    from .on_policy import OnPolicy

SAMPLES_AT_ONCE = 512  # This bounds the memory of a forward pass over a whole rollout.
STEPS_DRAWN_AT_ONCE = 128  # A call to torch's generator costs as much as the network's pass.


class Batch(NamedTuple):
    """Steps to learn from, with a column for each."""

    features: Array
    actions: Array
    values: Array
    log_probs: Array
    advantages: Array
    returns: Array

    def pick(self, indices: Array) -> "Batch":
        features = self.features.T.take(indices, 0).T  # Each step's features lie side by side.
        return Batch(features, *[array.take(indices, -1) for array in self[1:]])


def collect(learner: "OnPolicy", env: VecEnv, callback: BaseCallback) -> Batch:
    """Play `n_steps` in each env. The batch has the first env's steps first, as SB3's does."""
    model = learner.model
    shape = (env.num_envs, model.n_steps)
    current = learner.features(model._last_obs)
    features = np.empty((*shape, len(current)), np.float32)
    actions = np.empty((*shape, model.rollout_buffer.action_dim), np.float32)
    rewards = np.empty(shape, np.float32)
    ends = np.empty(shape, bool)
    for step, noise in enumerate(_noise_by_step(learner, *shape)):
        chosen = learner.distribution.mode(learner.actor(current) + noise).T
        features[:, step] = current.T
        actions[:, step] = chosen
        observations, rewards[:, step], ends[:, step], infos = env.step(learner.for_env(chosen))
        model.num_timesteps += env.num_envs
        callback.on_step()
        model._update_info_buffer(infos, ends[:, step])
        for index, info in enumerate(infos):
            if info["TimeLimit.truncated"]:  # The episode would have gone on, and earned more.
                rewards[index, step] += model.gamma * _value(learner, info["terminal_observation"])
        current = learner.features(observations)
    model._last_obs = observations
    model._last_episode_starts = ends[:, -1].copy()

    features = features.reshape(rewards.size, -1).T
    actions = np.ascontiguousarray(actions.reshape(rewards.size, -1).T)
    values, log_probs = _assess(learner, features, actions)
    by_env = np.column_stack([values.reshape(shape), learner.critic(current)[0]])
    advantages = _advantages(rewards, by_env, ends, model.gamma, model.gae_lambda).ravel()
    return Batch(features, actions, values, log_probs, advantages, advantages + values)


def _noise_by_step(learner: "OnPolicy", envs: int, steps: int) -> Iterator[Array]:
    for start in range(0, steps, STEPS_DRAWN_AT_ONCE):
        noise = learner.distribution.noise(min(STEPS_DRAWN_AT_ONCE, steps - start) * envs)
        yield from noise.reshape(len(noise), -1, envs).swapaxes(0, 1)


def _value(learner: "OnPolicy", observation: Any) -> float:
    return float(learner.critic(learner.features(batched([observation]))).item())


@np.errstate(all="ignore")  # The loop reports a policy that has diverged.
def _assess(learner: "OnPolicy", features: Array, actions: Array) -> tuple[Array, Array]:
    """Return each step's value, and the log probability of its action."""
    values, log_probs = np.empty((2, features.shape[1]), np.float32)
    for start in range(0, len(values), SAMPLES_AT_ONCE):
        part = slice(start, start + SAMPLES_AT_ONCE)
        values[part] = learner.critic(features[:, part])[0]
        outputs = learner.actor(features[:, part])
        log_probs[part] = learner.distribution.likelihood(outputs, actions[:, part]).log_probs
    return values, log_probs


def _advantages(rewards: Array, values: Array, ends: Array, gamma: float, lam: float) -> Array:
    """Return generalised advantage estimates. `values` also has that of the state after the end."""
    discounts = np.float32(gamma) * ~ends
    advantages: Array = rewards + discounts * values[:, 1:] - values[:, :-1]
    decays = lam * discounts
    later = np.zeros(len(rewards), np.float32)
    for advantage, decay in zip(advantages.T[::-1], decays.T[::-1], strict=True):
        advantage += decay * later
        later = advantage
    return advantages
