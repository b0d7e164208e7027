"""The file that stores a run's extra metrics: a zip for each way of reading its logs.

It holds `index.json`, and each curve's steps and values as little-endian 64-bit numbers. Notes lie
in a file beside it, since `rlgrid status` reads those of every run.
"""

import hashlib
import json
import os
import struct
import zipfile
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from rlgrid.files import write_text, writing
from rlgrid.metrics import LATER_KEYS, ExtraCurve, ExtraMetrics
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import FORMAT
from rlgrid.runs.run import Run, canonical

INDEX = "index.json"
# The version of the rules that score metrics. An earlier one's file is used if the logs are gone.
RULES, EARLIER_RULES = 2, 1
_names: dict[str, str] = {}


def read(
    run: Run, folder: RunFolder, wanted: Container[str] | None = None, rules: int = RULES
) -> ExtraMetrics | None:
    """Return the stored metrics, or those `wanted`. None if the file is missing or damaged."""
    with suppress(Exception), zipfile.ZipFile(_path(run, folder, rules)) as archive:
        index = json.loads(archive.read(INDEX))
        found: dict[str, ExtraCurve | str] = {}
        for number, (name, entry) in enumerate(index["metrics"].items()):
            if wanted is None or name in wanted:
                is_text = isinstance(entry, str)
                found[name] = entry if is_text else _unpacked(entry, archive.read(str(number)))
        return ExtraMetrics(index["names"], found, _read_notes(run, folder))
    return None


def add(run: Run, folder: RunFolder, new: ExtraMetrics) -> None:
    """Add metrics to the file. A failure is ignored, since the logs can give them again."""
    with suppress(OSError), folder.storing_scores():
        metrics = (known.metrics if (known := read(run, folder)) else {}) | new.metrics
        notes = _read_notes(run, folder) | {name: own for name, own in new.notes.items() if own}
        write(run, folder, ExtraMetrics(new.names, metrics, notes))


def write(run: Run, folder: RunFolder, extra: ExtraMetrics, durable: bool = True) -> None:
    if any(extra.notes.values()):
        write_text(Path(_notes_path(run, folder)), json.dumps(extra.notes), durable)
    with writing(_path(run, folder), durable) as file, zipfile.ZipFile(file, "w") as archive:
        entries: dict[str, object] = {}
        for number, (name, reading) in enumerate(extra.metrics.items()):
            entries[name] = reading
            if isinstance(reading, ExtraCurve):
                entries[name] = {"score": reading.score, "ceased": reading.ceased}
                size = len(reading.steps)
                data = struct.pack(f"<{size}q{size}d", *reading.steps, *reading.values)
                archive.writestr(zipfile.ZipInfo(str(number)), data)  # which has no date
        index = json.dumps({"names": extra.names, "metrics": entries})
        archive.writestr(zipfile.ZipInfo(INDEX), index)


def notes(run: Run, folder: RunFolder) -> list[str]:
    """Return the stored notes on the metrics that the study declares."""
    also = run.trainer["metrics"].get("also", {})
    stored = _read_notes(run, folder) if also else {}
    return [note for name, texts in stored.items() if name in also.values() for note in texts]


def _read_notes(run: Run, folder: RunFolder) -> dict[str, list[str]]:
    # Nearly no run has the file, and `Path` or an exception would take most of the time.
    if os.access(path := _notes_path(run, folder), os.R_OK):
        with suppress(OSError, ValueError, AttributeError, TypeError):
            stored = json.loads(Path(path).read_bytes())
            return {name: list(map(str, texts)) for name, texts in stored.items()}
    return {}


def _unpacked(entry: dict[str, float | None], data: bytes) -> ExtraCurve:
    size = len(data) // 16
    numbers = struct.unpack(f"<{size}q{size}d", data)
    return ExtraCurve(entry["score"], bool(entry["ceased"]), numbers[:size], numbers[size:])


def _path(run: Run, folder: RunFolder, rules: int = RULES) -> Path:
    return folder.extra / f"{_name(run, rules)}.zip"


def _notes_path(run: Run, folder: RunFolder) -> str:
    return f"{folder.path_text}/further/{_name(run, RULES)}.notes.json"


def _name(run: Run, rules: int) -> str:
    """Return the file's name, which is a digest of the settings that the logs are read with."""
    if (key := f"{rules} {run.trainer['metrics']}") not in _names:
        settings = {**LATER_KEYS, **run.trainer["metrics"], "also": None}
        text = json.dumps([FORMAT, canonical(settings)], sort_keys=True)
        _names[key] = hashlib.sha256(text.encode()).hexdigest()[:12] + f"-{rules}" * (rules > 1)
    return _names[key]
