"""Copying a trainer's files from one run's folder to another."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def copy_tree(source: Path, target: Path, folder: Path) -> None:
    """Copy `source`, a part of a run's `folder`, with its times. Links into that turn relative."""
    source, folder = source.resolve(), folder.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _copy(source, target, inside=folder if source.is_relative_to(folder) else source)


def _copy(source: Path, target: Path, inside: Path) -> None:
    target.mkdir(exist_ok=True)
    for entry in list(os.scandir(source)):
        with suppress(FileNotFoundError):  # a live trainer removes its old checkpoints
            if entry.is_symlink():
                real = Path(os.path.realpath(entry))
                link = os.path.relpath(real, source) if real.is_relative_to(inside) else real
                (target / entry.name).symlink_to(link)
            elif entry.is_dir():
                _copy(Path(entry), target / entry.name, inside)
            elif entry.is_file():
                shutil.copy2(entry, f"{target}/{entry.name}")
    times = source.stat()  # they tell which checkpoint is the newest
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
