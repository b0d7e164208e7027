"""Files that a crash or a full disk leaves either old or new, never half written."""

import errno
import hashlib
import io
import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from stat import S_ISDIR
from tempfile import NamedTemporaryFile
from types import ModuleType
from typing import Any, TypeVar

from rlgrid import UserError

T = TypeVar("T")
DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)


class Damaged(UserError):
    """A file of ours does not hold what we wrote."""

    def __init__(self, path: Path, problem: object) -> None:
        super().__init__(f"{path} is damaged ({problem}). Restore it or delete it.")


def explain(error: BaseException) -> str:
    """Return the error's message. For a full disk, it names the disk."""
    if not isinstance(error, OSError) or error.errno not in DISK_IS_FULL:
        return str(error)
    what = "The disk" if error.errno == errno.ENOSPC else "Your quota on the disk"
    if not isinstance(error.filename, str | Path):
        return f"{what} is full ({error.strerror})."
    path = Path(error.filename).resolve()
    disk = next(place for place in [path, *path.parents] if os.path.ismount(place))
    return f"{what} at {disk} is full, so {error.filename} cannot be written."


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name `path` in the error of a full disk, since a write to an open file names none."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_IS_FULL:
            error.filename = str(path)
        raise


def again_if_stale(read: Callable[[], T]) -> T:
    """Call `read`, and repeat it briefly if the file was just replaced by another machine.

    NFS then answers ESTALE, and rclone EIO.
    """
    for pause in (0, 0.01, 0.1, 1):
        try:
            return read()
        except OSError as error:
            if error.errno not in (errno.ESTALE, errno.EIO):
                raise
        time.sleep(pause)
    return read()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft's path. The draft replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with blaming(path):
            yield draft
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path, durable: bool = True) -> Iterator[io.BufferedWriter]:
    """Yield an open draft that replaces `path`. `durable` waits until it is on the disk."""
    with replacing(path) as draft, draft.open("wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def remove_drafts(folder: Path) -> None:
    """Remove the drafts that kills have left. Nobody else may be writing in the folder."""
    for draft in folder.glob(".*.????????.tmp"):
        draft.unlink()


def remove_tree(folder: Path) -> None:
    """Remove a folder, even if a trainer has made parts of it read-only. No link is followed."""
    try:
        shutil.rmtree(folder)
    except PermissionError:
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)


def disk_usage(path: str) -> int:
    """Return the bytes that a file or folder takes. Hard links share those of their file."""
    try:
        stat = os.lstat(path)
    except OSError:
        return 0
    if not S_ISDIR(stat.st_mode):
        return stat.st_blocks * 512 // max(1, stat.st_nlink)
    with suppress(OSError):
        inside = (disk_usage(f"{path}/{name}") for name in os.listdir(path))  # noqa: PTH208
        return stat.st_blocks * 512 + sum(inside)
    return 0


def is_same_folder(ours: Path, other: Path) -> bool:
    """Whether two paths lead to one folder, even through different mounts."""
    if ours.samefile(other):
        return True
    with suppress(OSError), NamedTemporaryFile(dir=ours, prefix=".") as probe:
        return (other / Path(probe.name).name).exists()
    return False


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with writing(path, durable) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n", durable)


def read_json(path: Path) -> Any:
    """Return the file's value, or None if there is no such file."""
    try:
        return json.loads(again_if_stale(path.read_bytes), object_pairs_hook=_with_shared_keys)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError) as error:
        raise Damaged(path, error) from None


def _with_shared_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Over 50,000 results, copies of the same keys would take 100 MB.
    return {sys.intern(key): value for key, value in pairs}


def digest(path: Path) -> str:
    """Return a digest of a file's content, or of the names and contents of a folder's files."""
    total = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file():
            with file.open("rb") as content:
                total.update(os.fsencode(file.relative_to(path)) + b"\0")
                total.update(hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()


def fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


@cache
def source_digest(package: ModuleType) -> str:
    """Return a digest of a package's files, for caches of what it computes."""
    files = sorted(Path(package.__path__[0]).rglob("*.*"))
    return fingerprint([path.read_bytes() for path in files if path.suffix != ".pyc"])


def stamp(path: Path) -> tuple[int, int] | None:
    """Return a file's size and date, or None if it cannot be read."""
    try:
        stat = again_if_stale(path.stat)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns


def last_lines(path: Path, count: int) -> list[str]:
    """Return the last lines of a text file of any size, without blank ones."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 65536))
            text = file.read().decode(errors="replace")
    except FileNotFoundError:
        return []
    return [line for line in text.splitlines() if line.strip()][-count:]
