"""Copying a trainer's files from one run's folder to another."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def copy_tree(source: Path, target: Path, folder: Path) -> None:
    """Copy `source`, a part of a run's `folder`, with its times. Links into that turn relative."""
    source, folder = source.resolve(), folder.resolve()
    inside = folder if source.is_relative_to(folder) else source
    target.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        with suppress(FileNotFoundError):  # a live trainer removes its old checkpoints
            if path.is_symlink():
                real = Path(os.path.realpath(path))
                link = os.path.relpath(real, source) if real.is_relative_to(inside) else real
                (target / path.name).symlink_to(link)
            elif path.is_dir():
                copy_tree(path, target / path.name, inside)
            elif path.is_file():
                shutil.copy2(path, target / path.name)
    times = source.stat()  # they tell which checkpoint is the newest
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
