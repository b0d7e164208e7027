"""Measuring a model during training, on episodes that it never trains on."""

import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from ..envs.building import make_env
from ..files import MetricsRow
from ..randomness import evaluation_seed, temporary_seed
from ..settings import RunSettings
from ..wrappers import Env, Tally, batched

EPISODES_AT_ONCE = 10  # They share each forward pass.
EpisodeResult = tuple[float, int, float | None]  # return, length and success


def evaluate(model: BaseAlgorithm, run: RunSettings, heartbeat: Callable[[], None]) -> MetricsRow:
    """Return the model's mean return, episode length and, if the env reports it, success.

    Each episode is played to its end, so that short ones are not favoured. Envs and generators are
    new each time, so the result depends on the model alone, and a checkpoint holds nothing of it.
    """
    seeds = [evaluation_seed(run.seed, episode) for episode in range(run.params.eval_episodes)]
    episodes: list[EpisodeResult] = []
    with temporary_seed(seeds[0]):
        if model.use_sde:
            noisy: Any = getattr(model, "actor", model.policy)
            noisy.reset_noise()
        for first in range(0, len(seeds), EPISODES_AT_ONCE):
            episodes += _play(model, run, seeds[first : first + EPISODES_AT_ONCE], heartbeat)
    totals, lengths, successes = zip(*episodes, strict=True)
    row = {"return": statistics.fmean(totals), "length": statistics.fmean(lengths)}
    if any(success is not None for success in successes):
        row["success"] = statistics.fmean(success or 0.0 for success in successes)
    return row


class Episode:
    """One episode as the env itself counts it, whatever wrappers do to its rewards and ends."""

    def __init__(self, env: Env, seed: int) -> None:
        self._env = env
        self._tally = Tally.inside(env)
        self.observation, _ = env.reset(seed=seed)
        self.total = 0.0
        self.length = 0
        self.success: float | None = None
        self.over = False

    def step(self, action: Any) -> None:
        self.observation, _, terminated, truncated, info = self._env.step(action)
        self.total = self._tally.total
        self.length = self._tally.length
        self.success = success_so_far(info, self.success)
        self.over = self._tally.over
        if (terminated or truncated) and not self.over:
            # Only a wrapper ended it, as after a lost life. It is over if the env really resets.
            resets = self._tally.resets
            self.observation, _ = self._env.reset()
            self.over = self._tally.resets != resets


def success_so_far(info: dict[str, Any], before: float | None) -> float | None:
    """Return the latest `is_success`, the highest `success`, or None if neither was reported."""
    if (success := _finite_number(info, "is_success")) is not None:
        return success
    if (success := _finite_number(info, "success")) is not None:
        return max(success, before or 0.0)
    return before


def _finite_number(info: dict[str, Any], key: str) -> float | None:
    if info.get(key) is not None:
        with suppress(TypeError, ValueError, RuntimeError):  # An env may mean anything by the word.
            number = float(np.asarray(info[key]).item())
            return number if math.isfinite(number) else None
    return None


def _play(
    model: BaseAlgorithm, run: RunSettings, seeds: list[int], heartbeat: Callable[[], None]
) -> list[EpisodeResult]:
    normalizer = model.get_vec_normalize_env()
    deterministic = run.params.eval_deterministic
    with ExitStack() as envs:
        episodes = []
        for seed in seeds:
            heartbeat()
            episodes.append(Episode(envs.enter_context(make_env(run)), seed))
        playing = episodes
        for _ in range(run.params.eval_max_steps):
            heartbeat()
            observations = batched([episode.observation for episode in playing])
            if normalizer:
                observations = normalizer.normalize_obs(observations)
            actions, _state = model.policy.predict(observations, deterministic=deterministic)
            for episode, action in zip(playing, actions, strict=True):
                episode.step(action)
            playing = [episode for episode in playing if not episode.over]
            if not playing:
                break
        else:
            print(f"eval_max_steps cut {len(playing)} evaluation episodes short", flush=True)
    return [(episode.total, episode.length, episode.success) for episode in episodes]
