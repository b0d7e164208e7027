"""Overrides in Hydra's grammar, in which `a,b` is a sweep, `f(x)` a call and `5` a number."""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.runs.command import PLACEHOLDER, PerSeed, as_text, fill, fill_command, placeholders
from rlgrid.runs.trainer import TrainerSpec

# An override up to its value: `key=`, `+key=` or `--overrides=key=`, but not `--key=`.
_KEY = re.compile(r"(?:--[\w-]+=)?[+~]{0,2}[\w${][\w${}.@/-]*=")

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# One value or key inside a list or mapping.
_ITEM = re.compile(rf"{_QUOTED}|(?:{PLACEHOLDER.pattern}|://|[^\[\]{{}},:'\" ])+", re.DOTALL)
# Text that needs no quotes, unless Hydra would read it as something other than text.
_PLAIN = re.compile(r"[\w./:+@%-]*", re.ASCII)
_NOT_READ_AS_TEXT = re.compile(r"(?i)|true|false|null|[-+]?(inf|nan|[\d_.]+(e[-+]?[\d_]+)?)")


def command_for(
    template: list[str], trainer: TrainerSpec, values: Mapping[str, Any], scripts: Iterable[Path]
) -> tuple[list[str], bool | None]:
    """Return the filled-in command, and our guess whether the trainer uses Hydra.

    `scripts` are its .py files. The guess is None if the study says, or if it makes no difference.
    """
    is_hydra = takes_overrides(trainer, scripts)
    chosen, other = (fill_override, fill) if is_hydra else (fill, fill_override)
    command = fill_command(template, trainer, values, chosen)
    if trainer.get("hydra") is not None:
        return command, None
    with suppress(UserError):
        if command == fill_command(template, trainer, values, other):
            return command, None
    return command, is_hydra


def takes_overrides(trainer: TrainerSpec, scripts: Iterable[Path] = ()) -> bool:
    """Return whether the trainer uses Hydra, by its `hydra` key, its scripts or its param style.

    A script that reads argv itself does not: it would take our quotes for a part of the value.
    """
    if trainer.get("hydra") is not None:
        return bool(trainer["hydra"])
    if trainer["value_style"] == "python":
        return False
    code = b""
    for script in scripts:
        with suppress(OSError):
            code += script.read_bytes()
    if re.search(rb"\b(import|from) +hydra", code):
        return True
    if re.search(rb"\b(argv|argparse)\b", code):
        return False
    return any(_KEY.match(word) for word in shlex.split(trainer["param_style"]))


def fill_override(template: str, values: Mapping[str, Any]) -> str:
    """Fill in one argument, quoting the values for Hydra. The text around them stays as it is."""
    if not (key := _KEY.match(template)):
        return fill(template, values)
    value = template[key.end() :]
    if value.startswith(("[", "{")) and not PLACEHOLDER.match(value):
        value = _ITEM.sub(lambda item: _fill_item(item[0], values, in_list=True), value)
    else:
        value = _fill_item(value, values, in_list=False)
    return fill(key[0], values) + value


def _fill_item(template: str, values: Mapping[str, Any], in_list: bool) -> str:
    """Fill in an override's whole value, or one item of a list or mapping."""
    names = placeholders(template)
    is_alone = bool(names) and template == f"{{{names[0]}}}"
    value = values[names[0]] if is_alone else None
    if isinstance(value, PerSeed):
        return _literal(value)[1:-1] if in_list else _literal(value)
    text = fill(template, values)
    if re.fullmatch(_QUOTED, template, re.DOTALL):
        quote = template[0]
        return fill(template, {name: _escaped(as_text(values[name]), quote) for name in names})
    if names == ["gpu"] and (in_list or "," not in text):  # numbers, as in devices=[{gpu}]
        return text
    if is_alone:
        quoted_by_hand = isinstance(value, str) and re.fullmatch(_QUOTED, value, re.DOTALL)
        return text if quoted_by_hand else _literal(value)
    is_plain = all(_PLAIN.fullmatch(as_text(values[name])) for name in names)
    return text if is_plain else _quoted(text)


def _literal(value: Any) -> str:
    """Return the text that Hydra parses as `value`."""
    match value:
        case str() if _NOT_READ_AS_TEXT.fullmatch(value) or not _PLAIN.fullmatch(value):
            return _quoted(value)
        case list():
            return f"[{','.join(map(_literal, value))}]"
        case dict():  # its keys take no quotes
            keys = (re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", key) for key in value)
            pairs = zip(keys, value.values(), strict=True)
            return "{" + ",".join(f"{key}:{_literal(item)}" for key, item in pairs) + "}"
    return as_text(value)


def _quoted(text: str) -> str:
    # `${key}` stays an interpolation, but OmegaConf refuses a `${` that is never closed.
    text = re.sub(r"(\\*)\$\{(?![^}]+\})", r"\1\1\\${", text)
    return "'" + _escaped(text, "'") + "'"


def _escaped(text: str, quote: str) -> str:
    """Escape text for use inside quotes. A backslash is special only before a quote or the end."""
    return re.sub(rf"\\+(?={quote}|\Z)", r"\g<0>\g<0>", text).replace(quote, f"\\{quote}")
