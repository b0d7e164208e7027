"""Checks of the entries under `trainers`, and of each run against its trainer's command."""

import re
import shlex
from collections.abc import Callable, Mapping, Set
from typing import Any

from rlgrid import UserError, suggest
from rlgrid.metrics.formats import PRINTED
from rlgrid.nested import flatten
from rlgrid.runs import roles
from rlgrid.runs.command import (
    PLACEHOLDERS,
    PLURALS,
    param_values,
    placeholders,
    templates,
    used_placeholders,
)
from rlgrid.runs.products import multiply
from rlgrid.runs.run import Run
from rlgrid.study.reading.source import Source
from rlgrid.study.sections.built_in_trainers import BUILT_IN_TRAINERS
from rlgrid.study.sections.trainer import Trainer

CHECKPOINTS = {"checkpoint", "checkpoints"}
Refusal = Callable[..., UserError]  # makes the error from a problem and the keys inside the trainer


def check_trainer(source: Source, name: str, trainer: Trainer) -> None:
    """Refuse a trainer whose keys do not fit together, or whose placeholders are unknown."""

    def refuse(problem: str, *key: str) -> UserError:
        return source.error(["trainers", name, *key], problem)

    if bool(trainer.command) == bool(trainer.roles):
        raise refuse("a trainer needs either `command` or `roles`")
    if sum(map(bool, [trainer.python, trainer.conda, trainer.container])) > 1:
        raise refuse("choose one of `python`, `conda` and `container`")
    if trainer.resume_args and trainer.resume != "continue":
        raise refuse("they are used only with `resume: continue`", "resume_args")
    in_resume_args = {used for word in trainer.resume_args or [] for used in placeholders(word)}
    if CHECKPOINTS & in_resume_args and not trainer.checkpoint:
        raise refuse("{checkpoint} needs the glob `checkpoint`", "resume_args")
    if trainer.checkpoint and trainer.resume != "continue":
        raise refuse("it is used only with `resume: continue`", "checkpoint")
    if trainer.checkpoint and re.search(r"^[/~]|(^|/)\.\.(/|$)|\{", trainer.checkpoint):
        problem = "expected a glob inside work/, without placeholders, such as `*/*.pt`"
        raise refuse(problem, "checkpoint")
    if trainer.metrics.format == "monitor" and trainer.resume == "continue":
        raise refuse("monitor files do not say at which step they resume; use restart", "resume")
    counts_iterations = "iterations" in used_placeholders(trainer.spec(name))
    if counts_iterations != bool(trainer.steps_per_iteration):
        key = "steps_per_iteration" if trainer.steps_per_iteration else "command"
        raise refuse("`steps_per_iteration` and {iterations} in the command go together", key)
    _check_placeholders(name, trainer, refuse)
    _check_seed_group(name, trainer, refuse)


def _check_placeholders(name: str, trainer: Trainer, refuse: Refusal) -> None:
    if set(placeholders(trainer.python or "")) - {"root"}:
        raise refuse("the only placeholder here is {root}", "python")
    for key, template in templates(trainer.spec(name)):
        known = ["nodes"] if key[-1] == "count" else PLACEHOLDERS  # a role's `count`
        for used in placeholders(template):
            if used in CHECKPOINTS:
                if key == ["resume_args"]:
                    continue
                raise refuse(f"a first attempt has no {{{used}}}; use it in `resume_args`", *key)
            if used not in known and not used.startswith("params."):
                hint = f"{suggest(used, known)} For the braces themselves, write {{{{{used}}}}}."
                raise refuse(f"unknown placeholder {{{used}}}. {hint}", *key)
    try:
        style = {used for word in shlex.split(trainer.param_style) for used in placeholders(word)}
    except ValueError as error:
        raise refuse(str(error), "param_style") from None
    if style != {"key", "value"}:
        raise refuse("expected the placeholders {key} and {value}", "param_style")


def _check_seed_group(name: str, trainer: Trainer, refuse: Refusal) -> None:
    """Refuse a command that mixes the placeholders of one run with those of a seed group."""
    spec = trainer.spec(name)
    keys = {used: key for key, text in templates(spec) for used in placeholders(text)}
    if "seeds" not in keys:
        for plural in PLURALS.values():
            if plural in keys:
                raise refuse(f"{{{plural}}} is only for a command with {{seeds}}", *keys[plural])
        if "seeds_per_process" in trainer.model_fields_set:
            raise refuse("it is only for a command with {seeds}", "seeds_per_process")
        return
    if trainer.roles:
        raise refuse("{seeds} is for one `command`; `roles` make one run", *keys["seeds"])
    for own in (*PLURALS, "run_id", "run_json"):
        if own in keys:
            instead = f" Use {{{PLURALS[own]}}}." if own in PLURALS else ""
            problem = f"{{{own}}} is one run's own, but with {{seeds}} a process trains several."
            raise refuse(problem + instead, *keys[own])
    for used in placeholders(trainer.cwd or ""):
        if used in PLURALS.values():
            raise refuse(f"{{{used}}} stands for several runs, so it names no folder", "cwd")
    first_attempt = used_placeholders(spec | {"parent_args": None, "resume_args": None})
    if not first_attempt >= {"seeds", "work_dirs"}:
        reason = "so that each seed logs to a folder of its own"
        raise refuse("{seeds} and {work_dirs} go together, " + reason, "command")
    if trainer.metrics.path == PRINTED:
        problem = "the {seeds} share their output. Let each write to a file, and name it in `path`."
        raise refuse(problem, "metrics")
    if trainer.logs_to or trainer.metrics.format in ("wandb", "mlflow"):
        raise refuse(
            "a process can be told of only one run in W&B or MLflow. Let each of the {seeds} log "
            "to a file in its folder; `tracking` then sends it there.",
            *(["logs_to"] if trainer.logs_to else ["metrics", "format"]),
        )


def check_run(source: Source, run: Run) -> None:
    """Refuse a run that lacks what its command asks for, or whose command ignores a setting."""
    name = run.trainer["name"]
    cell = f"{run.label} on {run.env}"
    where = ["trainers", name, "roles" if run.trainer["roles"] else "command"]
    used = used_placeholders(run.trainer)
    if run.steps is None and (name in BUILT_IN_TRAINERS or used & {"steps", "iterations"}):
        raise source.error(["steps"], f"trainer {name!r} needs it, but {cell} has none")
    available = param_values(run.params)
    needed = used if run.parent else used_placeholders(run.trainer | {"parent_args": None})
    for key in sorted(needed):
        if key.startswith("params.") and key not in available:
            raise source.error(where, f"{cell} has no {{{key}}}. {suggest(key, available)}")
    check_products(source, run)
    if "seeds" in used and run.nodes > 1:
        raise source.error(where, f"{{seeds}} is for one machine, but {cell} has {run.nodes} nodes")
    if run.parent and not used & {"parent", "run_json"}:
        parent = "parents" if "seeds" in used else "parent"
        advice = f"Add {{{parent}}} to the command or to `parent_args`."
        raise source.error(where, f"`init_from` of {cell} never reaches the trainer. {advice}")
    if unused := unused_params(run.params, used):
        problem = f"the param {unused[0]!r} of {cell} never reaches the trainer"
        advice = f"Add {{params}}, {{params.{unused[0]}}} or {{run_json}}."
        raise source.error(where, f"{problem}. {advice}")
    try:  # called only for their errors, such as roles that need more GPUs than the run has
        first_node = [member for member in roles.members(run, run.nodes) if member.node == 0]
        roles.share_gpus(first_node, [""] * run.resources.get("gpus", 0))
    except UserError as error:
        raise source.error(where, f"for {cell}, {error}") from None


def check_products(source: Source, run: Run) -> None:
    """Refuse a run whose params give its trainer's products no positive value."""
    products = {
        ("steps_per_iteration",): run.trainer.get("steps_per_iteration", 1),
        ("metrics", "scale"): run.trainer["metrics"]["scale"],
    }
    for key, product in products.items():
        try:
            multiply(product, run.params)
        except UserError as error:
            where = ["trainers", run.trainer["name"], *key]
            raise source.error(where, f"for {run.label} on {run.env}, {error}") from None


def unused_params(params: Mapping[str, Any], used: Set[str]) -> list[str]:
    """Return the dotted names of the params that a command with these placeholders never gets."""
    if used & {"params", "run_json"}:
        return []
    prefixes = tuple(f"{placeholder}." for placeholder in used)
    return [key for key in flatten(params) if not f"params.{key}.".startswith(prefixes)]
