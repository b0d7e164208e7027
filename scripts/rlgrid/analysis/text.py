"""Escaping and shortening users' names, and formatting numbers for people."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from rlgrid.analysis.stats.estimates import Estimate

ROUNDING = 1e-10  # a share of a number below which a difference is no real one
DIVERGED = "A diverged run counts as the worst outcome on its env."
STATISTIC_TITLES = {
    "iqm": "IQM",
    "mean": "Mean",
    "median": "Median",
    "optimality_gap": "Optimality gap",
}
AFTER_A_WORD = re.compile(r"(?<=[_,=/\[ ])|(?<=-)(?<!\de-)")  # not within 0.1 or 1e-05


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text)


def shorten(text: str, width: int) -> str:
    """Cut the text in the middle, since a sweep's variants differ at the end."""
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width // 3]}…{text[-(2 * width // 3) :]}"


def short_label(model: str, width: int = 32) -> str:
    """Shorten a variant such as `ppo[lr=0.001]`, giving up params' names before their values."""

    def initials(key: re.Match[str]) -> str:
        return "".join(word[:1] for word in re.split("[_.]", key[1])) + "="

    keys = r"(?<=[\[,])([\w.]+)="
    forms = model, re.sub(keys, initials, model), re.sub(keys, "", model)
    return shorten(next((form for form in forms if len(form) <= width), forms[-1]), width + 2)


def number(figure: float, like: float = 1, width: float = 0) -> str:
    """Format `figure` with as many decimals as show four digits of `like` (three if below 1).

    It gets more if the ends of an interval of this `width` would otherwise look alike.
    """
    size = math.floor(math.log10(abs(like))) if like and math.isfinite(like) else 0
    decimals = max(0, 3 - size if size >= 0 else 2 - size)
    if ROUNDING * abs(like) < width < math.inf:
        decimals = max(decimals, math.ceil(math.log10(3 / width)))
    if abs(figure) >= 1e9 or size < -4:
        digits = decimals + size + 1 if size < 0 else 3
        if size >= 0 and ROUNDING * abs(figure) < width < math.inf:
            digits = math.ceil(math.log10(30 * abs(figure) / width))
        return f"{figure:z.{max(3, digits)}g}"
    return f"{figure:z.{decimals}f}"


def spelled(estimate: Estimate, like: float = 1) -> list[str]:
    """Format the value and its interval's ends. An end that is not zero never reads as zero."""
    texts = [number(figure, like, estimate.high - estimate.low) for figure in estimate]
    for index in (1, 2):
        if float(texts[index]) == 0 and abs(estimate[index]) > ROUNDING * abs(like):
            texts[index] = f"{estimate[index]:.1g}"
    return texts


def value(estimate: Estimate, like: float = 1) -> str:
    return spelled(estimate, like)[0]


def interval(estimate: Estimate, like: float = 1) -> str:
    _, low, high = spelled(estimate, like)
    return f"[{low}, {high}]" if estimate.has_interval else ""


def with_interval(estimate: Estimate) -> str:
    return f"{value(estimate)} {interval(estimate)}".strip()


def compact(value: float) -> str:
    """Format 50000 as 50k."""
    for unit, size in [("B", 1e9), ("M", 1e6), ("k", 1e3)]:
        if abs(value) >= size:
            return f"{value / size:.4g}{unit}"
    return f"{value:z.4g}"


def time_unit(seconds: float) -> tuple[str, int]:
    """Return the unit that suits a duration, and its length in seconds."""
    if seconds >= 7200:
        return "h", 3600
    return ("min", 60) if seconds >= 180 else ("s", 1)


def duration(seconds: float) -> str:
    unit, size = time_unit(seconds)
    return f"{seconds / size:,.1f} {unit}"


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
    """Shorten `MiniGrid-Empty-v0` to `Empty`, and so for dm_control, unless two then coincide."""
    labels = list(labels)
    short = [re.sub(r"^(?:dm_control/|MiniGrid-)(.+)-v0$", r"\1", label) for label in labels]
    return labels if _duplicates(short) else short


def _shared_places(words: list[list[str]]) -> list[int]:
    return [place for place, same in enumerate(zip(*words, strict=False)) if len({*same}) == 1]


def _duplicates(names: list[str]) -> list[list[int]]:
    """Return the indices of each name that occurs more than once."""
    places = defaultdict(list)
    for index, name in enumerate(names):
        places[name].append(index)
    return [group for group in places.values() if len(group) > 1]
