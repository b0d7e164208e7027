"""Overrides in Hydra's grammar, in which `a,b` is a sweep, `f(x)` a call and `5` a number."""

import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlgrid import UserError
from rlgrid.runs.command import PLACEHOLDER, Each, as_text, fill, fill_command, placeholders
from rlgrid.runs.trainer import TrainerSpec

# Up to the value: `key=`, `+key=` or `--overrides=key=`, but not `--key=`.
_KEY = re.compile(r"(?:--[\w-]+=)?[+~]{0,2}[\w${][\w${}.@/-]*=")

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = re.compile(rf"{_QUOTED}|(?:{PLACEHOLDER.pattern}|[^\[\]{{}},:'\" ])+", re.DOTALL)
_PLAIN = re.compile(r"[\w./:+@%-]*", re.ASCII)
_NO_TEXT = re.compile(r"(?i)|true|false|null|[-+]?(inf|nan|[\d_.]+(e[-+]?[\d_]+)?)")


def command_for(
    template: list[str], trainer: TrainerSpec, values: Mapping[str, Any], scripts: Iterable[Path]
) -> tuple[list[str], bool | None]:
    """The command, and whether it is for Hydra, if that is a guess and made a difference."""
    is_hydra = takes_overrides(trainer, scripts)
    used, other = (fill_override, fill) if is_hydra else (fill, fill_override)
    command, is_sure = (
        fill_command(template, trainer, values, used),
        trainer.get("hydra") is not None,
    )
    with suppress(UserError):
        is_sure = is_sure or command == fill_command(template, trainer, values, other)
    return command, None if is_sure else is_hydra


def takes_overrides(trainer: TrainerSpec, scripts: Iterable[Path] = ()) -> bool:
    """A trainer that splits `key=value` by itself would take quotes for a part of the value."""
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
    """Like `fill`. What the template itself says is Hydra's syntax, and stays as it is."""
    if not (key := _KEY.match(template)):
        return fill(template, values)
    value = template[key.end() :]
    if value.startswith(("[", "{")) and not PLACEHOLDER.match(value):
        value = _ITEM.sub(lambda item: _fill_item(item[0], values, in_list=True), value)
    else:
        value = _fill_item(value, values, in_list=False)
    return fill(key[0], values) + value


def _fill_item(template: str, values: Mapping[str, Any], in_list: bool) -> str:
    names = placeholders(template)
    is_alone = bool(names) and template == f"{{{names[0]}}}"
    if is_alone and isinstance(each := values[names[0]], Each):
        return _literal(each)[1:-1] if in_list else _literal(each)
    text = fill(template, values)
    if re.fullmatch(_QUOTED, template, re.DOTALL):
        quote = template[0]
        return fill(template, {name: _escaped(as_text(values[name]), quote) for name in names})
    if names == ["gpu"] and (in_list or "," not in text):  # numbers, as in devices=[{gpu}]
        return text
    if is_alone:
        value = values[names[0]]
        quoted_by_hand = isinstance(value, str) and re.fullmatch(_QUOTED, value, re.DOTALL)
        return text if quoted_by_hand else _literal(value)
    is_plain = all(_PLAIN.fullmatch(as_text(values[name])) for name in names)
    return text if is_plain else _quoted(text)


def _literal(value: Any) -> str:
    match value:
        case str() if _NO_TEXT.fullmatch(value) or not _PLAIN.fullmatch(value):
            return _quoted(value)
        case list():
            return f"[{','.join(map(_literal, value))}]"
        case dict():  # its keys take no quotes
            keys = (re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", key) for key in value)
            items = map(_literal, value.values())
            return f"{{{','.join(map(':'.join, zip(keys, items, strict=True)))}}}"
    return as_text(value)


def _quoted(text: str) -> str:
    # `${key}` stays an interpolation, but OmegaConf refuses a `${` that is never closed.
    text = re.sub(r"(\\*)\$\{(?![^}]+\})", r"\1\1\\${", text)
    return "'" + _escaped(text, "'") + "'"


def _escaped(text: str, quote: str) -> str:
    """Backslashes are special only before a quote, the closing one included."""
    return re.sub(rf"\\+(?={quote}|\Z)", r"\g<0>\g<0>", text).replace(quote, f"\\{quote}")
