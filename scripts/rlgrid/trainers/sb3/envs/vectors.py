"""Stable-Baselines3's vector of envs and its normaliser, with the same results at less cost.

Their deep copies, and NumPy's general `mean` and `var`, take longer than a step of most envs.
"""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


class Vector(DummyVecEnv):
    """Copies an `info` but not the values in it, so nothing may keep those past the next step."""

    def step_wait(self) -> Any:
        rewards = np.empty(self.num_envs, np.float32)
        ends = np.empty(self.num_envs, bool)
        infos = []
        for index, env in enumerate(self.envs):
            observation, rewards[index], terminated, truncated, info = env.step(self.actions[index])
            info = {**info, "TimeLimit.truncated": truncated and not terminated}
            ends[index] = terminated or truncated
            if terminated or truncated:
                info["terminal_observation"] = copy.deepcopy(observation)
                observation, self.reset_infos[index] = env.reset()
            self._save_obs(index, observation)
            infos.append(info)
        copies: dict[Any, Any] = {key: array.copy() for key, array in self.buf_obs.items()}
        return copies.get(None, copies), rewards, ends, infos  # The key is None without a Dict.


class Normalizer(VecNormalize):
    """A VecNormalize in training, whose observations are one array, and not of float16."""

    obs_rms: Any
    old_obs: Any

    def step_wait(self) -> Any:
        observations, rewards, ends, infos = self.venv.step_wait()
        self.old_obs, self.old_reward = observations, rewards
        if self.norm_obs:
            _update(self.obs_rms, observations)
        self.returns = self.returns * self.gamma + rewards
        _update(self.ret_rms, self.returns)
        for index, info in enumerate(infos):
            if ends[index]:
                info["terminal_observation"] = self.normalize_obs(info["terminal_observation"])
                self.returns[index] = 0
        return self.normalize_obs(observations), self.normalize_reward(rewards), ends, infos

    def normalize_obs(self, obs: Any) -> Any:
        if not self.norm_obs:
            return obs.copy() if isinstance(obs, np.ndarray) else obs
        return self._scaled(obs - self.obs_rms.mean, self.obs_rms, self.clip_obs)

    def normalize_reward(self, reward: Any) -> Any:
        if not self.norm_reward:
            return reward.astype(np.float32)
        return self._scaled(reward, self.ret_rms, self.clip_reward)

    def _scaled(self, values: Any, statistics: RunningMeanStd, limit: float) -> Any:
        scaled = values / np.sqrt(statistics.var + self.epsilon)
        return np.minimum(np.maximum(scaled, -limit), limit).astype(np.float32)


def as_plain(normalizer: VecNormalize) -> VecNormalize:
    """Return a copy that can be unpickled without rlgrid."""
    plain = VecNormalize.__new__(VecNormalize)
    vars(plain).update(vars(normalizer))
    return plain


def _update(statistics: RunningMeanStd, batch: Any) -> None:
    count = len(batch)
    if count == 1:
        mean, variance = batch[0], 0.0
    else:
        mean = batch.sum(0) / count
        variance = np.square(batch - mean).sum(0) / count
    statistics.update_from_moments(mean, variance, count)  # type: ignore[arg-type]
