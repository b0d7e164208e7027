"""Turning plain YAML values into the arguments of a Stable-Baselines3 constructor."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import torch
from pydantic import ConfigDict, Field, NonNegativeFloat, TypeAdapter, ValidationError
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common import buffers, noise, torch_layers
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.utils import LinearSchedule

from ..errors import SettingsError, unknown_name
from ..names import classes_in, resolve
from ..settings import Params

SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf")
NOISES: dict[str, Callable[..., noise.ActionNoise]] = {
    "normal": noise.NormalActionNoise,
    "ornstein_uhlenbeck": noise.OrnsteinUhlenbeckActionNoise,
}
CLASSES: dict[str, dict[str, type]] = {
    "activation_fn": classes_in(torch.nn.modules.activation, torch.nn.Module),
    "optimizer_class": classes_in(torch.optim, torch.optim.Optimizer)
    | {"RMSpropTFLike": RMSpropTFLike},
    "features_extractor_class": classes_in(torch_layers, torch_layers.BaseFeaturesExtractor),
    "rollout_buffer_class": classes_in(buffers, buffers.BaseBuffer),
    "replay_buffer_class": classes_in(buffers, buffers.BaseBuffer)
    | {"HerReplayBuffer": HerReplayBuffer},
}

# Stable-Baselines3 accepts values outside these, and then crashes later or learns nothing.
FRACTIONS = ("gamma", "gae_lambda", "tau", "exploration_initial_eps", "exploration_final_eps")
POSITIVE = (
    *("n_steps", "n_epochs", "batch_size", "buffer_size", "train_freq", "policy_delay"),
    *("target_update_interval", "exploration_fraction", "max_grad_norm"),
)
NOT_NEGATIVE = (*SCHEDULED, "learning_starts", "target_policy_noise", "target_noise_clip")


def constructor_arguments(
    algorithm: Callable[..., BaseAlgorithm], params: Params, actions: gym.Space[Any]
) -> dict[str, Any]:
    """Return the params that belong to the algorithm, converted and checked."""
    accepted = {
        name: parameter.annotation
        for name, parameter in inspect.signature(algorithm).parameters.items()
        if not name.startswith("_")
    }
    arguments = {}
    for name, value in (params.model_extra or {}).items():
        if name in ("env", "seed"):
            raise SettingsError(f"params.{name}: the study's {name}s set this")
        if name not in accepted:
            kind = f"{algorithm.__name__} hyperparameter"
            raise unknown_name(kind, name, [*accepted, *Params.model_fields])
        arguments[name] = _validated(name, _converted(name, value, actions), accepted[name])
        _check_range(name, arguments[name])
    return arguments


def schedules(params: Params, model: BaseAlgorithm) -> list[str]:
    """Return the names of the params whose schedules start and end at different values."""
    given = {name: (params.model_extra or {}).get(name) for name in SCHEDULED}
    found: dict[str, Callable[[float], float]] = {
        name: _schedule(name, v) for name, v in given.items() if isinstance(v, dict | str)
    }
    if isinstance(model, DQN):
        found["exploration_fraction"] = model.exploration_schedule
    return [name for name, schedule in found.items() if schedule(1) != schedule(0)]


def _converted(name: str, value: Any, actions: gym.Space[Any]) -> Any:
    """Return the class, schedule or noise that a value stands for, or else the value itself."""
    if value is None:
        return None
    if name in CLASSES:
        return resolve(name, value, CLASSES[name])
    if name in SCHEDULED and isinstance(value, dict | str):
        return _schedule(name, value)
    if name == "action_noise":
        return _action_noise(value, actions)
    if name == "policy_kwargs" and isinstance(value, dict):
        return {key: _converted(key, item, actions) for key, item in value.items()}
    return value


def _schedule(name: str, value: dict[str, Any] | str) -> LinearSchedule:
    if isinstance(value, str) and value.startswith("lin_"):
        ends = (value.removeprefix("lin_"), 0)
    elif isinstance(value, dict) and list(value) == ["linear"]:
        ends = value["linear"]
    else:
        expected = "a number, {linear: [START, END]} or lin_START"
        raise SettingsError(f"params.{name}: expected {expected}, not {value!r}")
    start, end = _validated(name, ends, tuple[NonNegativeFloat, NonNegativeFloat])
    return LinearSchedule(start, end, end_fraction=1.0)


def _action_noise(value: object, actions: gym.Space[Any]) -> noise.ActionNoise:
    if not isinstance(value, dict) or len(value) != 1:
        expected = "{normal: STD} or {ornstein_uhlenbeck: STD}"
        raise SettingsError(f"params.action_noise: expected {expected}, not {value!r}")
    [(kind, deviation)] = value.items()
    if kind not in NOISES:
        raise unknown_name("action_noise", kind, NOISES)
    zeros = np.zeros(actions.shape or ())
    return NOISES[kind](zeros, zeros + _validated("action_noise", deviation, NonNegativeFloat))


def _check_range(name: str, value: object) -> None:
    if isinstance(value, tuple):  # train_freq with a unit
        value = value[0]
    if not isinstance(value, int | float):
        return
    if name in FRACTIONS:
        _validated(name, value, Annotated[float, Field(ge=0, le=1)])
    elif name in POSITIVE:
        _validated(name, value, Annotated[float, Field(gt=0)])
    elif name in NOT_NEGATIVE:
        _validated(name, value, NonNegativeFloat)


def _validated(name: str, value: object, annotation: Any) -> Any:
    adapter = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise SettingsError(f"params.{name}: {error.errors()[0]['msg']}, not {value!r}") from error
