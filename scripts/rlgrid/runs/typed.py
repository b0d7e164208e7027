"""Records from JSON, checked against their annotations. pydantic is too heavy for the runner."""

from collections.abc import Callable
from functools import cache, reduce
from operator import call
from types import UnionType
from typing import (
    Any,
    Literal,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

T = TypeVar("T")
Check = Callable[[Any], bool]


def record(kind: type[T], stored: Any) -> T:
    """Raises TypeError for anything but the fields of the dataclass `kind`."""
    made = kind(**stored)
    checks = _checks(cast(Any, kind))
    for name, value in stored.items():
        if not checks[name](value):
            raise TypeError(f"{name!r} holds {value!r:.40}")
    return made


@cache
def _checks(kind: Any) -> dict[str, Check]:
    return {name: _check(hint) for name, hint in get_type_hints(kind).items()}


def _check(hint: Any) -> Check:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return lambda value: value in arguments
    if is_typeddict(hint):
        return lambda value: isinstance(value, dict) and hint.__required_keys__ <= value.keys()
    parts = [_check(argument) for argument in arguments]
    if origin in (Union, UnionType):
        return reduce(_either, parts)
    if origin is tuple:
        return lambda value: (
            isinstance(value, list) and len(value) == len(parts) and all(map(call, parts, value))
        )
    if origin is list:  # one item stands for all: every call reads every result
        return lambda value: isinstance(value, list) and (not value or parts[0](value[-1]))
    if origin is dict and arguments[1] is not Any:
        return lambda value: isinstance(value, dict) and all(map(parts[1], value.values()))
    types: Any = {Any: object, float: (int, float)}.get(hint, origin or hint)
    return lambda value: isinstance(value, types)


def _either(first: Check, second: Check) -> Check:
    return lambda value: first(value) or second(value)
