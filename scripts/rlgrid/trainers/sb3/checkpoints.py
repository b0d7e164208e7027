"""Checkpoint files: a pickle inside a zip, whose checksum shows any damage."""

import pickle
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any

from rlgrid.files import writing
from rlgrid.runs.checkpoints import LAST_CHECKPOINT

FOLDER = "checkpoints"
KEPT = 2
MEMBER = "state.pkl"
SMALL = 100 * 2**20  # bytes


def save(work: Path, step: int, state: dict[str, Any]) -> None:
    _write(work / FOLDER / f"{step:012}.zip", state)
    for path in _newest_first(work)[KEPT:]:
        path.unlink()


def keep_last(work: Path, state: dict[str, Any], whatever_its_size: bool) -> None:
    pickle.dump(state, scale := _Scale(), protocol=5)
    if whatever_its_size or scale.size <= SMALL:
        _write(work / LAST_CHECKPOINT, state)
    else:
        size = f"{scale.size / 2**20:,.0f} MB"
        print(f"The last checkpoint ({size}) is kept only with `keep_checkpoint: true`", flush=True)


def take_up_last(work: Path) -> None:
    """That of the shorter run becomes the oldest of this one."""
    if (work / LAST_CHECKPOINT).exists():
        (work / FOLDER).mkdir(exist_ok=True)
        (work / LAST_CHECKPOINT).replace(work / FOLDER / f"{0:012}.zip")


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


class _Scale:
    """A file that only counts its bytes."""

    size = 0

    def write(self, data: bytes) -> None:
        self.size += memoryview(data).nbytes


def _write(path: Path, state: dict[str, Any]) -> None:
    with (
        writing(path) as file,
        zipfile.ZipFile(file, "w") as archive,
        archive.open(MEMBER, "w", force_zip64=True) as member,
    ):
        pickle.dump(state, member, protocol=5)  # 5 writes arrays without copying them.


def _newest_first(work: Path) -> list[Path]:
    return sorted((work / FOLDER).glob("*.zip"), reverse=True)


def _intact(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist() == [MEMBER] and archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        return False
