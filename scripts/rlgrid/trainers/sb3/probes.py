"""What wrappers do to observations, found out by playing: anyone's wrapper can be asked so."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.wrappers import NormalizeObservation

from .envs import make_env
from .errors import SettingsError
from .generators import separate_globals
from .settings import Run
from .wrappers import Env, Tally, as_bytes, layers

EPISODE, WEARING_IN, COMPARED = 100, 1000, 20  # steps


def refuse_learning_wrappers(run: Run, env: Env) -> None:
    """Evaluation, and whoever loads the model, would start such a wrapper afresh."""
    names = [
        type(layer).__name__
        for layer in layers(env)
        if isinstance(layer, NormalizeObservation) and layer.update_running_mean
    ]
    wrappers = run.params.wrappers
    if not names and wrappers and _depends_on_the_past(run):
        inner = (run.with_params(wrappers=wrappers[:count]) for count in range(len(wrappers)))
        first = next((len(r.params.wrappers) for r in inner if _depends_on_the_past(r)), None)
        if first != 0:  # Or it is the env itself that remembers, as a curriculum does.
            names = list(wrappers[(first or len(wrappers)) - 1])
    if names:
        raise SettingsError(
            f"params.wrappers: {names[0]} changes the observations by what it has learnt in "
            "earlier episodes. The saved model lacks that, so its scores cannot be trusted; "
            "use `normalize: observations` instead"
        )


def see_alike(run: Run, other: Run) -> bool:
    """Whether the same actions lead to the same observations, for as long as both go on."""
    with _probed(run) as env:
        actions = _random_actions(env, COMPARED)
        ours = _observations(env, actions)
    with _probed(other) as env:
        return all(a == b for a, b in zip(ours, _observations(env, actions), strict=False))


def _depends_on_the_past(run: Run) -> bool:
    with _probed(run) as env:
        actions = _random_actions(env, COMPARED)
        first = _observations(env, actions)
    with _probed(run) as env:
        _wear_in(env)
        later = _observations(env, actions)
    return bool(later) and later != first and see_alike(run, run)  # Some envs never repeat.


@contextmanager
def _probed(run: Run) -> Iterator[Env]:
    short = run.with_params(env_kwargs=run.params.env_kwargs | {"max_episode_steps": EPISODE})
    with separate_globals(0), make_env(short) as env:
        yield env


def _wear_in(env: Env) -> None:
    """Up to the end of a whole game, since Atari wrappers do not reset after a lost life."""
    env.reset(seed=1)
    for step, action in enumerate(_random_actions(env, WEARING_IN + EPISODE)):
        if any(env.step(action)[2:4]):
            if step >= WEARING_IN and Tally.inside(env).over:
                return
            env.reset()


def _observations(env: Env, actions: list[Any]) -> list[bytes]:
    """Of a new episode, with all chance held fixed. There are none if the env would not reset."""
    for layer in layers(env):
        for value in vars(layer).values():
            if isinstance(value, np.random.Generator):
                value.bit_generator.state = type(value.bit_generator)(0).state
            elif isinstance(value, np.random.RandomState | random.Random):
                value.seed(0)
    tally = Tally.inside(env)
    with separate_globals(0):
        resets, seen = tally.resets, [as_bytes(env.reset(seed=0)[0])]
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
