"""Finding out what wrappers do to observations by playing, which works for any wrapper."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation

from ..errors import SettingsError
from ..randomness import temporary_seed
from ..settings import RunSettings
from ..wrappers import Env, Tally, as_bytes, layers
from .building import make_env

EPISODE_STEPS = 100
WARM_UP_STEPS = 1000
COMPARED_STEPS = 20


def refuse_learning_wrappers(run: RunSettings, env: Env) -> None:
    """Refuse a wrapper whose observations depend on earlier episodes: evaluation starts afresh."""
    if name := _find_learning_wrapper(run, env):
        raise SettingsError(
            f"params.wrappers: {name} changes the observations by what it has learnt in "
            "earlier episodes. The saved model lacks that, so its scores cannot be trusted; "
            "use `normalize: observations` instead"
        )


def _find_learning_wrapper(run: RunSettings, env: Env) -> str | None:
    for layer in layers(env):
        if isinstance(layer, NormalizeObservation) and layer.update_running_mean:
            return type(layer).__name__
    wrappers = run.params.wrappers
    if not wrappers or not _remembers_earlier_episodes(run):
        return None
    if _remembers_earlier_episodes(run.with_params(wrappers=[])):
        return None  # It is the env itself that remembers, as a curriculum does.
    # Add the wrappers one by one until the env remembers. If it never does, blame the last one.
    for count in range(1, len(wrappers)):
        if _remembers_earlier_episodes(run.with_params(wrappers=wrappers[:count])):
            return next(iter(wrappers[count - 1]))
    return next(iter(wrappers[-1]))


def same_observations(run: RunSettings, other: RunSettings) -> bool:
    """Return whether the same actions give the same observations in the envs of both runs."""
    with _probe_env(run) as env:
        actions = _random_actions(env, COMPARED_STEPS)
        ours = _observations(env, actions)
    with _probe_env(other) as env:
        return all(a == b for a, b in zip(ours, _observations(env, actions), strict=False))


def _remembers_earlier_episodes(run: RunSettings) -> bool:
    """Return whether an episode looks different in a used env than in a fresh one."""
    with _probe_env(run) as env:
        actions = _random_actions(env, COMPARED_STEPS)
        first = _observations(env, actions)
    with _probe_env(run) as env:
        _warm_up(env)
        later = _observations(env, actions)
    # A difference counts only if the reset was real, and two fresh envs do agree with each other.
    return bool(later) and later != first and same_observations(run, run)


@contextmanager
def _probe_env(run: RunSettings) -> Iterator[Env]:
    """Yield a fresh env with short episodes, without disturbing the global generators."""
    short = run.with_params(env_kwargs=run.params.env_kwargs | {"max_episode_steps": EPISODE_STEPS})
    with temporary_seed(0), make_env(short) as env:
        yield env


def _warm_up(env: Env) -> None:
    """Play WARM_UP_STEPS random steps, and on until a whole game ends, not just an Atari life."""
    env.reset(seed=1)
    for step, action in enumerate(_random_actions(env, WARM_UP_STEPS + EPISODE_STEPS)):
        if any(env.step(action)[2:4]):  # terminated or truncated
            if step >= WARM_UP_STEPS and Tally.inside(env).over:
                return
            env.reset()


def _observations(env: Env, actions: list[Any]) -> list[bytes]:
    """Return a new episode's observations, fully seeded, or none if a wrapper skips the reset."""
    for layer in layers(env):
        for value in vars(layer).values():
            if isinstance(value, np.random.Generator):
                value.bit_generator.state = type(value.bit_generator)(0).state
            elif isinstance(value, np.random.RandomState | random.Random):
                value.seed(0)
    tally = Tally.inside(env)
    with temporary_seed(0):
        resets = tally.resets
        seen = [as_bytes(env.reset(seed=0)[0])]
        if tally.resets == resets:
            return []
        for action in actions:
            observation, _, terminated, truncated, _ = env.step(action)
            seen.append(as_bytes(observation))
            if terminated or truncated:
                break
    return seen


def _random_actions(env: Env, count: int) -> list[Any]:
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    return [space.sample() for _ in range(count)]
