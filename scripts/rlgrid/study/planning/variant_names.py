"""Naming some of a sweep's variants, as in `ppo[lr=1e-3]`."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from rlgrid import UserError
from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run, canonical
from rlgrid.study.reading.source import read_value, split_at_commas

Choices = dict[str, str]  # for some swept params, the value as it was typed


def split_choices(name: str) -> tuple[str, Choices]:
    """Split `A/ppo[lr=0.1]/0` into `A/ppo/0` and its choices. Brackets without `=` stay."""
    found = re.fullmatch(r"(.*?)\[([^\[\]=]+=.*)\](.*)", name, flags=re.DOTALL)
    if not found:
        return name, {}
    choices = {}
    key = ""
    for part in split_at_commas(found[2]):
        if "=" in part or not key:
            key, _, value = map(str.strip, part.partition("="))
            choices[key] = value
        else:  # a text with a comma in it
            choices[key] += f",{part}"
    return found[1] + found[3], choices


def chosen(variants: list[Run], choices: Choices) -> list[Run]:
    """Return those variants of one env × model that have the chosen values.

    An exact spelling wins over an equal value or a pattern. Choices that give all of one variant's
    params select it alone, even if another variant has them too and more.
    """
    if not choices:
        return variants
    for agrees in (lambda text, value: text == as_text(value), _matches):
        found = [
            run
            for run in variants
            if all(
                (key in run.swept or key == "init_from")  # a label leaves out "from scratch"
                and agrees(text, run.swept.get(key))
                for key, text in choices.items()
            )
        ]
        if found:
            return [run for run in found if run.swept.keys() == choices.keys()] or found
    return []


def _matches(text: str, value: Any) -> bool:
    """Return whether the text is an equal value, or a pattern that matches the value."""
    pattern = text.replace("[", "[[]")
    return _spelling(text) == as_text(canonical(value)) or fnmatchcase(as_text(value), pattern)


@cache
def _spelling(text: str) -> str:
    """Return one spelling for all ways to type a value, such as `1e-3` and `0.001`."""
    with suppress(UserError, TypeError):
        return as_text(canonical(read_value(text, "")))
    return text
