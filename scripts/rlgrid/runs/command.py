"""A trainer's command and its placeholders. No shell is involved, so values stay text."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rlgrid import UserError
from rlgrid.nested import flatten
from rlgrid.runs.trainer import TrainerSpec

DEFAULT_PARAM_STYLE = "--{key} {value}"
PLACEHOLDERS = (
    *("env", "model", "algo", "seed", "steps", "iterations", "params", "checkpoint_every"),
    *("root", "work_dir", "parent", "run_id", "run_json", "gpu", "threads", "nodes"),
    *("role", "rank", "local_rank", "world_size", "address", "port"),
    *("seeds", "work_dirs", "parents"),
)
# The placeholders that differ within a seed group, and for each the one that lists all its values.
PLURALS = {name: f"{name}s" for name in ("seed", "work_dir", "parent", "checkpoint")}

# Other braces, such as those of JSON, are plain text; `{{name}}` gives a literal `{name}`.
_NAME = r"[A-Za-z_][\w.-]*"
PLACEHOLDER = re.compile(rf"\{{(?P<literal>\{{{_NAME}\}})\}}|\{{(?P<name>{_NAME})\}}")
_FLAG = r"--\w[\w.-]*"
_FLAG_VALUE = re.compile(rf"(?P<flag>{_FLAG}=)?\{{(?P<name>params\.[\w.-]+)\}}")

Filler = Callable[[str, Mapping[str, Any]], str]


class PerSeed(list[Any]):
    """A value for each run of a seed group: that many arguments or, in a text, a comma list."""


def commands(trainer: TrainerSpec) -> Iterator[tuple[list[str], list[str]]]:
    """Yield (its key under the trainer, command) for the one command, or for that of each role."""
    if trainer["command"]:
        yield ["command"], trainer["command"]
    for name, role in trainer["roles"].items():
        yield ["roles", name, "command"], role["command"]


def templates(trainer: TrainerSpec) -> Iterator[tuple[list[str], str]]:
    """Yield (its key under the trainer, text) for each text that is filled in for training."""
    for key, command in commands(trainer):
        yield from ((key, word) for word in command)
    yield from ((["parent_args"], word) for word in trainer.get("parent_args") or [])
    yield from ((["resume_args"], word) for word in trainer["resume_args"] or [])
    yield from ((["environ", name], value) for name, value in trainer["environ"].items())
    yield ["cwd"], trainer["cwd"] or ""
    for name, role in trainer["roles"].items():
        yield ["roles", name, "count"], str(role.get("count", ""))
        for variable, value in role.get("environ", {}).items():
            yield ["roles", name, "environ", variable], value


def used_placeholders(trainer: TrainerSpec) -> set[str]:
    """Return the placeholders that training uses. {seeds} counts as {seed} too, and so on."""
    used = {name for _, template in templates(trainer) for name in placeholders(template)}
    return used | {name for name, plural in PLURALS.items() if plural in used}


def placeholders(template: str) -> list[str]:
    return [found["name"] for found in PLACEHOLDER.finditer(template) if found["name"]]


def fill(template: str, values: Mapping[str, Any]) -> str:
    return PLACEHOLDER.sub(
        lambda found: found["literal"] or as_text(values[found["name"]]), template
    )


def fill_command(
    command: list[str],
    trainer: TrainerSpec,
    values: Mapping[str, Any],
    fill_argument: Filler = fill,
) -> list[str]:
    """Fill in a command's placeholders. For Hydra, `fill_argument` also quotes the values."""
    words: list[str] = []
    omitted = set(_null_flag_indices(command, values))
    for index, word in enumerate(command):
        if index in omitted:
            continue
        whole = PLACEHOLDER.fullmatch(word)
        value = values.get(whole["name"]) if whole else None
        if isinstance(value, PerSeed):
            words += map(as_text, value)
        elif word == "{params}":
            params = _param_words(values["params"], trainer, fill_argument)
            if params and trainer["params_flag"]:
                words.append(trainer["params_flag"])
            words += params
        elif _is_for_wrapper(command, index):
            words.append(fill(word, values))
        else:
            words.append(fill_argument(word, values))
    return words


def param_values(params: Mapping[str, Any], prefix: str = "params") -> dict[str, Any]:
    """Return the value of each `{params.KEY}`, at every depth."""
    values = {}
    for key, value in params.items():
        values[f"{prefix}.{key}"] = value
        if isinstance(value, dict):
            values |= param_values(value, f"{prefix}.{key}")
    return values


def as_text(value: Any) -> str:
    """Return a value as a command gets it: text and floats as they are, the rest as JSON."""
    if isinstance(value, str | float):
        return str(value)
    if isinstance(value, PerSeed):
        texts = [as_text(item) for item in value]
        if with_comma := [text for text in texts if "," in text]:
            raise UserError(
                f"{with_comma[0]} has a comma, so it cannot stand in a list with commas. "
                "Make the placeholder an argument of its own."
            )
        return ",".join(texts)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _null_flag_indices(command: list[str], values: Mapping[str, Any]) -> Iterator[int]:
    """Yield the indices of `--flag {params.KEY}` and `--flag={params.KEY}` if the param is null."""
    for index, word in enumerate(command):
        found = _FLAG_VALUE.fullmatch(word)
        if not found or values.get(found["name"], "") is not None:
            continue
        if found["flag"]:
            yield index
        elif index and re.fullmatch(_FLAG, command[index - 1]):
            # If a plain word follows, the flag may take several values, and must stay.
            following = command[index + 1] if index + 1 < len(command) else ""
            if following in ("", "{params}") or following.startswith("-"):
                yield from (index - 1, index)


def omitted_flags(trainer: TrainerSpec, params: Mapping[str, Any]) -> Iterator[str]:
    """Yield the names of the flags that the command leaves out because their params are null."""
    command = trainer["command"] or []
    for index in _null_flag_indices(command, param_values(params)):
        if command[index].startswith("-"):
            yield command[index].lstrip("-").partition("=")[0]
    if "{params}" in command:
        yield from (key for key, value in flatten(params).items() if value is None)


def _is_for_wrapper(command: list[str], index: int) -> bool:
    """Return whether an argument is for `env` or `sh -c`, and not for the trainer."""
    program = next((word for word in reversed(command[:index]) if "=" not in word), "")
    return program.rpartition("/")[2] == "env" or command[index - 1] in ("-c", "-lc")


def _param_words(
    params: Mapping[str, Any], trainer: TrainerSpec, fill_argument: Filler
) -> list[str]:
    """Return the arguments that `{params}` stands for, in the trainer's style."""
    style = shlex.split(trainer["param_style"])
    as_python = trainer["value_style"] == "python"
    # A flag has no word for null. Left out, it takes the trainer's own default.
    omits_null = not as_python and any(re.match(r"-[^=]*\{key\}", word) for word in style)
    words: list[str] = []
    for key, value in (params if as_python else flatten(params)).items():
        if value is None and omits_null:
            continue
        if isinstance(value, bool) and trainer["bool_style"] != "value":
            if value or trainer["bool_style"] == "negatable":
                words += _flag(key if value else _negated(key), style)
            continue
        for word in style:
            if word == "{value}" and isinstance(value, list) and not as_python:
                words += map(as_text, value)
            else:
                values = {"key": key, "value": repr(value) if as_python else value}
                words.append(fill_argument(word, values))
    return words


def _flag(key: str, style: list[str]) -> list[str]:
    """Return the words of `style` for a key without a value."""
    bare = (re.sub(r"[=:]?\{value\}", "", word) for word in style)
    return [fill(word, {"key": key}) for word in bare if word]


def _negated(key: str) -> str:
    """Return a flag's negation as argparse and tyro spell it: `no-cuda`, `agent.no-cuda`."""
    section, dot, name = key.rpartition(".")
    return f"{section}{dot}no-{name}"
