"""reads.json: the files and packages that a job has read, in the versions that it saw."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rlgrid.files import fingerprint, write_text
from rlgrid.runs.codec import read_if_whole, read_start
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.snapshot import Snapshot

NAME = "reads.json"
ID_BYTES = slice(8, 24)  # where the file has its id


@dataclass(frozen=True)
class Reads:
    """The content of a reads.json. `versions.py` explains the versions."""

    root: str  # the study folder, to which names are relative
    snapshots: list[str] = field(default_factory=list)  # they hold copies of some of the files
    # By name. There are several versions if the file changed while the work went on.
    files: dict[str, list[str]] = field(default_factory=dict)
    packages: dict[str, list[str]] = field(default_factory=dict)
    sites: list[str] = field(default_factory=list)  # the folders in which those were installed

    @cached_property
    def id(self) -> str:
        """A digest that all jobs with equal reads share, so that thousands are judged as one."""
        return fingerprint(self.stored())[: ID_BYTES.stop - ID_BYTES.start]

    def stored(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @staticmethod
    def of_snapshot(snapshot: Snapshot) -> "Reads":
        """Return all copied files of a snapshot as reads, for work that was not observed."""
        files = {name: [version] for name, version in snapshot.files.items()}
        return Reads(snapshot.root, [snapshot.id], files)

    @staticmethod
    def of_attempts(attempts: list[Attempt], root: Path) -> "Reads | None":
        """Count every file of the last attempt's snapshot as read. None if that is unknown."""
        id = attempts[-1].provenance.get("code") if attempts else None
        snapshot = Snapshot.read(root, id) if id else None
        return Reads.of_snapshot(snapshot) if snapshot else None

    @staticmethod
    def read(folder: JobFolder) -> "Reads | None":
        return read_if_whole(Reads, folder.path / NAME)

    def write(self, folder: JobFolder) -> None:
        text = json.dumps({"id": self.id, **self.stored()})
        write_text(folder.path / NAME, f"{text}\n", durable=False)

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(
            other.root,
            list(dict.fromkeys([*self.snapshots, *other.snapshots])),
            _merged(self.files, other.files),
            _merged(self.packages, other.packages),
            sorted({*self.sites, *other.sites}),
        )


NO_READS = Reads("")


class ReadsCache:
    """The reads.json of many folders. Files that begin with the same id are parsed only once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_id: dict[bytes, Reads | None] = {}

    def of(self, kind: type[JobFolder], id: str) -> Reads | None:
        try:
            key = read_start(f"{self._root}/{kind.tree}/{id}/{NAME}", ID_BYTES.stop)
        except OSError:
            return None
        if not self._by_id.get(key):
            self._by_id[key] = Reads.read(kind(self._root, id))
        return self._by_id[key]


def _merged(first: dict[str, list[str]], second: dict[str, list[str]]) -> dict[str, list[str]]:
    names = sorted(first.keys() | second.keys())
    return {name: sorted({*first.get(name, []), *second.get(name, [])}) for name in names}
