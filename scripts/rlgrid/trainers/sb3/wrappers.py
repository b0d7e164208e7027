"""The trainer's own env wrappers, and helpers for observations."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import unwrap_wrapper
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

Env = gym.Env[Any, Any]
Reset = tuple[Any, dict[str, Any]]
Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class Tally(gym.Wrapper[Any, Any, Any, Any]):
    """Counts the env's own rewards and episodes, beneath every wrapper that could change them."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.resets = 0
        self.total = 0.0
        self.length = 0
        self.over = False

    @staticmethod
    def inside(env: Env) -> "Tally":
        tally = unwrap_wrapper(env, Tally)
        assert isinstance(tally, Tally)
        return tally

    def reset(self, **arguments: Any) -> Reset:
        self.resets += 1
        self.total = 0.0
        self.length = 0
        self.over = False
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.total += float(reward)
        self.length += 1
        self.over = terminated or truncated
        return observation, reward, terminated, truncated, info


class InTurn(gym.Wrapper[Any, Any, Any, Any]):
    """Several envs as one: each reset switches to the next. The first uses env number `turn`."""

    def __init__(self, envs: list[Env], turn: int) -> None:
        super().__init__(envs[0])
        self.envs = envs
        self.turn = turn

    def reset(self, **arguments: Any) -> Reset:
        self.env = self.envs[self.turn % len(self.envs)]
        self.turn += 1
        return self.env.reset(**arguments)

    def close(self) -> None:
        for env in self.envs:
            env.close()


class FrameStack(gym.Wrapper[Any, Any, Any, Any]):
    """Stacks frames as VecFrameStack does, but for one env, so that a replay refills the stack."""

    def __init__(self, env: Env, frames: int) -> None:
        super().__init__(env)
        space: Any = env.observation_space
        self._stack: Any = StackedObservations(1, frames, space)
        self.observation_space = self._stack.stacked_observation_space

    def reset(self, **arguments: Any) -> Reset:
        observation, info = self.env.reset(**arguments)
        return _unbatched(self._stack.reset(batched([observation]))), info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        stacked, _ = self._stack.update(batched([observation]), np.array([False]), [{}])
        return _unbatched(stacked), reward, terminated, truncated, info


def layers(env: Env) -> Iterator[Env]:
    """Yield each wrapper from the outside in, and then the env, or each env of an InTurn."""
    yield env
    if isinstance(env, InTurn):
        for inner in env.envs:
            yield from layers(inner)
    elif isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def as_bytes(observation: Any) -> bytes:
    if isinstance(observation, dict):
        return b"".join(as_bytes(observation[key]) for key in sorted(observation))
    return np.asarray(observation).tobytes()


def batched(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.stack([each[key] for each in observations]) for key in observations[0]}
    return np.stack(observations)


def _unbatched(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _unbatched(part) for key, part in batch.items()}
    return batch[0].copy()
