"""Names cut to fit a chart, of which no two come out the same."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from rlgrid.analysis.text import short_label

AFTER_A_WORD = re.compile(r"(?<=[_,=/\[ ])|(?<=-)(?<!\de-)")  # not within 0.1 or 1e-05


def told_apart(names: Iterable[str], width: int) -> list[str]:
    """Long names that begin alike give up the words that they share, or else get a number."""
    names = list(names)
    short = [short_label(name, width) for name in names]
    for kin in _alike([f"{cut[:3]}…" if "…" in cut else cut for cut in short]):
        words = [AFTER_A_WORD.split(names[index]) for index in kin]
        ahead, behind = _shared(words), _shared([own[::-1] for own in words])
        for index, own in zip(kin, words, strict=True):
            shared = {*ahead, *(len(own) - 1 - place for place in behind)} - {0}
            kept = "".join("…" if place in shared else word for place, word in enumerate(own))
            short[index] = short_label(re.sub("[_, ]?…+", "…", kept), width)
    for twins in _alike(short):
        for number, index in enumerate(twins, start=1):
            short[index] += f" #{number}"
    return short


def of_values(values: Iterable[str], width: int = 14) -> list[str]:
    """Those of a param. Long numbers are rounded as far as keeps them apart."""
    values = list(values)
    with suppress(ValueError):
        for digits in range(3, width - 5):
            short = [value if len(value) < 8 else f"{float(value):.{digits}g}" for value in values]
            if not _alike(short):
                return short
    return told_apart(values, width)


def of_param(param: str, values: Iterable[str], hide: Callable[[str], str]) -> list[str]:
    """The same without secrets, which are told by the param's name."""
    return of_values(hide(f"{param}={value}").partition("=")[2] for value in values)


def env_titles(labels: Iterable[str]) -> list[str]:
    """Without what all envs of a well-known family share, unless that tells two apart."""
    labels = list(labels)
    short = [re.sub(r"^(?:dm_control/|MiniGrid-)(.+)-v0$", r"\1", label) for label in labels]
    return labels if _alike(short) else short


def _shared(words: list[list[str]]) -> list[int]:
    """The places at which all have the same."""
    return [place for place, same in enumerate(zip(*words, strict=False)) if len({*same}) == 1]


def _alike(names: list[str]) -> list[list[int]]:
    places = defaultdict(list)
    for index, name in enumerate(names):
        places[name].append(index)
    return [twins for twins in places.values() if len(twins) > 1]
