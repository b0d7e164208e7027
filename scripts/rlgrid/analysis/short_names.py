"""Shortening names to fit a chart, so that no two come out the same."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from rlgrid.analysis.text import short_label

AFTER_A_WORD = re.compile(r"(?<=[_,=/\[ ])|(?<=-)(?<!\de-)")  # not within 0.1 or 1e-05


def distinct_labels(names: Iterable[str], width: int) -> list[str]:
    """Shorten the names to about `width`, keeping them distinct.

    Long names that begin alike give up the words that they share, or else get a number.
    """
    names = list(names)
    short = [short_label(name, width) for name in names]
    for group in _duplicates([f"{cut[:3]}…" if "…" in cut else cut for cut in short]):
        words = [AFTER_A_WORD.split(names[index]) for index in group]
        ahead, behind = _shared_places(words), _shared_places([own[::-1] for own in words])
        for index, own in zip(group, words, strict=True):
            shared = {*ahead, *(len(own) - 1 - place for place in behind)} - {0}
            kept = "".join("…" if place in shared else word for place, word in enumerate(own))
            short[index] = short_label(re.sub("[_, ]?…+", "…", kept), width)
    for group in _duplicates(short):
        for number, index in enumerate(group, start=1):
            short[index] += f" #{number}"
    return short


def value_labels(values: Iterable[str], width: int = 14) -> list[str]:
    """Shorten a param's values. Long numbers are rounded as far as keeps them distinct."""
    values = list(values)
    with suppress(ValueError):
        for digits in range(3, width - 5):
            short = [value if len(value) < 8 else f"{float(value):.{digits}g}" for value in values]
            if not _duplicates(short):
                return short
    return distinct_labels(values, width)


def param_ticks(param: str, values: Iterable[str], hide: Callable[[str], str]) -> list[str]:
    """Shorten a param's values after hiding secrets, which `hide` tells by the param's name."""
    return value_labels(hide(f"{param}={value}").partition("=")[2] for value in values)


def env_titles(labels: Iterable[str]) -> list[str]:
    """Strip what all envs of a well-known family share, unless two then come out the same."""
    labels = list(labels)
    short = [re.sub(r"^(?:dm_control/|MiniGrid-)(.+)-v0$", r"\1", label) for label in labels]
    return labels if _duplicates(short) else short


def _shared_places(words: list[list[str]]) -> list[int]:
    """Return the places at which all the lists have the same word."""
    return [place for place, same in enumerate(zip(*words, strict=False)) if len({*same}) == 1]


def _duplicates(names: list[str]) -> list[list[int]]:
    """Return the indices of each name that occurs more than once."""
    places = defaultdict(list)
    for index, name in enumerate(names):
        places[name].append(index)
    return [group for group in places.values() if len(group) > 1]
