"""Endings that no retry would cure: mistakes in the settings, and divergence."""

import difflib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# What libraries raise for a bad argument.
ARGUMENT_ERRORS = (AssertionError, LookupError, NotImplementedError, TypeError, ValueError)


class SettingsError(Exception):
    """A mistake in the settings. It is shown as one line, without a traceback."""


class Diverged(Exception):
    """The part of the policy that the message names, its weights or outputs, is NaN or infinite."""


def report(error: SettingsError) -> int:
    """Print the error on one line, and return the exit code that the runner does not retry."""
    print("sb3:", *str(error).split(), file=sys.stderr)
    return os.EX_CONFIG


def unknown_name(kind: str, name: str, known: Iterable[str]) -> SettingsError:
    spellings = {option.lower(): option for option in known}
    hint = ""
    if nearest := difflib.get_close_matches(name.lower(), spellings, n=1):
        hint = f"; did you mean {spellings[nearest[0]]!r}?"
    elif len(spellings) <= 40:
        hint = f"; choose from {', '.join(sorted(spellings.values()))}"
    return SettingsError(f"unknown {kind} {name!r}{hint}")


@contextmanager
def as_settings_error(
    setting: str, errors: tuple[type[Exception], ...] = ARGUMENT_ERRORS
) -> Iterator[None]:
    """Turn these errors into a SettingsError whose message begins with `setting`."""
    try:
        yield
    except errors as error:
        raise SettingsError(f"{setting}: {str(error) or repr(error)}") from error


@contextmanager
def warnings_on_success() -> Iterator[None]:
    """Hold warnings back until the block has succeeded, so that a mistake stays one line."""
    with warnings.catch_warnings(record=True) as held:
        yield
    for warning in held:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
