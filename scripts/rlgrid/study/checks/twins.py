"""Twins: runs that have different settings, but get the same command."""

import json
from collections import defaultdict
from collections.abc import Iterator, Set
from typing import Any

from rlgrid.runs import hydra
from rlgrid.runs.command import commands, fill, fill_command, param_values, placeholders, templates
from rlgrid.runs.run import HASHED_TRAINER_DEFAULTS, Run


def twins(runs: list[Run], tuned: Set[str] = frozenset()) -> str | None:
    """Return the message for the first pair of twins, or None if there is none."""
    return next((explain(first, second) for first, second in twin_pairs(runs, tuned)), None)


def twin_pairs(runs: list[Run], tuned: Set[str]) -> Iterator[tuple[Run, Run]]:
    """Yield the pairs of twins. Only the first seed of each env and model is looked at.

    The winner of a `tuned` model may well equal another model's params, so it has no twin there.
    """
    first_seeds = {(run.env, run.label): run.seed for run in reversed(runs)}
    seeds = set(first_seeds.values())
    first: dict[tuple[str, str], Run] = {}
    for run in runs:
        if run.seed in seeds and (given := _trainer_input(run)):
            has_won = run.purpose == "compared" and run.model in tuned
            twin = first.setdefault((given, run.model if has_won else ""), run)
            if twin.hash != run.hash:  # equal hashes, as of two models' parents, are no twins
                yield twin, run


def explain(first: Run, second: Run) -> str:
    """Say which of two twins' settings never reach the trainer, and what to add."""
    differing = [k for k in ("steps", "env", "algo") if getattr(first, k) != getattr(second, k)]
    same = f"{first} and {second} get the same command, so they are the same experiment"
    if not differing:
        return f"{same}: the params that set them apart make no difference to it."
    if differing == ["steps"] and "steps_per_iteration" in first.trainer:
        return f"{same}: their `steps` round up to the same number of iterations."
    names = " and ".join(f"`{key}`" for key in differing)
    fix = " and ".join(f"{{{key}}}" for key in differing)
    verb = "never reaches" if len(differing) == 1 else "never reach"
    return f"{same}: {names} {verb} the trainer. Add {fix}."


def _trainer_input(run: Run) -> str | None:
    """Return all that a first attempt is given, except its folder, or None if it reads run.json."""
    trainer = run.trainer | {"parent_args": run.parent_args, "resume_args": None}
    texts = [text for _, text in templates(trainer)]
    if trainer["container"]:
        texts.append(trainer["container"]["image"])
    if any("run_json" in placeholders(text) for text in texts):
        return None
    values: dict[str, Any] = defaultdict(str, param_values(run.params))
    for key in ("env", "model", "algo", "steps", "iterations", "params"):
        values[key] = getattr(run, key)
    fill_argument = hydra.fill_override if hydra.takes_overrides(trainer) else fill
    words = [command + run.parent_args for _, command in commands(trainer)]
    return json.dumps(
        [
            [fill_command(command, trainer, values, fill_argument) for command in words],
            [fill(text, values) for text in texts if text != "{params}"],
            [trainer.get(key) for key in (*HASHED_TRAINER_DEFAULTS, "python", "conda")],
            [run.seed, run.nodes, run.extend_from, run.parent and run.parent["hash"]],
        ]
    )
