"""A run's further metrics as its folder keeps them: a zip file for each way of reading its logs.

It holds `index.json`, and for each curve its steps and values as little-endian 64-bit numbers.
"""

import hashlib
import json
import struct
import zipfile
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from rlgrid.files import writing
from rlgrid.metrics import LATER_KEYS, Further, Reading
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import FORMAT
from rlgrid.runs.run import Run, canonical

INDEX = "index.json"


def read(run: Run, folder: RunFolder, wanted: Container[str] | None = None) -> Further | None:
    """None also for a damaged file, which its checksums show."""
    with suppress(Exception), zipfile.ZipFile(_path(run, folder)) as archive:
        index = json.loads(archive.read(INDEX))
        found: dict[str, Reading | str] = {}
        for number, (name, entry) in enumerate(index["metrics"].items()):
            if wanted is None or name in wanted:
                is_text = isinstance(entry, str)
                found[name] = entry if is_text else _unpacked(entry, archive.read(str(number)))
        return Further(index["names"], found)
    return None


def add(run: Run, folder: RunFolder, new: Further) -> None:
    """To what any study has stored. The logs can give it again, so it may fail."""
    with suppress(OSError), folder.storing_scores():
        metrics = (known.metrics if (known := read(run, folder)) else {}) | new.metrics
        with writing(_path(run, folder)) as file, zipfile.ZipFile(file, "w") as archive:
            entries: dict[str, object] = {}
            for number, (name, reading) in enumerate(metrics.items()):
                entries[name] = reading
                if isinstance(reading, Reading):
                    entries[name] = {"score": reading.score, "ceased": reading.ceased}
                    size = len(reading.steps)
                    data = struct.pack(f"<{size}q{size}d", *reading.steps, *reading.values)
                    archive.writestr(str(number), data)
            archive.writestr(INDEX, json.dumps({"names": new.names, "metrics": entries}))


def _unpacked(entry: dict[str, float | None], data: bytes) -> Reading:
    size = len(data) // 16
    numbers = struct.unpack(f"<{size}q{size}d", data)
    return Reading(entry["score"], bool(entry["ceased"]), numbers[:size], numbers[size:])


def _path(run: Run, folder: RunFolder) -> Path:
    settings = {**LATER_KEYS, **run.trainer["metrics"], "also": None}
    text = json.dumps([FORMAT, canonical(settings)], sort_keys=True)
    return folder.further / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.zip"
