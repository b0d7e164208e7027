"""A model's mean return, episode length and success rate on episodes that training never sees."""

import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from .envs import make_env
from .files import Row
from .generators import evaluation_seed, separate_globals
from .settings import Run
from .wrappers import Env, Tally, batched

SIDE_BY_SIDE = 10  # Episodes that share each forward pass.

Outcome = tuple[float, int, float | None]  # An episode's return, length and success.


def evaluate(model: BaseAlgorithm, run: Run, pulse: Callable[[], None]) -> Row:
    """Play each seeded episode to its end, so that short ones are not favoured.

    Envs and generators are new each time: the result depends on the model alone, and evaluation
    has no state that a checkpoint would have to hold.
    """
    seeds = [evaluation_seed(run.seed, episode) for episode in range(run.params.eval_episodes)]
    outcomes: list[Outcome] = []
    with separate_globals(seeds[0]):
        if model.use_sde:
            noisy: Any = getattr(model, "actor", model.policy)
            noisy.reset_noise()
        for first in range(0, len(seeds), SIDE_BY_SIDE):
            outcomes += _play(model, run, seeds[first : first + SIDE_BY_SIDE], pulse)
    totals, lengths, successes = zip(*outcomes, strict=True)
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
        self.total, self.length = 0.0, 0
        self.success: float | None = None
        self.over = False

    def step(self, action: Any) -> None:
        self.observation, _, terminated, truncated, info = self._env.step(action)
        self.total, self.length = self._tally.total, self._tally.length
        self.success = success_so_far(info, self.success)
        self.over = self._tally.over
        if (terminated or truncated) and not self.over:
            # A wrapper ended it. That is the end unless its reset goes on with the same game.
            resets = self._tally.resets
            self.observation, _ = self._env.reset()
            self.over = self._tally.resets != resets


def success_so_far(info: dict[str, Any], before: float | None) -> float | None:
    """As their envs mean them: `is_success` counts at the end, `success` at any step."""
    if (success := _reported(info, "is_success")) is not None:
        return success
    if (success := _reported(info, "success")) is not None:
        return max(success, before or 0.0)
    return before


def _reported(info: dict[str, Any], key: str) -> float | None:
    if info.get(key) is not None:
        with suppress(TypeError, ValueError, RuntimeError):  # An env may mean anything by the word.
            number = float(np.asarray(info[key]).item())
            return number if math.isfinite(number) else None
    return None


def _play(
    model: BaseAlgorithm, run: Run, seeds: list[int], pulse: Callable[[], None]
) -> list[Outcome]:
    normalizer = model.get_vec_normalize_env()
    with ExitStack() as envs:
        episodes = []
        for seed in seeds:
            pulse()
            episodes.append(Episode(envs.enter_context(make_env(run)), seed))
        playing = episodes
        for _ in range(run.params.eval_max_steps):
            pulse()
            observations = batched([episode.observation for episode in playing])
            if normalizer:
                observations = normalizer.normalize_obs(observations)
            actions, _state = model.policy.predict(
                observations, deterministic=run.params.eval_deterministic
            )
            for episode, action in zip(playing, actions, strict=True):
                episode.step(action)
            if not (playing := [episode for episode in playing if not episode.over]):
                break
        else:
            print(f"eval_max_steps cut {len(playing)} evaluation episodes short", flush=True)
    return [(episode.total, episode.length, episode.success) for episode in episodes]
