"""The report's cache of what is slow to read, compute or draw."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from rlgrid.analysis.stats.estimates import Array
from rlgrid.files import writing


class Cache:
    """Arrays by key, in one .npz file. A missing or damaged file counts as empty.

    A key must cover all that its array depends on. The arrays may differ only in their length.
    Without a `path`, nothing is read or written.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._stored: dict[str, Array] = {}
        self._used: dict[str, Array] = {}
        if path:
            with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
                arrays = np.load(file)
                entries = np.split(arrays["points"], arrays["ends"])[:-1]
                self._stored = dict(zip(arrays["keys"].tolist(), entries, strict=True))

    def __contains__(self, key: str) -> bool:
        return key in self._stored or key in self._used

    def __getitem__(self, key: str) -> Array:
        if key not in self._used:
            self._used[key] = self._stored[key]
        return self._used[key]

    def __setitem__(self, key: str, value: Array) -> None:
        self._used[key] = value

    def save(self) -> None:
        """Write the entries that have been used, and drop the others."""
        changed = len(self._used.keys() ^ self._stored.keys())
        # If at most 1% of the keys differ, making those again is cheaper than rewriting the file.
        if not self._path or 100 * changed <= len(self._stored):
            return
        keys, entries = np.array(list(self._used), dtype=str), list(self._used.values())
        ends = np.cumsum([len(entry) for entry in entries], dtype=int)
        with writing(self._path, durable=False) as file:
            np.savez(file, keys=keys, ends=ends, points=np.concatenate(entries or [np.empty(0)]))
