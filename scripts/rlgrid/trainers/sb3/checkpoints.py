"""Checkpoint files: a pickle inside a zip, whose checksum shows any damage."""

import pickle
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

from rlgrid.files import writing

FOLDER = "checkpoints"
KEPT = 2
MEMBER = "state.pkl"


def save(work: Path, step: int, state: dict[str, Any]) -> None:
    with (
        writing(work / FOLDER / f"{step:012}.zip") as file,
        zipfile.ZipFile(file, "w") as archive,
        archive.open(MEMBER, "w", force_zip64=True) as member,
    ):
        pickle.dump(state, member, protocol=5)  # 5 writes arrays without copying them.
    for path in _newest_first(work)[KEPT:]:
        path.unlink()


def load_newest(work: Path) -> dict[str, Any] | None:
    """The newest intact checkpoint, if there is one."""
    for path in _newest_first(work):
        if _intact(path):
            with zipfile.ZipFile(path) as archive, archive.open(MEMBER) as member:
                state: dict[str, Any] = pickle.load(member)
            return state
        print(f"Checkpoint {path.name} is damaged; falling back to the one before", flush=True)
        path.unlink()  # Or it would count as one of those kept.
    return None


def remove_all(work: Path) -> None:
    shutil.rmtree(work / FOLDER, ignore_errors=True)


def _newest_first(work: Path) -> list[Path]:
    return sorted((work / FOLDER).glob("*.zip"), reverse=True)


def _intact(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist() == [MEMBER] and archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        return False
