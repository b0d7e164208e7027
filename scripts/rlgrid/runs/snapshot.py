"""The project's files as a call found them, in results/code/ID/. It never changes."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlgrid.files import Damaged, read_json
from rlgrid.runs import versions
from rlgrid.runs.job_folder import RESULTS, read_record

SNAPSHOTS = RESULTS / "code"
MANIFEST = "snapshot.json"


@dataclass(frozen=True)
class Snapshot:
    """A name is relative to the study folder, or absolute if the file lies outside it."""

    id: str
    root: str  # the study folder
    time: float = 0
    files: dict[str, str] = field(default_factory=dict)  # those that are copied, with versions
    # Those that are private or large, with a version if they are small. A name that ends in a slash
    # is a folder with too many files to list.
    others: dict[str, str] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)  # the folders of editable packages

    @staticmethod
    def read(root: Path, id: str) -> "Snapshot | None":
        with suppress(Damaged, OSError, LookupError, TypeError):
            stored = read_json(path := root / SNAPSHOTS / id / MANIFEST)
            if "others" not in stored:  # format 2 has digests of another kind
                copies = {name: root / copy_of(id, name) for name in stored["files"]}
                files = {name: versions.of_bytes(c.read_bytes()) for name, c in copies.items()}
                stored = {key: stored[key] for key in ("id", "root", "time", "imports")}
                stored["files"] = files
            return read_record(Snapshot, stored, path)
        return None


def copy_name(name: str) -> str:
    """Where a file's copy lies in a snapshot's folder."""
    return f"outside{name}" if name.startswith("/") else f"study/{name}"


def original_name(copy: str) -> str:
    return (
        copy.removeprefix("study/") if copy.startswith("study/") else copy.removeprefix("outside")
    )


def copy_of(snapshot: str, name: str) -> Path:
    """Relative to the study folder."""
    return SNAPSHOTS / snapshot / copy_name(name)


def name_of(path: Path | str, root: Path) -> str:
    return str(path).removeprefix(f"{root}/")


def locate(name: str, old_root: str, root: Path) -> Path:
    """Where a file is today. One outside the study folder may have moved along with it."""
    if name.startswith("/") and old_root != str(root):
        moved = Path(os.path.normpath(root / os.path.relpath(name, old_root)))
        if (moved.parent if "*" in moved.name else moved).exists():
            return moved
    return root / name
