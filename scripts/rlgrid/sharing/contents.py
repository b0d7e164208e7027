"""Looking inside files: through archives, and the pickles that Stable-Baselines3 encodes."""

import base64
import gzip
import io
import json
import pickletools
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from re import Pattern
from typing import IO, Any

BLOCK = 2**24
OVERLAP = 2**13  # longer than anything that is looked for
DEEPEST = 4
PICKLE = ":serialized:"
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


def holds(path: Path, patterns: Sequence[Pattern[bytes]]) -> bool:
    """Return whether any pattern occurs in a file, or in what it holds as an archive."""
    with path.open("rb") as file:
        return any(pattern.search(block) for block in _blocks(file) for pattern in patterns)


def is_sb3_model(path: Path) -> bool:
    with suppress(*DAMAGE), zipfile.ZipFile(path) as archive:
        return _is_sb3(archive)
    return False


def copy_sb3_model(source: Path, target: Path, clean: Callable[[str], str]) -> None:
    """Copy a model without its dates, with `clean` applied to its text. Nothing is unpickled."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name == "data":
                data = json.loads(content) | {"tensorboard_log": None}
                content = json.dumps(_cleaned(data, clean), indent=4).encode()
            elif name == "system_info.txt":
                content = clean(content.decode()).encode()
            new.writestr(zipfile.ZipInfo(name), content)


def _is_sb3(archive: zipfile.ZipFile) -> bool:
    return {"data", "_stable_baselines3_version"} <= set(archive.namelist())


def _cleaned(value: Any, clean: Callable[[str], str]) -> Any:
    match value:
        case dict():
            return {
                key: _cleaned_pickle(item, clean) if key == PICKLE else _cleaned(item, clean)
                for key, item in value.items()
            }
        case list():
            return [_cleaned(item, clean) for item in value]
        case str():
            return clean(value)
    return value


def _cleaned_pickle(encoded: str, clean: Callable[[str], str]) -> str:
    """Clean a pickle's texts, such as source paths. Each keeps its length, so it stays valid."""
    pickled = base64.b64decode(encoded)
    for _, text, _ in pickletools.genops(pickled):
        if isinstance(text, str) and clean(text) != text:
            old = text.encode()
            new = clean(text).encode().decode("ascii", "ignore").encode()
            pickled = pickled.replace(old, new.rjust(len(old), b".")[-len(old) :])
    return base64.b64encode(pickled).decode()


def _blocks(file: IO[bytes], depth: int = 0) -> Iterator[bytes]:
    """Yield a file in overlapping blocks, and then its members if it is an archive."""
    tail = b""
    while block := file.read(BLOCK):
        yield tail + block
        tail = block[-OVERLAP:]
    if depth < DEEPEST:
        with suppress(*DAMAGE):  # then it only looked like an archive
            for member in _members(file):
                yield from _blocks(member, depth + 1)


def _members(file: IO[bytes]) -> Iterator[Any]:
    file.seek(0)
    start = file.read(262)
    file.seek(0)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as archive:
            yield from map(archive.open, archive.infolist())
            if _is_sb3(archive):
                for value in json.loads(archive.read("data")).values():
                    if isinstance(value, dict) and PICKLE in value:
                        yield io.BytesIO(base64.b64decode(value[PICKLE]))
    elif start.startswith(b"\x1f\x8b"):
        yield gzip.GzipFile(fileobj=file)
    elif start.endswith(b"ustar"):
        with tarfile.open(fileobj=file) as tar:
            yield from (tar.extractfile(entry) for entry in tar if entry.isfile())
