"""PPO and A2C."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import explained_variance
from stable_baselines3.common.vec_env import VecEnv

from ..errors import Diverged
from . import rollouts
from .distributions import Categorical, Gaussian, Likelihood
from .learner import FastLearner
from .networks import Network
from .weights import Array


class OnPolicy(FastLearner):
    """A policy and a value network, which learn from each rollout under one optimiser."""

    rollout: rollouts.Batch

    def __init__(self, model: Any, heartbeat: Callable[[], None]) -> None:
        super().__init__(model, heartbeat)
        policy = model.policy
        self.weights = weights = self.weights_of(policy)
        self.optimizer = self.optimizer_for(weights, policy.optimizer)
        self.actor = Network(weights, policy.mlp_extractor.policy_net, policy.action_net)
        self.critic = Network(weights, policy.mlp_extractor.value_net, policy.value_net)
        self.distribution: Gaussian | Categorical
        space = model.action_space
        if isinstance(space, spaces.Box):
            flats = (weights.values, weights.gradient)
            self.distribution = Gaussian(*(weights.vector(flat, policy.log_std) for flat in flats))
        else:
            sizes = [space.n] if isinstance(space, spaces.Discrete) else space.nvec
            self.distribution = Categorical(sizes)
        model.collect_rollouts = self._collect

    def act(self, features: Array, deterministic: bool) -> Array:
        outputs = self.actor(features)
        if not np.isfinite(outputs).all():
            raise Diverged("outputs")
        if not deterministic:
            outputs += self.distribution.noise(features.shape[1])
        return self.for_env(self.distribution.mode(outputs).T)

    def for_env(self, actions: Array) -> Array:
        """Give each row of actions the space's shape, and keep it within the space's bounds."""
        space = self.model.action_space
        actions = np.ascontiguousarray(actions).reshape(-1, *space.shape)
        if isinstance(space, spaces.Box):
            actions = np.minimum(np.maximum(actions, space.low), space.high)
        return actions

    def _collect(self, env: VecEnv, callback: BaseCallback, *_: Any, **__: Any) -> bool:
        vars(self).pop("rollout", None)  # Two large rollouts need not be in memory at once.
        self.rollout = rollouts.collect(self, env, callback)
        return True

    def descend(self, likelihood: Likelihood, by_log_probs: Array, value_errors: Array) -> None:
        """Take a step down the sum of the policy's, the entropy's and the values' losses."""
        model = self.model
        self.actor.backward(likelihood.backward(by_log_probs, -model.ent_coef))
        self.critic.backward(2 * model.vf_coef / len(value_errors) * value_errors[None])
        self.weights.clip_gradient(model.max_grad_norm)
        self.optimizer.step()
        self.heartbeat()

    def note_rollout(self) -> None:
        if self.model.logger.output_formats:  # Only SB3's own logs show these.
            rollout = self.rollout
            self.note("explained_variance", explained_variance(rollout.values, rollout.returns))
            if isinstance(self.distribution, Gaussian):
                self.note("std", np.exp(self.distribution.log_std).mean())


class A2C(OnPolicy):
    def update(self, **_: int) -> None:
        size = len(self.rollout.values)
        batch = self.rollout.pick(np.random.permutation(size))
        advantages = batch.advantages
        if self.model.normalize_advantage:
            advantages = _standardized(advantages)
        likelihood = self.distribution.likelihood(self.actor(batch.features), batch.actions)
        errors = self.critic(batch.features)[0] - batch.returns
        self.note("policy_loss", -advantages.dot(likelihood.log_probs) / size)
        self.note("value_loss", errors.dot(errors) / size)
        self.note("entropy_loss", -likelihood.entropy)
        self.descend(likelihood, advantages / -size, errors)
        self.model._n_updates += 1
        self.note_rollout()


class Clips(NamedTuple):
    """PPO's `clip_range` and `clip_range_vf`, at the present point of their schedules."""

    ratio: float
    value: float | None


class PPO(OnPolicy):
    def update(self, **_: int) -> None:
        model = self.model
        progress = model._current_progress_remaining
        clips = Clips(
            model.clip_range(progress), model.clip_range_vf and model.clip_range_vf(progress)
        )
        self.note("clip_range", clips.ratio)
        if clips.value is not None:
            self.note("clip_range_vf", clips.value)
        for _epoch in range(model.n_epochs):
            model._n_updates += 1
            if not self._learn_epoch(clips):
                break
        self.note_rollout()

    def _learn_epoch(self, clips: Clips) -> bool:
        """Learn from each minibatch once. Return False if `target_kl` has ended the update."""
        self.noted.pop("approx_kl", None)  # That of the last epoch is logged.
        size = self.model.batch_size
        order = np.random.permutation(len(self.rollout.values))
        batches = (order[start : start + size] for start in range(0, len(order), size))
        return all(self._gradient_step(self.rollout.pick(indices), clips) for indices in batches)

    def _gradient_step(self, batch: rollouts.Batch, clips: Clips) -> bool:
        """Take a step on a minibatch, or return False if the policy has moved too far."""
        model = self.model
        advantages = batch.advantages
        size = len(advantages)
        if model.normalize_advantage and size > 1:
            advantages = _standardized(advantages)
        likelihood = self.distribution.likelihood(self.actor(batch.features), batch.actions)
        log_ratios = likelihood.log_probs - batch.log_probs
        ratios = np.exp(log_ratios)
        bounded = np.minimum(np.maximum(ratios, 1 - clips.ratio), 1 + clips.ratio)
        gains, clipped_gains = advantages * ratios, advantages * bounded
        policy_loss = -float(np.minimum(gains, clipped_gains).sum()) / size
        value_loss, errors = self._value_errors(batch, clips.value)

        self.note("policy_gradient_loss", policy_loss)
        self.note("value_loss", value_loss)
        self.note("entropy_loss", -likelihood.entropy)
        loss = policy_loss - model.ent_coef * likelihood.entropy + model.vf_coef * value_loss
        self.noted["loss"] = [loss]  # That of the last minibatch is logged.
        if model.target_kl is not None or model.logger.output_formats:
            divergence = (ratios - 1 - log_ratios).sum() / size
            self.note("approx_kl", divergence)
            self.note("clip_fraction", np.count_nonzero(bounded != ratios) / size)
            if model.target_kl is not None and divergence > 1.5 * model.target_kl:
                return False
        self.descend(likelihood, gains * (gains <= clipped_gains) / -size, errors)
        return True

    def _value_errors(self, batch: rollouts.Batch, limit: float | None) -> tuple[float, Array]:
        """Return the values' loss and errors. An error is 0 where clipping stops its gradient."""
        values = self.critic(batch.features)[0]
        if limit is None:
            errors = passed = values - batch.returns
        else:
            changes = values - batch.values
            errors = batch.values + changes.clip(-limit, limit) - batch.returns
            passed = errors * (np.abs(changes) <= limit)
        return float(errors.dot(errors)) / len(errors), passed


def _standardized(values: Array) -> Array:
    centred = values - values.sum() / len(values)
    result: Array = centred / (np.sqrt(centred.dot(centred) / (len(values) - 1)) + 1e-8)
    return result
