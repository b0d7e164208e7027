"""reads.json: the files and packages that a job's work rests on, in the versions that it saw."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from rlgrid.files import Damaged, fingerprint, read_json, write_text
from rlgrid.runs.job_folder import JobFolder, read_record
from rlgrid.runs.records import Attempt
from rlgrid.runs.snapshot import Snapshot

NAME = "reads.json"
ID = slice(8, 24)  # where the file has it


@dataclass(frozen=True)
class Reads:
    root: str  # the study folder, to which names are relative
    snapshots: list[str] = field(default_factory=list)  # they hold copies of some of the files
    # By name. There are several versions if the file changed while the work went on.
    files: dict[str, list[str]] = field(default_factory=dict)
    packages: dict[str, list[str]] = field(default_factory=dict)
    sites: list[str] = field(default_factory=list)  # the folders in which those were installed

    @cached_property
    def id(self) -> str:
        """Runs that read the same have the same, so thousands are judged as one."""
        return fingerprint(self.stored())[: ID.stop - ID.start]

    def stored(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @staticmethod
    def of_snapshot(snapshot: Snapshot) -> "Reads":
        """For work that was not observed, any file of its snapshot may have mattered."""
        files = {name: [version] for name, version in snapshot.files.items()}
        return Reads(snapshot.root, [snapshot.id], files)

    @staticmethod
    def of_attempts(attempts: list[Attempt], root: Path) -> "Reads | None":
        """By the snapshot of the last, if that is known."""
        id = attempts[-1].provenance.get("code") if attempts else None
        return Reads.of_snapshot(found) if id and (found := Snapshot.read(root, id)) else None

    @staticmethod
    def read(folder: JobFolder) -> "Reads | None":
        with suppress(Damaged, AttributeError, KeyError, TypeError):
            (stored := read_json(path := folder.path / NAME)).pop("id")
            return read_record(Reads, stored, path)
        return None

    def write(self, folder: JobFolder) -> None:
        text = json.dumps({"id": self.id, **self.stored()})
        write_text(folder.path / NAME, f"{text}\n", durable=False)

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(
            other.root,
            list(dict.fromkeys([*self.snapshots, *other.snapshots])),
            _united(self.files, other.files),
            _united(self.packages, other.packages),
            sorted({*self.sites, *other.sites}),
        )


class Records:
    """Reads the reads.json of many folders. Of equal ones, it parses only the first."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_id: dict[bytes, Reads | None] = {}

    def of(self, kind: type[JobFolder], id: str) -> Reads | None:
        try:
            descriptor = os.open(f"{self._root}/{kind.tree}/{id}/{NAME}", os.O_RDONLY)
        except OSError:
            return None
        try:
            key = os.read(descriptor, ID.stop)
        finally:
            os.close(descriptor)
        if not (known := self._by_id.get(key)):
            known = self._by_id[key] = Reads.read(kind(self._root, id))
        return known


def _united(first: dict[str, list[str]], second: dict[str, list[str]]) -> dict[str, list[str]]:
    names = sorted(first.keys() | second.keys())
    return {name: sorted({*first.get(name, []), *second.get(name, [])}) for name in names}
