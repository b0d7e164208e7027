"""Reinforcement-learning studies as one Snakemake pipeline."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlgrid.frames import LoadedStudy

_PACKAGE = Path(__file__).parent

# The folder with the Snakefile: inside the package in a wheel, the repository in a checkout.
WORKFLOW = _PACKAGE / "workflow" if (_PACKAGE / "workflow").is_dir() else _PACKAGE.parents[1]


class UserError(Exception):
    """A problem that the user can fix. It is shown as its message alone, without a traceback."""


def load(path: str | Path = ".", name: str | None = None) -> "LoadedStudy":
    """The results of a study folder, a study file or a copy of results/, as pandas frames.

    `name` chooses a study by its report, such as "demo-scratch". See docs/python.md.
    """
    from rlgrid.frames import LoadedStudy

    return LoadedStudy(path, name)


def suggest(typed: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown": the nearest spelling, or else the choices."""
    from difflib import get_close_matches

    by_lowercase = {name.lower(): name for name in known}
    if nearest := get_close_matches(typed.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[nearest[0]]!r}?"
    choices = list(by_lowercase.values())
    if not choices:
        return "None is defined."
    return f"Choose from: {', '.join(choices[:30])}{', ...' if len(choices) > 30 else '.'}"
