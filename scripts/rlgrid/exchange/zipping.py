"""Zips whose bytes follow from their files' names and contents alone."""

import io
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo


def zip_bytes(files: Mapping[str, bytes]) -> bytes:
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(_entry(name, len(content)), content)
    return buffer.getvalue()


def zip_files(files: Mapping[str, Path], target: IO[bytes]) -> None:
    with ZipFile(target, "w") as archive:
        for name, path in sorted(files.items()):
            entry = _entry(name, path.stat().st_size, os.access(path, os.X_OK))
            with path.open("rb") as source, archive.open(entry, "w") as packed:
                shutil.copyfileobj(source, packed)


def _entry(name: str, size: int, is_program: bool = False) -> ZipInfo:
    entry = ZipInfo(name)  # which is dated 1980
    entry.compress_type, entry.file_size = ZIP_DEFLATED, size
    entry.external_attr = (0o100755 if is_program else 0o100644) << 16
    return entry
