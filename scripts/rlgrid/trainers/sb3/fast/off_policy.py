"""DQN, TD3 and SAC. Stable-Baselines3 collects their steps, and samples its replay buffer."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from .distributions import LOG_SQRT_2PI, standard_noise
from .learner import FastLearner
from .networks import Network
from .weights import Array, Weights

SQUASH_EPSILON = 1e-6  # what Stable-Baselines3 adds to tanh's slope before taking its logarithm


class Transitions(NamedTuple):
    features: Array
    actions: Array
    rewards: Array
    next_features: Array
    discounts: Array  # of the next state's value; 0 at the end of an episode


class OffPolicy(FastLearner):
    def gradient_step(self, batch: Transitions, step: int) -> None:
        """Learn from one batch. `step` counts the batches of the present update, from 0."""
        raise NotImplementedError

    def update(self, **arguments: int) -> None:
        model, size = self.model, arguments["batch_size"]
        for step in range(arguments["gradient_steps"]):
            drawn = model.replay_buffer.sample(size, env=model._vec_normalize_env)
            discounts = model.gamma if drawn.discounts is None else _floats(drawn.discounts)
            batch = Transitions(
                self.features(drawn.observations),
                drawn.actions.numpy().T,
                _floats(drawn.rewards),
                self.features(drawn.next_observations),
                (1 - _floats(drawn.dones)) * discounts,
            )
            model._n_updates += 1
            self.gradient_step(batch, step)
            self.heartbeat()


class DQN(OffPolicy):
    def __init__(self, model: Any, heartbeat: Callable[[], None]) -> None:
        super().__init__(model, heartbeat)
        self.weights = self.weights_of(model.q_net)
        self.target_weights = self.weights_of(model.q_net_target)
        self.network = _sequential(self.weights, model.q_net.q_net)
        self.target = _sequential(self.target_weights, model.q_net_target.q_net)
        self.optimizer = self.optimizer_for(self.weights, model.policy.optimizer)
        model._on_step = self._on_step

    def act(self, features: Array, deterministic: bool) -> Array:
        actions: Array = self.network(features).argmax(0)
        return actions

    def gradient_step(self, batch: Transitions, step: int) -> None:
        size = len(batch.rewards)
        targets = batch.rewards + batch.discounts * self.target(batch.next_features).max(0)
        values = self.network(batch.features)
        taken = (batch.actions[0].astype(int), np.arange(size))
        errors = values[taken] - targets
        slopes = errors.clip(-1, 1)  # of the Huber loss
        self.note("loss", slopes.dot(errors - slopes / 2) / size)
        gradient = np.zeros_like(values)
        gradient[taken] = slopes / size
        self.network.backward(gradient)
        self.weights.clip_gradient(self.model.max_grad_norm)
        self.optimizer.step()

    def _on_step(self) -> None:
        """Update the target network if it is due, and the rate of exploration."""
        model = self.model
        model._n_calls += 1
        if model._n_calls % max(model.target_update_interval // model.n_envs, 1) == 0:
            self.target_weights.move_towards(self.weights, model.tau)
        model.exploration_rate = model.exploration_schedule(model._current_progress_remaining)
        model.logger.record("rollout/exploration_rate", model.exploration_rate)


class ActorWithCritics(OffPolicy):
    """An actor of continuous actions from −1 to 1, and the critics that judge them."""

    def __init__(self, model: Any, heartbeat: Callable[[], None]) -> None:
        super().__init__(model, heartbeat)
        self.actor_weights = self.weights_of(model.actor)
        self.actor_optimizer = self.optimizer_for(self.actor_weights, model.actor.optimizer)
        self.critic_weights = self.weights_of(model.critic)
        self.critic_optimizer = self.optimizer_for(self.critic_weights, model.critic.optimizer)
        self.critics = [_sequential(self.critic_weights, q) for q in model.critic.q_networks]
        self.target_weights = self.weights_of(model.critic_target)
        self.targets = [_sequential(self.target_weights, q) for q in model.critic_target.q_networks]

    def for_env(self, actions: Array) -> Array:
        rows = np.ascontiguousarray(actions.T).reshape(-1, *self.model.action_space.shape)
        unscaled: Array = self.model.policy.unscale_action(rows)
        return unscaled

    def next_values(self, batch: Transitions, actions: Array) -> Array:
        """Return the lowest of the target critics' values for these actions in the next states."""
        values = [target(batch.next_features, actions)[0] for target in self.targets]
        lowest: Array = np.min(values, 0)
        return lowest

    def teach_critics(self, batch: Transitions, next_values: Array, loss_factor: float) -> None:
        targets = batch.rewards + batch.discounts * next_values
        loss = 0.0
        for critic in self.critics:
            errors = critic(batch.features, batch.actions) - targets
            loss += loss_factor * float(np.vdot(errors, errors)) / len(targets)
            critic.backward(2 * loss_factor / len(targets) * errors)
        self.note("critic_loss", loss)
        self.critic_optimizer.step()


class TD3(ActorWithCritics):
    def __init__(self, model: Any, heartbeat: Callable[[], None]) -> None:
        super().__init__(model, heartbeat)
        self.actor_target_weights = self.weights_of(model.actor_target)
        # Without their last module, a tanh.
        self.actor = _sequential(self.actor_weights, model.actor.mu[:-1])
        self.actor_target = _sequential(self.actor_target_weights, model.actor_target.mu[:-1])

    def act(self, features: Array, deterministic: bool) -> Array:
        return self.for_env(np.tanh(self.actor(features)))

    def gradient_step(self, batch: Transitions, step: int) -> None:
        model = self.model
        noise = model.target_policy_noise * standard_noise(*batch.actions.shape)
        noise = noise.clip(-model.target_noise_clip, model.target_noise_clip)
        next_actions = (np.tanh(self.actor_target(batch.next_features)) + noise).clip(-1, 1)
        self.teach_critics(batch, self.next_values(batch, next_actions), loss_factor=1)
        if model._n_updates % model.policy_delay == 0:
            self._teach_actor(batch.features)
            self.target_weights.move_towards(self.critic_weights, model.tau)
            self.actor_target_weights.move_towards(self.actor_weights, model.tau)

    def _teach_actor(self, features: Array) -> None:
        critic = self.critics[0]
        actions = np.tanh(self.actor(features))
        values = critic(features, actions)
        self.note("actor_loss", -values.mean())
        by_actions = critic.input_gradient(len(actions)) / -values.size
        self.actor.backward(by_actions * (1 - np.square(actions)))
        self.actor_optimizer.step()


class Sample(NamedTuple):
    """Actions that SAC's actor has drawn, with what their gradient needs."""

    actions: Array
    log_probs: Array
    offsets: Array  # from the means, before the tanh
    slopes: Array  # of the tanh
    is_unclipped: Array  # whether each log_std lay within its bounds


class SAC(ActorWithCritics):
    def __init__(self, model: Any, heartbeat: Callable[[], None]) -> None:
        super().__init__(model, heartbeat)
        actor = model.actor
        self.actor = Network(self.actor_weights, actor.latent_pi, actor.mu, actor.log_std)
        self.temperature_optimizer = None
        if model.ent_coef_optimizer:
            weights = self.weights_of(model.log_ent_coef)
            self.temperature_optimizer = self.optimizer_for(weights, model.ent_coef_optimizer)

    def act(self, features: Array, deterministic: bool) -> Array:
        if deterministic:
            outputs = self.actor(features)
            return self.for_env(np.tanh(outputs[: len(outputs) // 2]))
        return self.for_env(self._sample(features, self._noise(features)).actions)

    def gradient_step(self, batch: Transitions, step: int) -> None:
        noise, next_noise = self._noise(batch.features), self._noise(batch.features)
        # The actor sees the present states last, since its backward pass is for those.
        following = self._sample(batch.next_features, next_noise)
        sample = self._sample(batch.features, noise)
        temperature = self._adjust_temperature(sample.log_probs)
        self.note("ent_coef", temperature)
        next_values = self.next_values(batch, following.actions) - temperature * following.log_probs
        self.teach_critics(batch, next_values, loss_factor=0.5)
        self._teach_actor(batch.features, sample, temperature)
        if step % self.model.target_update_interval == 0:
            self.target_weights.move_towards(self.critic_weights, self.model.tau)

    def _noise(self, features: Array) -> Array:
        return standard_noise(self.model.actor.mu.out_features, features.shape[1])

    def _sample(self, features: Array, noise: Array) -> Sample:
        outputs = self.actor(features)
        means, unclipped = outputs[: len(noise)], outputs[len(noise) :]
        log_stds = unclipped.clip(LOG_STD_MIN, LOG_STD_MAX)
        offsets = np.exp(log_stds) * noise
        # Near ±1 the logarithm below magnifies tanh's last bit, in which NumPy differs from torch.
        actions = torch.from_numpy(means + offsets).tanh_().numpy()
        slopes = 1 - np.square(actions)
        terms = 0.5 * np.square(noise) + log_stds + LOG_SQRT_2PI + np.log(slopes + SQUASH_EPSILON)
        return Sample(actions, -terms.sum(0), offsets, slopes, log_stds == unclipped)

    def _adjust_temperature(self, log_probs: Array) -> float:
        """Return the entropy's weight. If it is learnt, move it towards the target entropy."""
        if not (optimizer := self.temperature_optimizer):
            return float(self.model.ent_coef_tensor)
        [log_temperature] = optimizer.weights.values
        gradient = -(log_probs.mean() + self.model.target_entropy)
        self.note("ent_coef_loss", log_temperature * gradient)
        optimizer.weights.gradient[0] = gradient
        optimizer.step()
        return float(np.exp(log_temperature))

    def _teach_actor(self, features: Array, sample: Sample, temperature: float) -> None:
        size = len(sample.log_probs)
        values = np.concatenate([critic(features, sample.actions) for critic in self.critics])
        self.note("actor_loss", (temperature * sample.log_probs - values.min(0)).mean())
        by_log_probs = temperature / size
        by_actions = by_log_probs * 2 * sample.actions / (sample.slopes + SQUASH_EPSILON)
        lowest = values.argmin(0)
        for index, critic in enumerate(self.critics):
            samples = np.flatnonzero(lowest == index)  # The others need no backward pass.
            by_actions[:, samples] -= critic.input_gradient(len(by_actions), samples) / size
        by_means = by_actions * sample.slopes
        by_log_stds = (by_means * sample.offsets - by_log_probs) * sample.is_unclipped
        self.actor.backward(np.concatenate([by_means, by_log_stds]))
        self.actor_optimizer.step()


def _sequential(weights: Weights, modules: Any) -> Network:
    """Return the network for a Sequential that ends with its head."""
    return Network(weights, modules[:-1], modules[-1])


def _floats(column: Any) -> Array:
    values: Array = np.asarray(column.numpy(), np.float32)
    return values.ravel()
