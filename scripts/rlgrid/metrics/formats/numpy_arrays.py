"""NumPy's files: one array in a .npy, or several by name in a .npz."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from rlgrid.metrics.formats.document_log import Columns, DocumentLog, split_rows

HEADER_BYTES = 128


class Reader(DocumentLog):
    patterns = ("*.npy", "*.npz")

    def mark_at(self, path: Path, offset: int) -> list[int]:
        # An array that was saved anew begins with the same values. Only its header tells.
        with path.open("rb") as file:
            return [offset, zlib.crc32(file.read(HEADER_BYTES), super().mark_at(path, offset)[1])]

    def columns(self, path: Path) -> Columns:
        columns: Columns = {}
        for name, array in arrays_in(path).items():
            if array.ndim:
                columns |= split_rows(name, array.squeeze(_single_axes(array)).tolist())
        return {name or "return": column for name, column in columns.items()}


def arrays_in(path: Path) -> dict[str, Any]:
    """Return a file's arrays by name. That of a .npy has the name ""."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        raise ValueError("it holds no plain arrays, or is cut off") from error


def _single_axes(array: Any) -> tuple[int, ...]:
    return tuple(axis for axis in range(1, array.ndim) if array.shape[axis] == 1)
