"""Restoring an env to the middle of an episode, by playing that episode again.

Pickling would not do: MuJoCo, Box2D and Atari envs pickle only their constructors' arguments.
"""

import zlib
from array import array
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import unwrap_wrapper

from .memory import Memory
from .randomness import training_seed
from .wrappers import Env, InTurn, Reset, Step, Tally, as_bytes


@dataclass
class Recording:
    """The calls to an env since its last real reset, and a checksum of what they returned."""

    episode: int = 0  # The number of that reset, which gives its seed.
    calls: list[Any] = field(default_factory=list)  # Actions, and None for a reset.
    checksum: int = 0
    turn: int = 0  # With `more_envs`, `InTurn.turn` at that reset, which selects the env.
    unshaped: int = 0  # The checksum with the env's own rewards in place of its wrappers'.


class Replayable(gym.Wrapper[Any, Any, Any, Any]):
    """Gives each episode a seed of its own, and records what is needed to repeat it.

    A seed reaches generators that we could not save, such as an emulator's.
    """

    def __init__(self, env: Env, run_seed: int, index: int) -> None:
        super().__init__(env)
        self._tally = Tally.inside(env)
        self._turns: Any = unwrap_wrapper(env, InTurn)
        self._run_seed = run_seed
        self._index = index
        self._episode = 0
        # The last episode of each env that takes turns here.
        self.recordings = deque[Recording](maxlen=len(getattr(self._turns, "envs", [env])))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Reset:
        # `seed` is ignored: Stable-Baselines3 passes seed + index, which neighbouring runs share.
        own_seed = training_seed(self._run_seed, self._index, self._episode)
        resets = self._tally.resets
        turn = self._turns.turn if self._turns else 0
        observation, info = self.env.reset(seed=own_seed, options=options)
        # Only a real reset begins a recording. After a lost life, Atari wrappers just pretend one.
        if self._tally.resets != resets:
            self.recordings.append(Recording(self._episode, turn=turn))
        self._episode += 1
        self._record(None, observation)
        return observation, info

    def step(self, action: Any) -> Step:
        taken = action.copy() if isinstance(action, np.ndarray) else action
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._record(taken, observation, (float(reward), bool(terminated), bool(truncated)))
        if self._tally.over:
            # Stable-Baselines3 logs this key. It replaces that of RecordEpisodeStatistics.
            info = {**info, "episode": {"r": self._tally.total, "l": self._tally.length}}
        return observation, reward, terminated, truncated, info

    def replay(self, recording: Recording, heartbeat: Callable[[], None]) -> Recording:
        """Repeat a recording's calls, and return the new recording that this makes."""
        self._episode = recording.episode
        if self._turns:
            self._turns.turn = recording.turn
        ended = False
        for action in recording.calls:
            heartbeat()
            if action is None:
                self.reset()
                ended = False
            elif not ended:  # If the replay differs and ends early, its other actions are skipped.
                ended = any(self.step(action)[2:4])  # terminated or truncated
        return self.recordings[-1]

    def _record(self, call: Any, observation: Any, outcome: tuple[float, ...] = ()) -> None:
        recording = self.recordings[-1]
        seen = as_bytes(observation)
        recording.calls.append(call)
        unshaped = (self._tally.total, *outcome[1:])
        recording.checksum = zlib.crc32(seen + _doubles(outcome), recording.checksum)
        recording.unshaped = zlib.crc32(seen + _doubles(unshaped), recording.unshaped)


def _doubles(numbers: tuple[float, ...]) -> bytes:
    return array("d", numbers).tobytes()


def restore_env(
    env: Replayable,
    recordings: list[Recording],
    memory: Memory | None,
    heartbeat: Callable[[], None],
) -> tuple[bool, list[str]]:
    """Bring an unused env to where it was at a checkpoint.

    Return whether the current episode repeated exactly, and which attributes were not restored.
    """
    for original in recordings:
        repeated = env.replay(original, heartbeat)
    if memory and memory.restore_wrappers(env.env):
        # A wrapper that learns, such as a count bonus, gave other rewards during the replay.
        is_exact = repeated.unshaped == original.unshaped
    else:
        is_exact = repeated.checksum == original.checksum
    return is_exact, memory.lost_attributes(env.env) if memory else []
