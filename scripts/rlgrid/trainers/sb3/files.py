"""What the trainer leaves in its folder."""

import json
import time
from pathlib import Path
from typing import Any

from rlgrid.files import write_text

MODEL = "model.zip"  # Written last: that it exists means that the run has finished.
NORMALIZER = "vecnormalize.pkl"
METRICS = "metrics.jsonl"
PROGRESS = "rlgrid.json"

PROGRESS_EVERY = 2.0  # seconds

Row = dict[str, float]


def write_metrics(work: Path, rows: list[Row]) -> None:
    write_text(work / METRICS, "".join(json.dumps(row) + "\n" for row in rows))


def last_row(work: Path) -> Row:
    row: Row = json.loads((work / METRICS).read_text().splitlines()[-1])
    return row


class Progress:
    """The file that the runner watches for progress and for signs of life."""

    def __init__(self, work: Path, facts: dict[str, Any]) -> None:
        self._path, self._facts = work / PROGRESS, facts
        self._due = 0.0
        try:
            self.resumed_exactly = bool(json.loads(self._path.read_bytes())["resumed_exactly"])
        except (FileNotFoundError, ValueError, KeyError):
            self.resumed_exactly = True

    def write(self, step: int) -> None:
        note = {"step": step, "resumed_exactly": self.resumed_exactly, **self._facts}
        write_text(self._path, json.dumps(note))
        self._due = time.monotonic() + PROGRESS_EVERY

    def refresh(self, step: int) -> None:
        if time.monotonic() >= self._due:
            self.write(step)
