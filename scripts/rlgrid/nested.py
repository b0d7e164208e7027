"""Nested mappings, as settings and params are."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge mappings at every depth. Of any other values, the last one wins."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            both_mappings = isinstance(below, dict) and isinstance(value, dict)
            merged[key] = merge(merged[key], value) if both_mappings else value
    return merged


def flatten(mapping: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn `{"a": {"b": 1}}` into `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def overlap(first: str, second: str) -> bool:
    """Whether two dotted keys are the same, or one lies in the other."""
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")


def assign_all(mapping: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    assigned = dict(mapping)
    for dotted_key, value in values.items():
        assigned = assign(assigned, dotted_key, value)
    return assigned


def assign(mapping: Mapping[str, Any], dotted_key: str, value: Any) -> dict[str, Any]:
    """Return a copy with `a.b` set: as that very key where it exists, or else as `b` in `a`."""
    head, dot, rest = dotted_key.partition(".")
    if dotted_key in mapping or not dot:
        return merge(mapping, {dotted_key: value})
    inner = mapping.get(head)
    return {**mapping, head: assign(inner if isinstance(inner, dict) else {}, rest, value)}


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy in which each text has been changed, be it a key or a value."""
    if isinstance(value, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
