"""Fetching the history of a W&B run, for what the client's own files do not hold."""

import json
from pathlib import Path
from typing import Any

from rlgrid.files import writing
from rlgrid.nested import flatten


class _Incomplete(Exception):
    pass


def store_history(run: Any, path: Path) -> bool:
    """Write every number that a run of W&B's API logged, or nothing if more is still to come."""
    if run.state == "running":
        return False
    last = -1
    try:
        with writing(path) as file:
            for row in run.scan_history(page_size=5000, use_cache=False):
                numbers = {k: v for k, v in flatten(row).items() if _is_number(v)}
                file.write(json.dumps(numbers).encode() + b"\n")
                last = row["_step"]
            if run.state == "finished" and last < run.summary_metrics.get("_step", -1):
                raise _Incomplete
    except _Incomplete:
        return False
    return True


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or value in ("NaN", "Infinity", "-Infinity")
