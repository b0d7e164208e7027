"""What `rlgrid keep` has vouched for. Each use is a file of its own, and so is each undoing."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.job_folder import read_record
from rlgrid.runs.snapshot import SNAPSHOTS, Snapshot

KEPT = SNAPSHOTS / "kept"
GONE = "gone"  # stands for the version of a deleted file


@dataclass(frozen=True)
class Keep:
    """For these runs, each file's old versions are as good as its new one."""

    date: str
    runs: list[str]
    old: dict[str, list[str]] = field(default_factory=dict)
    new: dict[str, list[str]] = field(default_factory=dict)
    undoes: list[str] = field(default_factory=list)  # other keeps, which then lack `runs`
    name: str = field(default_factory=lambda: f"{time.time_ns()}-{os.urandom(4).hex()}")

    def write(self, root: Path) -> None:
        write_json(root / KEPT / f"{self.name}.json", vars(self))


class Kept:
    def __init__(self, root: Path) -> None:
        paths = sorted((root / KEPT).glob("*.json"))
        stored = [read_record(Keep, read_json(path), path) for path in paths]
        self._undone = {(name, run) for keep in stored for name in keep.undoes for run in keep.runs}
        self._by_name = {keep.name: keep for keep in stored}
        self._by_run: dict[str, list[str]] = defaultdict(list)
        for keep in stored:
            for run in [] if keep.undoes else keep.runs:
                self._by_run[run].append(keep.name)
        self._by_snapshot: dict[str, list[str]] = defaultdict(list)
        self.snapshots: list[str] = []  # those that hold the new versions of format 2's
        with suppress(Damaged, LookupError, TypeError):
            self._read_format_2(root)

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    def of(self, run: str, snapshots: list[str]) -> tuple[str, ...]:
        """The names of those that hold for a run, the latest last."""
        if not self._by_name:
            return ()
        older = [name for id in snapshots for name in self._by_snapshot.get(id, [])]
        names = [*older, *self._by_run.get(run, [])]
        return tuple(name for name in names if (name, run) not in self._undone)

    def __getitem__(self, name: str) -> Keep:
        return self._by_name[name]

    def equals(self, keeps: tuple[str, ...], file: str, version: str) -> set[str]:
        """The versions of a file that are as good as this one."""
        found = {version}
        for keep in map(self.__getitem__, keeps):
            if version in keep.old.get(file, []):
                found.update(keep.new[file])
        return found

    def _read_format_2(self, root: Path) -> None:
        """There, a keep holds for all runs of a snapshot, and names its successors."""
        for index, entry in enumerate(read_json(root / SNAPSHOTS / "history.json")["kept"]):
            old, *later = (Snapshot.read(root, id) for id in [*entry["old"], *entry["new"]])
            names = [name for name in entry["files"] if old and name in old.files]
            before = {name: [old.files[name]] for name in names if old}
            after = {name: [s.files.get(name, GONE) for s in later if s] for name in names}
            keep = Keep(entry["date"][0], [], before, after, name=f"0-{index:06}")
            self._by_name[keep.name] = keep
            self.snapshots += entry["new"]
            self._by_snapshot[entry["old"][0]].append(keep.name)
