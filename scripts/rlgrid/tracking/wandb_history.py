"""Fetching the history of a run of W&B's API."""

import json
from pathlib import Path
from typing import Any

from rlgrid.files import writing
from rlgrid.nested import flatten

PAGE_ROWS = 5000
LARGEST_INT = 2**31 - 1  # GraphQL's


class _Incomplete(Exception):
    pass


class _Thinned(Exception):
    pass


def store_history(run: Any, path: Path) -> bool:
    """Write every number that the run logged, or nothing if more is still to come."""
    if run.state == "running":
        return False
    # The client pages by ranges of `_step`, which many trainers set to the env step.
    steps_per_row = max((run.lastHistoryStep + 1) // max(row_count(run), 1), 1)
    try:
        try:
            _store_pages(run, path, min(PAGE_ROWS * steps_per_row, LARGEST_INT))
        except _Thinned:  # the server samples a page that holds too many rows
            _store_pages(run, path, PAGE_ROWS)
    except _Incomplete:
        return False
    return True


def _store_pages(run: Any, path: Path, steps_per_page: int) -> None:
    last, count = -1, 0
    with writing(path) as file:
        for row in run.scan_history(page_size=steps_per_page, use_cache=False):
            numbers = {k: v for k, v in flatten(row).items() if _is_number(v)}
            file.write(json.dumps(numbers).encode() + b"\n")
            last, count = row["_step"], count + 1
        if run.state == "finished" and last < run.summary_metrics.get("_step", -1):
            raise _Incomplete
        if count < row_count(run) and steps_per_page > PAGE_ROWS:
            raise _Thinned


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or value in ("NaN", "Infinity", "-Infinity")


def row_count(stored: Any) -> int:
    return int(stored.historyLineCount or 0) if stored else 0
