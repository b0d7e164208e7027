"""How much of a run one project of one tracker has. It is kept in the run's `tracking/`."""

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


def pages(folder: RunFolder) -> dict[str, str]:
    """Of a run that several studies sent to several projects, the latest copy counts."""
    paths = sorted(tracking_folder(folder).glob("*-*.json"), key=lambda path: path.stat().st_mtime)
    return {path.name.split("-")[0]: url for path in paths if (url := SyncState.read(path).url)}


@dataclass
class SyncState:
    path: Path
    id: str  # random, since W&B never takes the id of a deleted run again
    seen: str | None = None  # the tracker's own id for it, once it is known to be there
    url: str | None = None
    done: str | None = None  # a digest of the state that the tracker has in full
    mirrored: bool = False  # whether a trainer that logs by itself was kept from doing so

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path, **read_json(path) or {"id": os.urandom(8).hex()})

    def save(self, **changes: Any) -> None:
        vars(self).update(changes)
        write_json(self.path, {key: value for key, value in vars(self).items() if key != "path"})

    def start_anew(self) -> None:
        self.ledger.cut(0)
        self.save(id=os.urandom(8).hex(), seen=None, url=None, done=None)

    @property
    def ledger(self) -> "Ledger":
        return Ledger(self.path.with_suffix(".sent"))


@dataclass(frozen=True)
class Ledger:
    """Eight bytes of fingerprint for each row that the tracker was sent, in order."""

    path: Path

    def read(self) -> set[int]:
        self.cut(len(self))  # a kill may have torn the last
        return set(array("Q", self.path.read_bytes()))

    def add(self, fingerprints: Iterable[int]) -> None:
        with self.path.open("ab") as file:
            file.write(array("Q", fingerprints))

    def cut(self, rows: int) -> None:
        """Agree with a tracker that has this many: forget the rest, or pad with zeros."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.truncate(8 * rows)

    def __len__(self) -> int:
        return self.path.stat().st_size // 8 if self.path.exists() else 0
