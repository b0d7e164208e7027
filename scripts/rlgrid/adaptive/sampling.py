"""Which params a new trial gets."""

import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

Params = dict[str, Any]
Space = Mapping[str, Any]


def draw(space: Space, taken: Sequence[Params], seed: int) -> Params | None:
    """Params that no trial has yet, or None if the space has no more."""
    chance = random.Random(f"{seed} {len(taken)}")
    for _ in range(1000):
        params = {name: _value(axis, chance.random()) for name, axis in space.items()}
        if params not in taken:
            return params
    return None


def _value(axis: Any, place: float) -> Any:
    if not isinstance(axis, Mapping):
        return axis[int(place * len(axis))]
    ((kind, (low, high)),) = axis.items()
    if kind == "int":
        return low + int(place * (high - low + 1))
    value = low * math.pow(high / low, place) if kind == "log" else low + place * (high - low)
    return min(max(float(f"{value:.3g}"), low), high)
