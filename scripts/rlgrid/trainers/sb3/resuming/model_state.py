"""Capturing and restoring all that a model carries from one rollout to the next."""

import io
from typing import Any

import numpy as np
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from ..bonuses.rewards import BonusRewards
from ..randomness import capture_globals, restore_globals

# Each algorithm has some of these. Schedules are functions of the step, and need no saving.
MODEL_FIELDS = (
    *("num_timesteps", "_n_updates", "_n_calls", "_episode_num", "_current_progress_remaining"),
    *("_last_obs", "_last_original_obs", "_last_episode_starts", "ep_info_buffer"),
    *("exploration_rate", "action_noise"),
)
NORMALIZER_FIELDS = ("obs_rms", "ret_rms", "returns", "old_obs", "old_reward")
ROWS_PER_PIECE = 4096


def capture(model: BaseAlgorithm) -> dict[str, Any]:
    """Return the state between rollouts. Arrays are not copied, so save it before training on."""
    tensors = io.BytesIO()
    torch.save((model.get_parameters(), getattr(model, "log_ent_coef", None)), tensors)
    bonus = io.BytesIO()
    if rewards := _bonus_rewards(model):
        torch.save((rewards.bonus, rewards.states), bonus)
    buffer = getattr(model, "replay_buffer", None)
    return {
        "tensors": tensors.getvalue(),
        "model": _fields(model, MODEL_FIELDS),
        "normalizer": _fields(model.get_vec_normalize_env(), NORMALIZER_FIELDS),
        "buffer": buffer and _capture_buffer(buffer),
        "bonus": bonus.getvalue(),
        "random_actions": model.action_space.np_random.bit_generator.state,
        "globals": capture_globals(),
    }


def restore(model: BaseAlgorithm, state: dict[str, Any]) -> None:
    parameters, log_ent_coef = torch.load(io.BytesIO(state["tensors"]), map_location="cpu")
    model.set_parameters(parameters)
    if log_ent_coef is not None:  # SAC's temperature is part of no module.
        vars(model)["log_ent_coef"].data.copy_(log_ent_coef)
    vars(model).update(state["model"])
    if normalizer := model.get_vec_normalize_env():
        vars(normalizer).update(state["normalizer"])
    if buffer := getattr(model, "replay_buffer", None):
        _restore_buffer(buffer, *state["buffer"])
    if rewards := _bonus_rewards(model):
        saved = io.BytesIO(state["bonus"])
        rewards.bonus, rewards.states = torch.load(saved, model.device, weights_only=False)
    model.action_space.np_random.bit_generator.state = state["random_actions"]
    restore_globals(state["globals"])


def make_observation_contiguous(model: BaseAlgorithm) -> None:
    """Lay the last observation out in memory as a checkpoint would return it.

    Images arrive transposed, and convolutions round differently for each layout.
    """
    last = model._last_obs
    if isinstance(last, dict):
        model._last_obs = {key: np.ascontiguousarray(part) for key, part in last.items()}
    else:
        model._last_obs = np.ascontiguousarray(last)


def begin_new_episodes(model: BaseAlgorithm) -> None:
    """Abandon the episodes under way, as if a time limit had ended them."""
    assert model.env is not None
    vars(model)["_last_obs"] = model.env.reset()
    model._last_episode_starts = np.ones(model.n_envs, dtype=bool)
    if normalizer := model.get_vec_normalize_env():
        model._last_original_obs = normalizer.get_original_obs()
    if model.action_noise:
        model.action_noise.reset()
    buffer = getattr(model, "replay_buffer", None)
    if isinstance(buffer, HerReplayBuffer):
        buffer.truncate_last_trajectory()
    elif buffer:  # Mark the last step as a timeout, or n-step returns would cross episodes.
        unfinished = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1] = 1
        buffer.timeouts[buffer.pos - 1, unfinished] = buffer.handle_timeout_termination


def _fields(owner: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: vars(owner)[name] for name in names if owner and name in vars(owner)}


def _bonus_rewards(model: BaseAlgorithm) -> BonusRewards | None:
    assert model.env is not None
    return unwrap_vec_wrapper(model.env, BonusRewards)


def _step_arrays(buffer: ReplayBuffer) -> dict[tuple[str, str], Any]:
    """Return the buffer's arrays that have a row per step, also those of Dict observations."""
    return {
        (name, key): array
        for name, value in vars(buffer).items()
        for key, array in (value.items() if isinstance(value, dict) else [("", value)])
        if isinstance(array, np.ndarray) and array.shape[:2] == (buffer.buffer_size, buffer.n_envs)
    }


def _capture_buffer(buffer: ReplayBuffer) -> tuple[dict[str, Any], dict[Any, list[Any]]]:
    """Return the buffer's other attributes, and the used rows of each array in pieces."""
    tables = _step_arrays(buffer)
    left_out = {"env", "device", *(name for name, _ in tables)}
    fields = {name: value for name, value in vars(buffer).items() if name not in left_out}
    # With optimize_memory_usage, the row after the last one holds an observation too.
    used = buffer.buffer_size if buffer.full else buffer.pos + 1
    cuts = range(ROWS_PER_PIECE, used, ROWS_PER_PIECE)
    return fields, {key: np.split(table[:used], cuts) for key, table in tables.items()}


def _restore_buffer(
    buffer: ReplayBuffer, fields: dict[str, Any], pieces: dict[Any, list[Any]]
) -> None:
    vars(buffer).update(fields)
    for key, table in _step_arrays(buffer).items():
        row = 0
        while pieces[key]:  # Each piece is freed once copied, so memory never holds two buffers.
            piece = pieces[key].pop(0)
            table[row : row + len(piece)] = piece
            row += len(piece)
