"""The files that the trainer writes in work/."""

import json
import time
from pathlib import Path
from typing import Any

from rlgrid.files import write_text

MODEL = "model.zip"  # Written last, so it marks a finished run.
NORMALIZER = "vecnormalize.pkl"
METRICS = "metrics.jsonl"
PROGRESS = "rlgrid.json"

PROGRESS_INTERVAL = 2.0  # seconds

MetricsRow = dict[str, float]


def write_metrics(work: Path, rows: list[MetricsRow]) -> None:
    write_text(work / METRICS, "".join(json.dumps(row) + "\n" for row in rows))


class ProgressFile:
    """rlgrid.json, which the runner watches for progress and for signs of life."""

    def __init__(self, work: Path, extra_fields: dict[str, Any]) -> None:
        self._path = work / PROGRESS
        self._extra_fields = extra_fields
        self._due = 0.0
        try:  # An earlier attempt's inexact resume counts, even if no checkpoint has stored it.
            self.resumed_exactly = bool(json.loads(self._path.read_bytes())["resumed_exactly"])
        except (FileNotFoundError, ValueError, KeyError):
            self.resumed_exactly = True

    def write(self, step: int) -> None:
        fields = {"step": step, "resumed_exactly": self.resumed_exactly, **self._extra_fields}
        write_text(self._path, json.dumps(fields))
        self._due = time.monotonic() + PROGRESS_INTERVAL

    def refresh(self, step: int) -> None:
        if time.monotonic() >= self._due:
            self.write(step)
