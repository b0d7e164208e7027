"""Users' names as plain text in each format, and numbers as people read them."""

import math
import re
import unicodedata
from collections.abc import Iterable

from rlgrid.analysis.estimates import Estimate

SYMBOLS = "leq geq approx infty mathord- to"


def _greek(letter: str) -> str:
    """Its name, as LaTeX spells it."""
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.lower() if letter.islower() else name.capitalize()


_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-"},  # else options of `\\`, or ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    **{sign: f"$\\{name}$" for sign, name in zip("≤≥≈∞−→", SYMBOLS.split(), strict=True)},
    **{letter: f"$\\{_greek(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
}


def one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text)


def for_latex(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in one_line(text))


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text))


def for_spreadsheet(value: object) -> object:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def shorten(text: str, width: int) -> str:
    """Cut in the middle, since sweep variants differ at the end."""
    text = one_line(text)
    return text if len(text) <= width else f"{text[: width // 3]}…{text[-(2 * width // 3) :]}"


def short_label(model: str, width: int = 32) -> str:
    """A long sweep variant gives up its params' names, but not their values: `ppo[lr=0.001]`."""

    def initials(key: re.Match[str]) -> str:
        return "".join(word[:1] for word in re.split("[_.]", key[1])) + "="

    keys = r"(?<=[\[,])([\w.]+)="
    forms = model, re.sub(keys, initials, model), re.sub(keys, "", model)
    return shorten(next((form for form in forms if len(form) <= width), forms[-1]), width + 2)


def listing(names: Iterable[str], limit: int = 8) -> str:
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float, like: float = 1) -> str:
    """With the decimals that give `like` four digits, and three at most unless it is tiny."""
    if abs(value) >= 1e9 or 0 < abs(like) < 0.01:
        return f"{value:.3g}"
    decimals = max(0, 3 - int(math.log10(max(abs(like), 1))))
    return f"{value:z.{decimals}f}"


def interval(estimate: Estimate, like: float = 1) -> str:
    low, high = number(estimate.low, like), number(estimate.high, like)
    return f"[{low}, {high}]" if estimate.has_interval else ""


def with_interval(estimate: Estimate) -> str:
    return f"{number(estimate.value)} {interval(estimate)}".strip()


def compact(value: float) -> str:
    """50000 as 50k."""
    for unit, size in [("B", 1e9), ("M", 1e6), ("k", 1e3)]:
        if abs(value) >= size:
            return f"{value / size:.4g}{unit}"
    return f"{value:z.4g}"


def time_unit(seconds: float) -> tuple[str, int]:
    """The unit that suits a duration, and its length in seconds."""
    return ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 180 else ("s", 1)


def duration(seconds: float) -> str:
    unit, size = time_unit(seconds)
    return f"{seconds / size:,.1f} {unit}"
