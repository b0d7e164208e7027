"""The version of a file: a short text that changes when the file does.

| Version | Of |
| `sha256:SIZE:DIGEST` | a file's content. A digest of its meaning may follow |
| `dated:DIGEST` | the sizes and dates of a file or a folder whose content was not read |
| `names:DIGEST` | the names in a folder that match a pattern, such as `levels/*.txt` |
| `absent`, `no module` | a file or a module that was looked for, and not found |
| `not sent` | the same, if the study folder had it, but the job's machine did not |
| `gone` | a file of code that has been deleted since it was read |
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

CONTENT, DATED, NAMES = "sha256:", "dated:", "names:"
ABSENT, NO_MODULE, NOT_SENT, DELETED = "absent", "no module", "not sent", "gone"
DIGESTS = RESULTS / "code/digests.json"
CHUNK = 2**22
UNCACHED_BYTES = 2**20  # up to here, reading the files is quicker than reading the cache
LARGEST_CODE = 2**20  # a larger file is data, whatever its name
LARGEST_COMPARED = 4 * LARGEST_CODE  # a larger file gets no diff, and every byte of it counts


def of_bytes(content: bytes) -> str:
    return f"{CONTENT}{len(content)}:{hashlib.sha256(content).hexdigest()[:32]}"


def bare(version: str) -> str:
    """Return a version without the digest of its meaning."""
    return ":".join(version.split(":")[:3])


def of_dates(stamps: Iterable[tuple[str, int, int]]) -> str:
    """Return the version of (name, size, mtime_ns) stamps. Archives keep only milliseconds."""
    return DATED + fingerprint(sorted((n, size, round(t, -6)) for n, size, t in stamps))[:32]


def of_names(names: Iterable[str], pattern: str) -> str:
    """Return the version of the names that match `pattern`. `**` matches only folders."""
    return NAMES + fingerprint(sorted(name for name in names if _counts(name, pattern)))[:32]


def _counts(name: str, pattern: str) -> bool:
    """Whether a name matches a pattern, and is of a file that a trainer might care about."""
    if name.startswith((".", "__pycache__/", f"{RESULTS}/")):
        return False
    if pattern == "**":
        return name.endswith("/")
    if pattern == "*":
        return not name.endswith(PROSE)
    return fnmatchcase(name.rstrip("/"), pattern)


def names_in(folder: Path) -> list[str]:
    """Return all names in a folder; a folder's ends in /. Return none if all are hidden."""
    with suppress(OSError), os.scandir(folder) as entries:
        names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in entries]
        return [] if all(name.startswith(".") for name in names) else names
    return []


class Versions:
    """The current versions of files. Digests are cached on disk, by each file's size and dates."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._bytes_read = 0
        self._has_news = False  # for the cache on disk

    def of_same_kind(self, path: Path, version: str) -> str | None:
        """Return a path's version now, to compare with an earlier `version`. None if missing."""
        if version == NOT_SENT:
            return version
        if version == NO_MODULE:
            exists = path.is_file() or (path.with_suffix("") / "__init__.py").is_file()
            return "a module" if exists else NO_MODULE
        if version == ABSENT:
            return self.content(path) or ABSENT
        if version.startswith(NAMES):
            names = names_in(path.parent)
            return of_names(names, path.name) if names else None
        return self.dates(path) if version.startswith(DATED) else self.content(path)

    def content(self, path: Path) -> str | None:
        """Return the version of a file's content, or None if there is no such file."""
        with suppress(OSError):
            stat = path.stat()
            if not S_ISREG(stat.st_mode):
                return None
            self._bytes_read += max(stat.st_size, 4096)
            if self._bytes_read <= UNCACHED_BYTES:
                return _hash_file(path, stat.st_size)
            stamp: list[object] = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            known = self._cache.get(str(path), [])
            if known[:3] == stamp:
                return str(known[3])
            has_settled = time.time() > stat.st_ctime + 1  # a quick edit could keep the stamp
            version = _hash_file(path, stat.st_size)
            if has_settled:
                self._cache[str(path)] = [*stamp, version]
                self._has_news = True
            return version
        return None

    def with_meaning(self, path: Path) -> str | None:
        """Return the content's version, and for code a digest that tells a comment from an edit."""
        with suppress(OSError):
            if is_code(path.name) and path.stat().st_size <= LARGEST_CODE:
                content = path.read_bytes()
                return ":".join(filter(None, [of_bytes(content), meaning(content, path.name)]))
        return self.content(path)

    def dates(self, path: Path) -> str | None:
        """Return the version of the sizes and dates of a file, or of all files in a folder."""
        stamps = []
        below = (f"{top}/{name}" for top, _, names in os.walk(path) for name in names)
        for file in below if path.is_dir() else [str(path)]:
            with suppress(OSError):
                stat = os.stat(file)  # noqa: PTH116 (a Path for each is slow)
                stamps.append((file.removeprefix(str(path)), stat.st_size, stat.st_mtime_ns))
        return of_dates(stamps) if stamps else None

    def save(self) -> None:
        if self._has_news:
            self._has_news = False
            with suppress(OSError):
                write_json(self._root / DIGESTS, self._cache, durable=False)

    @cached_property
    def _cache(self) -> dict[str, list[object]]:
        with suppress(Damaged, TypeError, ValueError):
            return dict(read_json(self._root / DIGESTS))
        return {}


def _hash_file(path: Path, size: int) -> str:
    """Return the version of a file's content. In a large file, chunks of zeros are skipped."""
    if size <= CHUNK:
        return of_bytes(path.read_bytes())
    total = hashlib.sha256()
    zeros = bytes(CHUNK)
    start = 0
    with path.open("rb", buffering=0) as file:
        # Preallocated buffers are mostly holes, which need not be read.
        while (data := _next_data(file.fileno(), start)) is not None:
            start = data - data % CHUNK
            chunk = os.pread(file.fileno(), CHUNK, start)
            if chunk != zeros[: len(chunk)]:
                total.update(start.to_bytes(8))
                total.update(chunk)
            start += CHUNK
    return f"{CONTENT}{size}:{total.hexdigest()[:32]}"


def _next_data(descriptor: int, start: int) -> int | None:
    """Return the first offset from `start` on that is not in a hole, or None."""
    try:
        return os.lseek(descriptor, start, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
    return None
