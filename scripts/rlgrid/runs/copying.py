"""Copying a trainer's files from one run's folder to another."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def copy_tree(source: Path, target: Path, folder: Path) -> None:
    """Of a part of `folder`. A link into that, such as `latest`, leads into the copy instead."""
    source, folder = source.resolve(), folder.resolve()
    inside = source if not source.is_relative_to(folder) else folder
    target.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        with suppress(FileNotFoundError):  # a live trainer removes its old checkpoints
            if path.is_symlink():
                end = Path(os.path.realpath(path))
                near = os.path.relpath(end, source) if end.is_relative_to(inside) else end
                (target / path.name).symlink_to(near)
            elif path.is_dir():
                copy_tree(path, target / path.name, inside)
            elif path.is_file():
                shutil.copy2(path, target / path.name)
    times = source.stat()  # they tell which checkpoint is the newest
    os.utime(target, ns=(times.st_atime_ns, times.st_mtime_ns))
