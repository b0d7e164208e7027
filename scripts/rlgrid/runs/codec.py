"""Turning stored JSON into records, which are checked against their annotations."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rlgrid.files import Damaged

T = TypeVar("T")


def read_record(kind: type[T], stored: Any, path: Path) -> T:
    """Build a record of that kind from the JSON value of `path`, or raise Damaged."""
    try:
        return msgspec.convert(stored, kind)
    except msgspec.ValidationError as error:
        raise Damaged(path, error) from None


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
