"""Naming each W&B run's env, model and seed, and choosing the metrics, by the usual keys."""

import math
from collections.abc import Sequence
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple

from rlgrid import UserError, suggest
from rlgrid.adopt.listing import WandbRun
from rlgrid.adopt.programs import script_of
from rlgrid.runs.command import as_text
from rlgrid.study.sections.built_in_suites import BUILT_IN_SUITES

ENV_KEYS = ("env_id", "gym_id", "env_name", "env", "env.env_name", "env.id", "env.name", "task")
MODEL_KEYS = ("exp_name", "algo", "algorithm", "agent", "agent.agent_type", "model")
RETURNS = (
    *("charts/episodic_return", "eval/mean_reward", "eval/mean", "avg_return"),
    *("rollout/ep_rew_mean", "agent/return", "mean_episode_return", "episode/score", "return"),
)
STEPS = ("global_step", "env_step", "frames", "step", "_step")


class GridPosition(NamedTuple):
    env: str
    model: str
    seed: int


def place_runs(
    runs: Sequence[WandbRun], env_key: str | None, model_keys: Sequence[str], notes: list[str]
) -> dict[GridPosition, WandbRun]:
    """Give each run an env, model and seed of its own. Add what needs checking to `notes`."""
    known = {key for run in runs for key in run.config}
    for key in filter(None, [env_key, *model_keys]):
        if key not in known:
            raise UserError(f"No run's config has {key!r}. {suggest(key, sorted(known))}")
    placed: dict[GridPosition, WandbRun] = {}
    varied = {} if model_keys else _varied_settings(runs, env_key)
    # Runs without a seed come last, and take the numbers that are left.
    for run in sorted(runs, key=lambda run: _seed(run) is None):
        env = _env(run, env_key)
        model = _model(run, model_keys)
        seed = _seed(run)
        # Settings in which a model's runs differ join its name, as in `ppo lr=0.1`.
        differing = [key for key in varied.get((env, model), []) if key in run.config]
        model = " ".join([model, *(f"{key}={_config_text(run, key)}" for key in differing)])
        if seed is None:
            choices = (GridPosition(env, model, number) for number in count())
        else:  # If its seed is taken, it becomes MODEL-2, and so on.
            names = (f"{model}-{number}" if number > 1 else model for number in count(1))
            choices = (GridPosition(env, name, seed) for name in names)
        place = next(choice for choice in choices if choice not in placed)
        placed[place] = run
        if place.model != model:
            notes.append(f"{run.id} repeats seed {seed} of {model} on {env}; it is {place.model}.")
    if any(position.env == "unknown" for position in placed):
        notes.append("Some runs name no env. --env-key says which entry of their config does.")
    notes += [
        f"The runs of {model} on {env} differ in {', '.join(keys[:10])}, so they are several "
        "models. If that does not matter, name the entries that do with --model-key."
        for (env, model), keys in varied.items()
    ]
    return placed


def choose_metrics(
    runs: Sequence[WandbRun], score: str | None, step: str | None, notes: list[str]
) -> dict[str, str]:
    """Return the `metrics` that all runs share, since they are compared. `score` is `--return`."""
    logged = sorted({name for run in runs for name in run.metrics})
    for flag, name in [("--return", score), ("--step", step)]:
        if name and logged and name not in logged:
            raise UserError(f"{flag}: no run has logged {name!r}. {suggest(name, logged)}")
    score = score or next((name for name in RETURNS if name in logged), None)
    step = step or next((name for name in STEPS if name in logged), "_step")
    if not score:
        names = ", ".join(logged[:40]) or "nothing"
        notes.append(f"Set `metrics.return`: no usual name was found. The runs logged {names}.")
    kind = "eval" if score and ("eval" in score or score.startswith("avg_")) else "train"
    return {"format": "wandb", "return": score or "return", "step": step, "kind": kind}


def _env(run: WandbRun, key: str | None) -> str:
    env = (_config_text(run, key) if key else _first_name(run, ENV_KEYS)) or "unknown"
    return f"{env}-env" if env in BUILT_IN_SUITES else env  # a suite's name means all its envs


def _model(run: WandbRun, keys: Sequence[str]) -> str:
    if keys:
        return "-".join(_config_text(run, key) or "none" for key in keys)
    return _first_name(run, MODEL_KEYS) or PurePosixPath(script_of(run.metadata) or "model").stem


def _seed(run: WandbRun) -> int | None:
    text = _config_text(run, "seed").removesuffix(".0")
    return int(text) if text.isdecimal() else None


def _first_name(run: WandbRun, keys: Sequence[str]) -> str:
    names = (_config_text(run, key) for key in keys if isinstance(run.config.get(key), str))
    return next(filter(None, names), "")


def _config_text(run: WandbRun, key: str) -> str:
    value = run.config.get(key)
    return "" if value is None else " ".join(as_text(value).split())


def _varied_settings(
    runs: Sequence[WandbRun], env_key: str | None
) -> dict[tuple[str, str], list[str]]:
    """Return, by env and model, the numeric settings in which its runs differ, seeds aside."""
    values: dict[tuple[str, str, str], set[float]] = {}
    for run in runs:
        for key, value in run.config.items():
            if isinstance(value, int | float) and not math.isnan(value) and "seed" not in key:
                values.setdefault((_env(run, env_key), _model(run, ()), key), set()).add(value)
    varied: dict[tuple[str, str], list[str]] = {}
    for (env, model, key), found in values.items():
        if len(found) > 1:
            varied.setdefault((env, model), []).append(key)
    return varied
