"""The records of `rlgrid keep`. Each use is a file of its own, and so is each `--undo`."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlgrid.code.old_formats import HISTORY
from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.codec import read_record
from rlgrid.runs.snapshot import SNAPSHOTS, Snapshot
from rlgrid.runs.versions import DELETED

KEEPS = SNAPSHOTS / "kept"


@dataclass(frozen=True)
class Keep:
    """A statement that, for these runs, each file's new versions are as good as its old ones."""

    date: str
    runs: list[str]
    old: dict[str, list[str]] = field(default_factory=dict)
    new: dict[str, list[str]] = field(default_factory=dict)
    undoes: list[str] = field(default_factory=list)  # keeps that no longer apply to these runs
    name: str = field(default_factory=lambda: f"{time.time_ns()}-{os.urandom(4).hex()}")

    def write(self, root: Path) -> None:
        write_json(root / KEEPS / f"{self.name}.json", vars(self))


class Keeps:
    def __init__(self, root: Path) -> None:
        self.by_name: dict[str, Keep] = {}
        self._by_run: dict[str, list[str]] = defaultdict(list)
        self._undone: set[tuple[str, str]] = set()  # (keep, run)
        for path in sorted((root / KEEPS).glob("*.json")):
            keep = read_record(Keep, read_json(path), path)
            self.by_name[keep.name] = keep
            for run in keep.runs:
                if keep.undoes:
                    self._undone.update((name, run) for name in keep.undoes)
                else:
                    self._by_run[run].append(keep.name)

        self._by_snapshot: dict[str, list[str]] = defaultdict(list)
        self.snapshots: list[str] = []  # those that hold the new versions of format 2's keeps
        with suppress(Damaged, LookupError, TypeError):
            self._add_keeps_of_format_2(root)

    def _add_keeps_of_format_2(self, root: Path) -> None:
        """Each applies to all runs of a snapshot, and gets a name that sorts before later keeps."""
        for index, entry in enumerate(read_json(root / HISTORY)["kept"]):
            first, *later = (Snapshot.read(root, id) for id in [*entry["old"], *entry["new"]])
            files = first.files if first else {}
            old = {name: [files[name]] for name in entry["files"] if name in files}
            new = {name: [s.files.get(name, DELETED) for s in later if s] for name in old}
            keep = Keep(entry["date"][0], [], old, new, name=f"0-{index:06}")
            self.by_name[keep.name] = keep
            self._by_snapshot[entry["old"][0]].append(keep.name)
            self.snapshots += entry["new"]

    def of(self, run: str, snapshots: list[str]) -> tuple[str, ...]:
        """Return the names of the keeps that apply to a run of these snapshots, the latest last."""
        if not self.by_name:
            return ()
        older = [name for id in snapshots for name in self._by_snapshot.get(id, [])]
        names = [*older, *self._by_run.get(run, [])]
        return tuple(name for name in names if (name, run) not in self._undone)

    def accepted_versions(self, keeps: tuple[str, ...], file: str, version: str) -> set[str]:
        """Return a version of a file, and those that the named keeps call just as good."""
        accepted = {version}
        for name in keeps:
            if version in self.by_name[name].old.get(file, []):
                accepted.update(self.by_name[name].new[file])
        return accepted
