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


def short_hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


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
        return cls(path, **read_json(path) or {"id": os.urandom(8).hex()})

    def save(self, **changes: Any) -> None:
        vars(self).update(changes)
        write_json(self.path, {key: value for key, value in vars(self).items() if key != "path"})

    def start_new_run(self) -> None:
        """Take a new id and forget what was sent, so that the tracker gets a new run."""
        self.set_sent_count(0)
        self.save(id=os.urandom(8).hex(), seen=None, url=None, done=None)

    @property
    def _sent_file(self) -> Path:
        """An eight-byte fingerprint of each row that the tracker was sent, in order."""
        return self.path.with_suffix(".sent")

    def read_sent(self) -> set[int]:
        self.set_sent_count(self.sent_count())  # a kill may have left half a fingerprint
        return set(array("Q", self._sent_file.read_bytes()))

    def add_sent(self, fingerprints: Iterable[int]) -> None:
        with self._sent_file.open("ab") as file:
            file.write(array("Q", fingerprints))

    def sent_count(self) -> int:
        return self._sent_file.stat().st_size // 8 if self._sent_file.exists() else 0

    def set_sent_count(self, rows: int) -> None:
        """Cut the file of fingerprints to this many rows, or pad it with zeros."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._sent_file.open("ab") as file:
            file.truncate(8 * rows)
