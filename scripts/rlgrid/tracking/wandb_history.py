"""Fetching a run's history from W&B's server."""

import json
from pathlib import Path
from typing import Any

from rlgrid.files import writing
from rlgrid.nested import flatten

PAGE_ROWS = 5000
LARGEST_INT = 2**31 - 1  # GraphQL's
NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class _HistoryIncomplete(Exception):
    """The server has not yet got the last rows of a finished run."""


class _PageSampled(Exception):
    """A page held too many rows, so the server returned only a sample of them."""


def store_history(run: Any, path: Path) -> bool:
    """Write a W&B run's numbers as JSON lines. If more are to come, only return False."""
    if run.state == "running":
        return False
    # A page is a range of `_step`, which many trainers set to the env step. So pages are widened
    # to hold about PAGE_ROWS rows. If one then holds too many, all are fetched again, narrow.
    steps_per_row = max((run.lastHistoryStep + 1) // max(row_count(run), 1), 1)
    try:
        try:
            _store_pages(run, path, min(PAGE_ROWS * steps_per_row, LARGEST_INT))
        except _PageSampled:
            _store_pages(run, path, PAGE_ROWS)
    except _HistoryIncomplete:
        return False
    return True


def _store_pages(run: Any, path: Path, steps_per_page: int) -> None:
    last_step = -1
    count = 0
    with writing(path) as file:
        for row in run.scan_history(page_size=steps_per_page, use_cache=False):
            values = flatten(row).items()
            numbers = {k: v for k, v in values if isinstance(v, int | float) or v in NOT_FINITE}
            file.write(json.dumps(numbers).encode() + b"\n")
            last_step = row["_step"]
            count += 1
        if run.state == "finished" and last_step < run.summary_metrics.get("_step", -1):
            raise _HistoryIncomplete
        if count < row_count(run) and steps_per_page > PAGE_ROWS:
            raise _PageSampled


def row_count(wandb_run: Any) -> int:
    return int(wandb_run.historyLineCount or 0) if wandb_run else 0
