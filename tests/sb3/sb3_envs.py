"""Small envs whose right answers are known. Their ids start with `sb3_envs:`."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Tens(gym.Env):
    """Three steps, each of which pays 10. With `log`, it appends every seed to that file."""

    def __init__(self, log=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = spaces.Discrete(2)
        self.log = log
        self.length, self.pay = 3, 10.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.log:
            with Path(self.log).open("a") as file:
                print(seed, file=file)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.pay, self.time >= self.length, False, {}

    def observe(self):
        return np.float32([self.time])


class Ones(Tens):
    def __init__(self):
        super().__init__()
        self.pay = 1.0


class ShortOrLong(Tens):
    """Of every two copies, one lasts and returns 1, and the other 100."""

    copies = 0

    def __init__(self):
        super().__init__()
        ShortOrLong.copies += 1
        self.length, self.pay = (1, 100)[ShortOrLong.copies % 2], 1.0


class Endless(Tens):
    def __init__(self):
        super().__init__()
        self.length = np.inf


class Unrepeatable(Tens):
    """Its noise comes from outside, as a robot's does."""

    def observe(self):
        return np.float32([np.random.default_rng().normal()])


class GlobalNoise(Tens):
    """Draws from NumPy's global generator, which training uses too."""

    def observe(self):
        return np.float32([np.random.normal()])


class Pictures(Tens):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (36, 36, 3), np.uint8)
        self.length = 7

    def observe(self):
        return self.np_random.integers(256, size=(36, 36, 3), dtype=np.uint8)


class Buggy(Tens):
    def step(self, action):
        raise ValueError("a bug in the env")


class Lives(gym.Wrapper):
    """Like Atari's EpisodicLifeEnv: each step ends an episode, but only game over resets."""

    game_over = True

    def reset(self, **arguments):
        if self.game_over:
            self.observation, _ = self.env.reset(**arguments)
            self.game_over = False
        return self.observation, {}

    def step(self, action):
        self.observation, reward, self.game_over, truncated, info = self.env.step(action)
        return self.observation, reward, True, truncated, info


class Curriculum(Tens):
    """Its episodes grow longer after the fiftieth, of which earlier ones show nothing."""

    def __init__(self):
        super().__init__()
        self.levels = SimpleNamespace(episodes=0)

    def reset(self, *, seed=None, options=None):
        self.levels.episodes += 1
        self.length = 3 + (self.levels.episodes > 50)
        return super().reset(seed=seed)


class Explosive(Tens):
    """From its twentieth step on, which no evaluation reaches, it pays NaN."""

    def __init__(self, continuous=False):
        super().__init__()
        self.steps = 0
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        self.steps += 1
        self.pay = np.nan if self.steps >= 20 else self.pay
        return super().step(action)


class Centred(gym.ObservationWrapper):
    """Learns the mean of what it has seen."""

    total = count = 0

    def observation(self, observation):
        self.total, self.count = self.total + observation, self.count + 1
        return observation - self.total / self.count


class Renamed(gym.wrappers.NormalizeObservation):
    pass


class Frozen(gym.wrappers.NormalizeObservation):
    def __init__(self, env):
        super().__init__(env)
        self.update_running_mean = False


class Noisy(gym.ObservationWrapper):
    def __init__(self, env, seed=None):
        super().__init__(env)
        self.generator = np.random.default_rng(seed)

    def observation(self, observation):
        return observation + np.float32(self.generator.normal())


class Mirrored(gym.ActionWrapper):
    def action(self, action):
        return 1 - action


class Terminating(Tens):
    """Sends its own process SIGTERM while it is being built."""

    def __init__(self):
        super().__init__()
        os.kill(os.getpid(), signal.SIGTERM)


class Reporting(Tens):
    """Every other copy has these values under `key` in the infos of its three steps."""

    copies = 0

    def __init__(self, key, values):
        super().__init__()
        Reporting.copies += 1
        self.infos = [{key: value} if Reporting.copies % 2 else {} for value in values]

    def step(self, action):
        return *super().step(action)[:4], dict(self.infos[self.time - 1])


for env in (Tens, ShortOrLong, Endless, Unrepeatable, GlobalNoise, Pictures, Buggy, Terminating):
    gym.register(f"{env.__name__}-v0", env)
for env in (Ones, Curriculum, Explosive, Reporting):
    gym.register(f"{env.__name__}-v0", env)
gym.register("Bits-v0", "stable_baselines3.common.envs:BitFlippingEnv", kwargs={"n_bits": 4})
