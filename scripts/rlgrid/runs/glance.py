"""Reading what nearly all folders of a large study hold, in a fraction of the usual time.

Every call reads every run, and `Path` and `json` would take most of that time. Nothing here judges
an unusual folder: that is left to the careful readers.
"""

# ruff: noqa: PTH116

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid.runs.folder import CURVE, RunFolder
from rlgrid.runs.records import Result
from rlgrid.runs.run import Run
from rlgrid.runs.scoring import is_up_to_date, scoring_settings
from rlgrid.runs.typed import record

MOST_BYTES = 2**16  # a longer file is cut, and so is no JSON
_latest: dict[str, Any] = {}


class Finished(NamedTuple):
    result: Result
    version: str  # changes with result.json and curve.csv


def finished(run: Run, folder: RunFolder) -> Finished | None:
    """If result.json is scored as the study asks, and the files beside it are as it notes them."""
    path = _path(folder)
    try:
        content = _read(f"{path}/result.json")
        stored = _parse(content)
        _share(stored, "scoring")
        _share(stored["provenance"], "packages")
        result = record(Result, stored)
        curve = os.stat(f"{path}/{CURVE}")
        sizes = {CURVE: curve.st_size, "run.json": os.stat(f"{path}/run.json").st_size}
        is_usual = "format" in stored and is_up_to_date(result) and result.sizes == sizes
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if is_usual and result.scoring == scoring_settings(run):
        return Finished(result, f"{hashlib.sha256(content).hexdigest()} {curve.st_mtime_ns}")
    return None


def is_absent(folder: RunFolder) -> bool:
    try:
        os.stat(_path(folder))
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def json_in(path: str) -> Any:
    """Raises OSError or ValueError."""
    try:
        return _parse(_read(path))
    except ValueError:  # it may be long, or hold a NaN
        return json.loads(Path(path).read_bytes())


def _share(values: dict[str, Any], key: str) -> None:
    """Run after run has the same, and copies would take half of a result's memory."""
    if key in values:
        if values[key] != _latest.get(key):
            _latest[key] = values[key]
        values[key] = _latest.get(key)


def _path(folder: RunFolder) -> str:
    return f"{folder.root}/{folder.tree}/{folder.id}"


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, MOST_BYTES)
    finally:
        os.close(descriptor)


def _parse(content: bytes) -> Any:
    import orjson  # which a runner is spared

    return orjson.loads(content)
