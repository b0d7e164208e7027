"""Finding the classes that the settings name. Nothing in the settings is evaluated as code."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

from .errors import as_settings_error, unknown_name


def make_study_importable() -> None:
    """Append the study folder to the import path, where its modules can hide no package."""
    if root := os.environ.get("RLGRID_CODE"):
        sys.path.append(root)


def classes_in(module: ModuleType, base: type) -> dict[str, type]:
    return {
        name: member
        for name, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, base) and member is not base
    }


def resolve(kind: str, name: object, known: Mapping[str, Any]) -> Any:
    """Look a name up in `known`, ignoring case, or else import it as `package.module.Class`."""
    name = str(name)
    for option, value in known.items():
        if option.lower() == name.lower():
            return value
    if "." not in name and ":" not in name:
        raise unknown_name(kind, name, known)
    short = name.rpartition(".")[2]  # RL Zoo writes `nn.ReLU`, which no import finds.
    hint = f" (did you mean {short!r}?)" if short in known else ""
    with as_settings_error(f"{kind} {name!r}{hint}", (ImportError, AttributeError, ValueError)):
        return pkgutil.resolve_name(name)


def check_keywords(kind: str, function: Callable[..., Any], keywords: Iterable[str]) -> None:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for keyword in keywords:
        if keyword not in parameters:
            raise unknown_name(kind, keyword, parameters)
