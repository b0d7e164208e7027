"""A file in S3: one object, or several if it has grown, so that a log is not sent again and again.

An entry of the manifest lists its `parts`, or is its only part. Each has an `object`, its `sha256`,
and the `size` of the file up to its end. Entries of earlier releases have no `sha256`.
"""

import hashlib
import os
import shutil
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

from boto3.s3.transfer import TransferConfig

from rlgrid.backends.batch.aws import Store
from rlgrid.files import replacing

FileEntry = dict[str, Any]
SMALLEST_PART = 16 * 1024  # below that, it is sent again with what follows it
CHUNK = 8 * 1024**2
MOST_CHUNKS = 9000  # S3 takes 10,000 for an object


class HashingReader:
    """Reads a file up to `end`, and hashes it. Having no `seek`, it hashes each byte just once."""

    def __init__(self, file: BinaryIO, end: int) -> None:
        self._file, self._end = file, end
        self.digest = hashlib.sha256()

    def read(self, most: int = -1) -> bytes:
        left = self._end - self._file.tell()
        self.digest.update(data := self._file.read(left if most < 0 else min(most, left)))
        return data


def parts_of(entry: FileEntry) -> list[FileEntry]:
    return [entry] if "object" in entry else entry.get("parts", [])


def upload(store: Store, path: Path, before: FileEntry, name: str) -> FileEntry:
    """Upload a file and return its entry. Only what follows its unchanged parts is sent.

    `before` is its entry so far, and `name` that of the new object.
    """
    with path.open("rb") as file:
        stat = os.fstat(file.fileno())
        kept = _skip_matching(file, _worth_keeping(parts_of(before), stat.st_size))
        rest = HashingReader(file, stat.st_size)
        config = TransferConfig(multipart_chunksize=max(CHUNK, stat.st_size // MOST_CHUNKS))
        config.max_in_memory_upload_chunks = 4  # they count towards the job's memory
        store.s3.upload_fileobj(rest, **store.at(name), Config=config)
        new = {"object": name, "size": file.tell(), "sha256": rest.digest.hexdigest()}
    entry = {"parts": [*kept, new], "size": new["size"]} if kept else new
    return entry | {"mtime_ns": stat.st_mtime_ns}


def download(store: Store, entry: FileEntry, path: Path) -> None:
    """Download a file. Of one with several parts, fetch only those that `path` lacks."""
    with replacing(path) as draft:
        if "object" in entry:
            store.s3.download_file(**store.at(entry["object"]), Filename=str(draft))
            return
        if path.is_file():
            shutil.copyfile(path, draft)
        with draft.open("a+b") as file:
            present = _skip_matching(file, entry["parts"])
            file.truncate()
            for part in entry["parts"][len(present) :]:
                shutil.copyfileobj(store.s3.get_object(**store.at(part["object"]))["Body"], file)


def _worth_keeping(parts: list[FileEntry], size: int) -> list[FileEntry]:
    """Return the leading parts that are each longer than all that follows, so they stay few."""
    kept, start = [], 0
    for part in parts:
        length, following = part["size"] - start, size - part["size"]
        if length < SMALLEST_PART or not 0 < following < length:
            break
        kept.append(part)
        start = part["size"]
    return kept


def _skip_matching(file: BinaryIO, parts: list[FileEntry]) -> list[FileEntry]:
    """Return the parts with which the file begins, and leave its position at their end."""

    def matches(part: FileEntry) -> bool:
        reader = HashingReader(file, part["size"])
        while reader.read(CHUNK):
            pass
        return reader.digest.hexdigest() == part.get("sha256")

    file.seek(0)
    found = list(takewhile(matches, parts))
    file.seek(found[-1]["size"] if found else 0)
    return found
