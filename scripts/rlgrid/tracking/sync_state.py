"""The record of how much of a run a tracker has, kept in the run's `tracking/` folder."""

import hashlib
import json
import os
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlgrid.files import read_json, write_json
from rlgrid.runs.folder import RunFolder


def tracking_folder(folder: RunFolder) -> Path:
    return folder.path / "tracking"


def short_hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def page_urls(folder: RunFolder) -> dict[str, str]:
    """Return the run's web page by tracker. If it went to several projects, the latest counts."""
    paths = sorted(tracking_folder(folder).glob("*-*.json"), key=lambda path: path.stat().st_mtime)
    return {path.name.split("-")[0]: url for path in paths if (url := SyncState.read(path).url)}


@dataclass
class SyncState:
    """What one project has of one run or report. All fields but `path` are stored by name."""

    path: Path
    id: str  # random, since W&B never takes the id of a deleted run again
    seen: str | None = None  # the tracker's own id for the run, once it is known to be there
    url: str | None = None
    done: str | None = None  # the fingerprint of what the tracker has in full
    mirrored: bool = False  # whether a trainer that logs by itself was sent to a local store

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file, or return a state with a new id if there is none."""
        return cls(path, **read_json(path) or {"id": os.urandom(8).hex()})

    def save(self, **changes: Any) -> None:
        vars(self).update(changes)
        write_json(self.path, {key: value for key, value in vars(self).items() if key != "path"})

    def start_new_run(self) -> None:
        """Take a new id and forget what was sent, so that the tracker gets a new run."""
        self.sent_rows.truncate(0)
        self.save(id=os.urandom(8).hex(), seen=None, url=None, done=None)

    @property
    def sent_rows(self) -> "SentRows":
        return SentRows(self.path.with_suffix(".sent"))


@dataclass(frozen=True)
class SentRows:
    """A file with an eight-byte fingerprint of each row that the tracker was sent, in order."""

    path: Path

    def read(self) -> set[int]:
        self.truncate(len(self))  # a kill may have left half a fingerprint
        return set(array("Q", self.path.read_bytes()))

    def add(self, fingerprints: Iterable[int]) -> None:
        with self.path.open("ab") as file:
            file.write(array("Q", fingerprints))

    def truncate(self, rows: int) -> None:
        """Set the number of rows to the tracker's, by forgetting the last or adding zeros."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(8 * rows)

    def __len__(self) -> int:
        return self.path.stat().st_size // 8 if self.path.exists() else 0
