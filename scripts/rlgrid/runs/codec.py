"""Turning stored JSON into records, which are checked against their annotations."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rlgrid.files import Damaged, read_json

T = TypeVar("T")


def read_record(kind: type[T], stored: Any, path: Path) -> T:
    """Build a record of that kind from the JSON value of `path`, or raise Damaged."""
    try:
        return msgspec.convert(stored, kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise Damaged(path, error) from None


def read_if_whole(kind: type[T], path: Path) -> T | None:
    """Return the record in a JSON file, or None if the file is missing or damaged."""
    with suppress(Damaged):
        return read_record(kind, read_json(path), path)
    return None


def read_start(path: str, size: int = 2**16) -> bytes:
    """Return a file's first bytes. This avoids `Path` and `open`, too slow for every run."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def read_json_quickly(path: str) -> Any:
    """Return a file's JSON value. Raises OSError or ValueError."""
    try:
        return msgspec.json.decode(read_start(path))
    except (ValueError, msgspec.DecodeError):  # it is long, or holds a NaN
        return json.loads(Path(path).read_bytes())
