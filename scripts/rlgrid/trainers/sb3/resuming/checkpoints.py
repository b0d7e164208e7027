"""Checkpoint files: a pickle inside a zip, whose checksum shows any damage."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

from rlgrid.files import writing
from rlgrid.runs.checkpoints import LAST_CHECKPOINT

FOLDER = "checkpoints"
CHECKPOINTS_KEPT = 2
MEMBER = "state.pkl"
KEPT_BY_DEFAULT_BYTES = 100 * 2**20


def save(work: Path, step: int, state: dict[str, Any]) -> None:
    _write(work / FOLDER / f"{step:012}.zip", state)
    for path in _newest_first(work)[CHECKPOINTS_KEPT:]:
        path.unlink()


def keep_last(work: Path, state: dict[str, Any], force: bool) -> None:
    """Write the checkpoint from which a longer run goes on. Skip a large one unless `force`."""
    counter = _ByteCounter()
    pickle.dump(state, counter, protocol=5)
    if force or counter.size <= KEPT_BY_DEFAULT_BYTES:
        _write(work / LAST_CHECKPOINT, state)
    else:
        size = f"{counter.size / 2**20:,.0f} MB"
        print(f"The last checkpoint ({size}) is kept only with `keep_checkpoint: true`", flush=True)


def resume_from_last(work: Path) -> None:
    """Make the shorter run's last checkpoint the first checkpoint of this run."""
    if (work / LAST_CHECKPOINT).exists():
        (work / FOLDER).mkdir(exist_ok=True)
        (work / LAST_CHECKPOINT).replace(work / FOLDER / f"{0:012}.zip")


def load_newest(work: Path) -> dict[str, Any] | None:
    """Return the newest intact checkpoint, or None. Newer ones that are damaged are deleted."""
    for path in _newest_first(work):
        if _is_intact(path):
            with zipfile.ZipFile(path) as archive, archive.open(MEMBER) as member:
                state: dict[str, Any] = pickle.load(member)
            return _upgraded(state)
        print(f"Checkpoint {path.name} is damaged; falling back to the one before", flush=True)
        path.unlink()  # Otherwise it would count towards CHECKPOINTS_KEPT.
    return None


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Fill in the keys that the checkpoints of earlier releases lack."""
    if "journal" not in state:
        rows = [{"step": step, "return": value} for step, value in state["curve"]]
        state["journal"] = {"rows": rows, "since": state["model"]["model"]["num_timesteps"]}
    if "episodes" not in state:
        state["episodes"] = [([recording], None) for recording in state["envs"]]
    return state


class _ByteCounter:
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


def _is_intact(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist() == [MEMBER] and archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        return False
