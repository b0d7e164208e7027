"""Giving each foreign run its place in a grid, and finding its metrics, by the usual names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import PurePosixPath

from rlgrid import UserError, suggest
from rlgrid.cli.adopt.listing import ForeignRun
from rlgrid.cli.adopt.programs import script_of
from rlgrid.runs.command import as_text
from rlgrid.study.suites import BUILT_IN_SUITES

ENV_KEYS = ("env_id", "gym_id", "env_name", "env", "env.env_name", "env.id", "env.name", "task")
MODEL_KEYS = ("exp_name", "algo", "algorithm", "agent", "agent.agent_type", "model")
RETURNS = (
    *("charts/episodic_return", "eval/mean_reward", "eval/mean", "avg_return"),
    *("rollout/ep_rew_mean", "agent/return", "mean_episode_return", "episode/score", "return"),
)
STEPS = ("global_step", "env_step", "frames", "step", "_step")


@dataclass(frozen=True)
class Cell:
    env: str
    model: str
    seed: int


def place_runs(
    runs: Sequence[ForeignRun], env_key: str | None, model_keys: Sequence[str], notes: list[str]
) -> dict[Cell, ForeignRun]:
    known = {key for run in runs for key in run.config}
    for key in filter(None, [env_key, *model_keys]):
        if key not in known:
            raise UserError(f"No run's config has {key!r}. {suggest(key, sorted(known))}")
    placed: dict[Cell, ForeignRun] = {}
    varied = {} if model_keys else _varied_settings(runs, env_key)
    # Runs without a seed come last, and take the numbers that are left.
    for run in sorted(runs, key=lambda run: _seed(run) is None):
        env, model, seed = _env(run, env_key), _model(run, model_keys), _seed(run)
        own = [key for key in varied.get((env, model), []) if key in run.config]
        model = " ".join([model, *(f"{key}={_text(run, key)}" for key in own)])
        if seed is None:
            choices = (Cell(env, model, number) for number in count())
        else:
            choices = (Cell(env, f"{model}-{n}" if n > 1 else model, seed) for n in count(1))
        cell = next(cell for cell in choices if cell not in placed)
        placed[cell] = run
        if cell.model != model:
            notes.append(f"{run.id} repeats seed {seed} of {model} on {env}; it is {cell.model}.")
    if any(cell.env == "unknown" for cell in placed):
        notes.append("Some runs name no env. --env-key says which entry of their config does.")
    notes += [
        f"The runs of {model} on {env} differ in {', '.join(keys[:10])}, so they are several "
        "models. If that does not matter, name the entries that do with --model-key."
        for (env, model), keys in varied.items()
    ]
    return placed


def choose_metrics(
    runs: Sequence[ForeignRun], score: str | None, step: str | None, notes: list[str]
) -> dict[str, str]:
    """The same for all runs, since they are compared."""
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


def _env(run: ForeignRun, key: str | None) -> str:
    env = (_text(run, key) if key else _first_name(run, ENV_KEYS)) or "unknown"
    return f"{env}-env" if env in BUILT_IN_SUITES else env  # or it would stand for the suite


def _model(run: ForeignRun, keys: Sequence[str]) -> str:
    if keys:
        return "-".join(_text(run, key) or "none" for key in keys)
    return _first_name(run, MODEL_KEYS) or PurePosixPath(script_of(run.metadata) or "model").stem


def _seed(run: ForeignRun) -> int | None:
    text = _text(run, "seed").removesuffix(".0")
    return int(text) if text.isdecimal() else None


def _first_name(run: ForeignRun, keys: Sequence[str]) -> str:
    names = (_text(run, key) for key in keys if isinstance(run.config.get(key), str))
    return next(filter(None, names), "")


def _text(run: ForeignRun, key: str) -> str:
    value = run.config.get(key)
    return "" if value is None else " ".join(as_text(value).split())


def _varied_settings(
    runs: Sequence[ForeignRun], env_key: str | None
) -> dict[tuple[str, str], list[str]]:
    """By env and model, the numbers that keep its runs from being mere seeds of it."""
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
