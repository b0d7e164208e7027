"""Adding a bonus to the rewards that training sees. Evaluation never passes through here."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from ..envs.building import fits_cnn, is_minigrid
from ..errors import SettingsError, unknown_name
from ..randomness import derive_seed, temporary_seed
from ..settings import RunSettings
from ..wrappers import Env, Reset, Step
from . import BONUSES, Array, Steps, Task

CHANGE = "rlgrid.change"  # the key of `info` under which Panorama reports


def with_bonus(vector: VecEnv, run: RunSettings, device: torch.device) -> VecEnv:
    if run.params.bonus is None and run.params.bonus_only:
        raise SettingsError("params.bonus_only: there is no bonus to train on; set `bonus`")
    if run.params.bonus is not None and run.params.bonus not in BONUSES:
        raise unknown_name("bonus", run.params.bonus, BONUSES)
    return BonusRewards(vector, run, device) if run.uses_bonus else vector


class BonusRewards(VecEnvWrapper):
    """Adds the bonus to each reward. It lies beneath VecNormalize, so it sees the raw states."""

    def __init__(self, vector: VecEnv, run: RunSettings, device: torch.device) -> None:
        super().__init__(vector)
        self._params = run.params
        size = spaces.flatdim(self.observation_space)
        task = Task(size, self.action_space, self.num_envs, run.params.bonus_only, str(device))
        # With the run's own seed, the bonus's networks would begin as the policy does.
        with temporary_seed(derive_seed(run.seed)):
            self.bonus = BONUSES[str(run.params.bonus)](task)
        self.states: Array = np.empty(0)

    def reset(self) -> Any:
        observations = self.venv.reset()
        self.states = self._rows(observations)
        for index in range(self.num_envs):
            self.bonus.end_episode(index)
        return observations

    def step_async(self, actions: Array) -> None:
        self._actions = np.stack([_row(self.action_space, action) for action in actions])
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, ends, infos = self.venv.step_wait()
        before, self.states = self.states, self._rows(observations)
        after = self.states.copy()
        for index in np.flatnonzero(ends):  # These envs already show their next episode.
            after[index] = _row(self.observation_space, infos[index]["terminal_observation"])
        changes = [info.get(CHANGE, row) for info, row in zip(infos, after - before, strict=True)]
        bonuses = self.bonus(Steps(before, self._actions, after, changes))
        for index in np.flatnonzero(ends):
            self.bonus.end_episode(int(index))
        params = self._params
        coefficient = self.bonus.coefficient if params.bonus_coef is None else params.bonus_coef
        total = coefficient * bonuses + (0 if params.bonus_only else rewards)
        limit = params.bonus_clip or np.inf
        return observations, total.clip(-limit, limit).astype(np.float32), ends, infos

    def _rows(self, batch: Any) -> Array:
        if isinstance(batch, dict):
            parts = zip(*batch.values(), strict=True)
            batch = [dict(zip(batch, values, strict=True)) for values in parts]
        return np.stack([_row(self.observation_space, each) for each in batch])


def _row(space: spaces.Space[Any], value: Any) -> Array:
    """Flatten an observation or action to one row of floats, with pixels scaled to 0-1."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([_row(part, value[key]) for key, part in space.items()])
    row = np.asarray(spaces.flatten(space, value), np.float32)
    return row / np.float32(255) if fits_cnn(space) else row


def with_panorama(env: Env, run: RunSettings) -> Env:
    needed = run.uses_bonus and run.params.bonus == "cbet" and is_minigrid(env)
    return Panorama(env) if needed else env


class Panorama(gym.Wrapper[Any, Any, Any, Any]):
    """Reports the change in a MiniGrid agent's views to all four sides. Turning changes none."""

    def reset(self, **arguments: Any) -> Reset:
        outcome = self.env.reset(**arguments)
        self._views = self._look_around()
        return outcome

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        before, self._views = self._views, self._look_around()
        return observation, reward, terminated, truncated, info | {CHANGE: self._views - before}

    def _look_around(self) -> Array:
        world: Any = self.unwrapped
        facing = world.agent_dir
        views = []
        for direction in range(4):
            world.agent_dir = direction
            views.append(world.gen_obs()["image"])
        world.agent_dir = facing
        return np.array(views, np.int8)
