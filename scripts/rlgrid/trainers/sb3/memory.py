"""The state that an env and its wrappers keep across episodes, which a replay cannot rebuild.

A wrapper's attributes are restored. The env's own are only compared: they may refer to a
simulator, a port or a process, which the next attempt must not take over.
"""

import inspect
import io
import logging
import pickle
import random
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from .wrappers import Env, InTurn, Tally, layers

MAX_DEPTH = 8  # levels of attributes and items
Attribute = tuple[int, str]  # the number of a layer, and a name


@dataclass(frozen=True)
class Memory:
    """A checksum of every attribute of an env and its wrappers, and the wrappers' values."""

    checksums: dict[Attribute, int]
    wrappers: bytes  # One pickle, so that attributes that share an object go on sharing it.

    @classmethod
    def capture(cls, env: Env) -> "Memory":
        stack = _layers(env)
        checksums = _checksums(env)
        kept = {}
        for number, name in checksums:
            if isinstance(stack[number], gym.Wrapper):
                value = vars(stack[number])[name]
                # Pickling fails in many ways. `lost_attributes` reports what is left out.
                with suppress(Exception):
                    _EnvRefusingPickler(io.BytesIO()).dump(value)
                    kept[number, name] = value
        return cls(checksums, pickle.dumps(kept))

    def restore_wrappers(self, env: Env) -> bool:
        """Put back the wrappers' attributes that differ, and return whether any did."""
        stack = _layers(env)
        kept = pickle.loads(self.wrappers)
        to_restore = [attribute for attribute in self._differing(env) if attribute in kept]
        for number, name in to_restore:
            vars(stack[number])[name] = kept[number, name]
        return bool(to_restore)

    def lost_attributes(self, env: Env) -> list[str]:
        """Return each attribute that differs from its saved checksum, as `Class.name`."""
        stack = _layers(env)
        return [f"{type(stack[number]).__name__}.{name}" for number, name in self._differing(env)]

    def _differing(self, env: Env) -> list[Attribute]:
        now = _checksums(env)
        return [key for key, checksum in self.checksums.items() if now.get(key) != checksum]


class _EnvRefusingPickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> None:
        if isinstance(value, gym.Env):
            raise pickle.PicklingError("it would come back attached to a copy of the env")


def _layers(env: Env) -> list[Env]:
    """Return the env, then its wrappers: an object that they share then counts as the env's."""
    return [layer for layer in layers(env) if not isinstance(layer, Tally | InTurn)][::-1]


def _checksums(env: Env) -> dict[Attribute, int]:
    seen: dict[int, Any] = {}
    return {
        (number, name): zlib.crc32(repr(_contents(value, seen, MAX_DEPTH)).encode())
        for number, layer in enumerate(_layers(env))
        for name, value in sorted(vars(layer).items())
        if not isinstance(value, gym.Env) and name != "_cached_spec"
    }


def _contents(value: Any, seen: dict[int, Any], depth: int) -> Any:
    """Return a value's data in a form that is equal in every process, or None to ignore it.

    Ignored are objects already `seen`, those below `depth`, and kinds that are not handled here.
    """
    if value is None or isinstance(value, int | float | str | bytes | np.generic):
        return value
    if not isinstance(value, tuple):  # Whether equal tuples are one object varies by process.
        if id(value) in seen:
            return None
        seen[id(value)] = value
    if not depth or isinstance(value, gym.Env | gym.Space | logging.Logger | type):
        return None
    match value:
        case torch.Tensor():
            return zlib.crc32(value.detach().cpu().to_dense().double().numpy().tobytes())
        case np.ndarray() if value.dtype != object:
            return zlib.crc32(value.tobytes())
        case np.random.Generator():
            parts: Any = value.bit_generator.state.items()
        case np.random.RandomState():
            parts = value.get_state()
        case random.Random():
            parts = value.getstate()
        case set() | frozenset():
            return sorted(repr(_contents(part, seen, depth - 1)) for part in value)
        case dict():
            parts = value.items()
        case list() | tuple() | deque():
            parts = value
        case _ if hasattr(value, "__dict__") and not inspect.ismodule(value):
            parts = (part for _, part in sorted(vars(value).items()))
        case _:
            return None
    return [_contents(part, seen, depth - 1) for part in parts]
