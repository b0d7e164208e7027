"""A snapshot: the project's files as a call found them, in results/code/ID/. It never changes."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlgrid.files import Damaged, read_json
from rlgrid.runs import versions
from rlgrid.runs.codec import read_record
from rlgrid.runs.job_folder import RESULTS

SNAPSHOTS = RESULTS / "code"
MANIFEST = "snapshot.json"
INSIDE, OUTSIDE = "study", "outside"  # the folders of its copies, by where the originals lie


@dataclass(frozen=True)
class Snapshot:
    """A snapshot's manifest. Names are relative to the study folder, or absolute if outside it."""

    id: str
    root: str  # the study folder
    time: float = 0
    files: dict[str, str] = field(default_factory=dict)  # the version of each copied file
    # The private or large files, with a version if they are small. A name that ends in a slash is
    # a folder with too many files to list.
    others: dict[str, str] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)  # the folders of editable packages

    @staticmethod
    def read(root: Path, id: str) -> "Snapshot | None":
        path = root / SNAPSHOTS / id / MANIFEST
        with suppress(Damaged, OSError, LookupError, TypeError):
            stored = read_json(path)
            if "others" not in stored:
                stored = _upgrade_format_2(stored, path.parent)
            return read_record(Snapshot, stored, path)
        return None


def _upgrade_format_2(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return an old manifest in the present form. Its digests differ, so hash the copies anew."""
    copies = {name: folder / copy_name(name) for name in manifest["files"]}
    files = {name: versions.of_bytes(copy.read_bytes()) for name, copy in copies.items()}
    return manifest | {"files": files}


def copy_name(name: str) -> str:
    """Return where a file's copy lies in a snapshot's folder."""
    return f"{OUTSIDE}{name}" if name.startswith("/") else f"{INSIDE}/{name}"


def original_name(copy: str) -> str:
    return copy.removeprefix(f"{INSIDE}/" if copy.startswith(f"{INSIDE}/") else OUTSIDE)


def copy_of(snapshot: str, name: str) -> Path:
    """Return the path of a file's copy in a snapshot, relative to the study folder."""
    return SNAPSHOTS / snapshot / copy_name(name)


def name_of(path: Path | str, root: Path) -> str:
    """Return the name that snapshots and reads have for an absolute path."""
    return str(path).removeprefix(f"{root}/")


def locate(name: str, old_root: str, root: Path) -> Path:
    """Return where a file is now, which got its name while the study folder was `old_root`.

    A file outside the study folder may have moved along with it.
    """
    if name.startswith("/") and old_root != str(root):
        moved = Path(os.path.normpath(root / os.path.relpath(name, old_root)))
        if (moved.parent if "*" in moved.name else moved).exists():
            return moved
    return root / name
