"""The `.wandb` file in which W&B's client records a run: protocol buffers in a LevelDB log.

The client no longer ships a reader, and its classes take a second to import. The few field numbers
that are needed are the same in every version, since it has to sync the files of older ones.
"""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from rlgrid.files import writing
from rlgrid.metrics.records import MetricsError
from rlgrid.nested import flatten

MAGIC = b":W&B\xe1\xbe\x00"
BLOCK_BYTES = 32768
LONGEST_RECORD = 2**26
HEADER = struct.Struct("<IHB")  # of each piece of a record: its checksum, length and kind
WHOLE, FIRST, MIDDLE, LAST = 1, 2, 3, 4

HISTORY, EXIT = 2, 18  # fields of a record
ITEM = 1  # of its history
KEY, NESTED_KEY, VALUE_JSON = 1, 2, 16  # of an item


def read_records(path: Path, start: int = 0) -> Iterator[tuple[bytes, int]]:
    """Yield each record with the offset of its end, up to the first that is cut or damaged."""
    with path.open("rb") as file:
        file.seek(max(start, len(MAGIC)))
        record = bytearray()
        while True:
            if (room := -file.tell() % BLOCK_BYTES) < HEADER.size:
                file.read(room)
            if len(header := file.read(HEADER.size)) < HEADER.size:
                return
            checksum, length, kind = HEADER.unpack(header)
            piece = file.read(length)
            if _checksum(kind, piece) != checksum:
                return
            record += piece
            if len(record) > LONGEST_RECORD:
                raise MetricsError(f"{path.name} has a record of over {LONGEST_RECORD >> 20} MiB")
            if kind in (WHOLE, LAST):
                yield bytes(record), file.tell()
                record.clear()


def write_records(path: Path, records: Iterable[bytes]) -> None:
    with writing(path, durable=False) as file:
        file.write(MAGIC)
        for record in records:
            start = 0
            started = last = False
            while not last:
                if (room := -file.tell() % BLOCK_BYTES) < HEADER.size:
                    file.write(bytes(room))
                    room = BLOCK_BYTES
                piece = record[start : start + room - HEADER.size]
                last = start + len(piece) == len(record)
                kind = (LAST if last else MIDDLE) if started else (WHOLE if last else FIRST)
                file.write(HEADER.pack(_checksum(kind, piece), len(piece), kind) + piece)
                start += len(piece)
                started = True


def fields(message: bytes) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    for field in UnknownFieldSet(Empty.FromString(message)):
        found.setdefault(field.field_number, []).append(field.data)
    return found


def history_row(history: bytes) -> dict[str, Any]:
    """Return a logged row with dotted keys. Old clients store a nested dict as one value."""
    row = {}
    for item in map(fields, fields(history).get(ITEM, [])):
        key = b".".join(item.get(NESTED_KEY) or item.get(KEY, [])).decode(errors="replace")
        row[key] = json.loads(item.get(VALUE_JSON, ["null"])[0])
    return flatten(row)


def _checksum(kind: int, piece: bytes) -> int:
    return zlib.crc32(piece, zlib.crc32(bytes([kind])))
