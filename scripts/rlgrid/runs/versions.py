"""The version of a file: a short text that changes when the file does.

| Version | Of |
| `sha256:SIZE:DIGEST` | a file's content. A digest of its meaning may follow |
| `dated:DIGEST` | the sizes and dates of a file or a folder whose content was not read |
| `names:DIGEST` | the names in a folder that match a pattern, such as `levels/*.txt` |
| `absent`, `no module` | a file or a module that was looked for in vain |
| `not sent` | the same, if the study folder had it, but the job's machine did not |
"""

import errno
import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from stat import S_ISREG

from rlgrid.files import Damaged, fingerprint, read_json, write_json
from rlgrid.runs.file_kinds import PROSE, is_code
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.meaning import meaning

CONTENT, DATED, NAMES, ABSENT, NO_MODULE = "sha256:", "dated:", "names:", "absent", "no module"
NOT_SENT = "not sent"
DIGESTS = RESULTS / "code/digests.json"
CHUNK = 2**22
UNCACHED_BYTES = 2**20  # up to here, reading the files is quicker than reading the cache
LARGEST_CODE = 2**20  # a larger file is data, whatever its name


def of_bytes(content: bytes) -> str:
    return f"{CONTENT}{len(content)}:{hashlib.sha256(content).hexdigest()[:32]}"


def bare(version: str) -> str:
    """Without the digest of its meaning."""
    return ":".join(version.split(":")[:3])


def of_dates(stamps: Iterable[tuple[str, int, int]]) -> str:
    """Of names, sizes and nanoseconds. An archive keeps only the milliseconds."""
    return DATED + fingerprint(sorted((n, size, round(t, -6)) for n, size, t in stamps))[:32]


def of_names(names: Iterable[str], pattern: str) -> str:
    """A folder's name ends in a slash, and the pattern `**` matches only those."""
    matching = (
        name
        for name in names
        if (name.endswith("/") if pattern == "**" else fnmatchcase(name.rstrip("/"), pattern))
        and not name.startswith((".", "__pycache__/", f"{RESULTS}/"))
        and not (pattern == "*" and name.endswith(PROSE))
    )
    return NAMES + fingerprint(sorted(matching))[:32]


def names_in(folder: Path) -> list[str]:
    """None of them if all are hidden, as in a folder whose data is not on this disk."""
    with suppress(OSError), os.scandir(folder) as entries:
        names = [entry.name + "/" * entry.is_dir() for entry in entries]
        return [] if all(name.startswith(".") for name in names) else names
    return []


class Versions:
    """Those that files have now. Large ones are read once, and then known by their stamps."""

    def __init__(self, root: Path) -> None:
        self._root, self._bytes_read = root, 0
        self._new: dict[str, list[object]] = {}

    def like(self, path: Path, version: str) -> str | None:
        """Of the same kind as `version`. None if the file or folder is not there."""
        if version == NOT_SENT:
            return version
        if version == NO_MODULE:
            exists = path.is_file() or (path.with_suffix("") / "__init__.py").is_file()
            return "a module" if exists else NO_MODULE
        if version == ABSENT:
            return self.content(path) or ABSENT
        if version.startswith(NAMES):
            return of_names(names, path.name) if (names := names_in(path.parent)) else None
        return self.dates(path) if version.startswith(DATED) else self.content(path)

    def content(self, path: Path) -> str | None:
        with suppress(OSError):
            if not S_ISREG((stat := path.stat()).st_mode):
                return None
            self._bytes_read += max(stat.st_size, 4096)
            if self._bytes_read <= UNCACHED_BYTES:
                return _read(path, stat.st_size)
            stamp: list[object] = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            if (known := self._cache.get(str(path), []))[:3] == stamp:
                return str(known[3])
            has_settled = time.time() > stat.st_ctime + 1  # or an edit might keep the stamp
            version = _read(path, stat.st_size)
            if has_settled:
                self._cache[str(path)] = self._new[str(path)] = [*stamp, version]
            return version
        return None

    def with_meaning(self, path: Path) -> str | None:
        """For a file of which no copy is kept, so that a new comment can be told from an edit."""
        with suppress(OSError):
            if is_code(path.name) and path.stat().st_size <= LARGEST_CODE:
                content = path.read_bytes()
                return ":".join(filter(None, [of_bytes(content), meaning(content, path.name)]))
        return self.content(path)

    def dates(self, path: Path) -> str | None:
        stamps = []
        below = (f"{top}/{name}" for top, _, names in os.walk(path) for name in names)
        for file in below if path.is_dir() else [str(path)]:
            with suppress(OSError):
                stat = os.stat(file)  # noqa: PTH116 (a Path for each is slow)
                stamps.append((file.removeprefix(str(path)), stat.st_size, stat.st_mtime_ns))
        return of_dates(stamps) if stamps else None

    def save(self) -> None:
        if self._new:
            self._new = {}
            with suppress(OSError):
                write_json(self._root / DIGESTS, self._cache, durable=False)

    @cached_property
    def _cache(self) -> dict[str, list[object]]:
        with suppress(Damaged, TypeError, ValueError):
            return dict(read_json(self._root / DIGESTS))
        return {}


def _read(path: Path, size: int) -> str:
    if size <= CHUNK:
        return of_bytes(path.read_bytes())
    total, start, zeros = hashlib.sha256(), 0, bytes(CHUNK)
    with path.open("rb", buffering=0) as file:
        # Preallocated buffers are mostly holes, which need not be read.
        while (data := _next_data(file.fileno(), start)) is not None:
            start = data - data % CHUNK
            if (chunk := os.pread(file.fileno(), CHUNK, start)) != zeros[: len(chunk)]:
                total.update(start.to_bytes(8))
                total.update(chunk)
            start += CHUNK
    return f"{CONTENT}{size}:{total.hexdigest()[:32]}"


def _next_data(descriptor: int, start: int) -> int | None:
    try:
        return os.lseek(descriptor, start, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
    return None
