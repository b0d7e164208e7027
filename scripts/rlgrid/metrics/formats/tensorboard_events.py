"""TensorBoard's event files.

Its own loader cannot start at an offset and checksums every byte in Python, images included. So
the records are cut out here, and TensorBoard's classes decode them.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
from tensorboard.util.tensor_util import make_ndarray

from rlgrid.metrics.formats.scalar_log import Scalar, ScalarLog
from rlgrid.metrics.records import MetricsError, Span

HEADER_BYTES = 12  # the length of the event, and a checksum of that length
FOOTER_BYTES = 4
LARGEST_RECORD = 128 * 2**20  # videos are records too
POSSIBLE_HEADER = re.compile(rb"(?=(?!\0{4}).{4}\0{4}.{4})", re.DOTALL)


class Reader(ScalarLog):
    patterns = ("*tfevents*",)

    def scalars(self, span: Span) -> Iterator[Scalar]:
        for event in self._events(span):
            for value in event.summary.value:
                if (number := _number(value)) is not None:
                    yield event.wall_time, event.step, value.tag, number, span.name

    def _events(self, span: Span) -> Iterator[Any]:
        stop = min(span.stop, span.path.stat().st_size)
        with span.path.open("rb") as file:
            while span.start + HEADER_BYTES <= stop:
                file.seek(span.start)
                try:
                    length = _length(file.read(HEADER_BYTES))
                    end = span.start + HEADER_BYTES + length + FOOTER_BYTES
                    if end > stop:
                        return  # a kill can leave half a record
                    event = _event(file, span, length) if end > span.skip_before else None
                except DecodeError:
                    if self._skip_nul_bytes(file, span, stop):
                        continue
                    return
                span.start = end
                if event is not None:
                    yield event

    def _skip_nul_bytes(self, file: BinaryIO, span: Span, stop: int) -> bool:
        """Move on to the next record after NUL bytes. Return whether there is one."""
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            starts = (match.start() for match in POSSIBLE_HEADER.finditer(data, span.start + 1))
            found = next((at for at in starts if _is_header(data[at : at + HEADER_BYTES])), stop)
            del starts  # it holds the map open
            # Eight zeros in a row, which no sound header has, or a zeroed footer show a crash.
            zeros = data.find(bytes(8), span.start, found) >= 0
            zeros = zeros or data[found - FOOTER_BYTES : found] == bytes(FOOTER_BYTES)
        if not zeros and not span.live:
            raise MetricsError(
                f"{span.name} is damaged at byte {span.start:,}, or is no TensorBoard file"
            )
        self.nul_runs[span.name] += 1
        if found < stop:
            span.start = found
        return found < stop


def _event(file: BinaryIO, span: Span, length: int) -> Any:
    if length > LARGEST_RECORD:
        raise MetricsError(
            f"the record at byte {span.start:,} of {span.name} is larger than "
            f"{LARGEST_RECORD // 2**20} MiB, the limit for one record"
        )
    data = file.read(length)
    # Zeros from the event's end into the next header are a crash's, and would read as a number.
    if not any(data[-1:] + file.read(FOOTER_BYTES + 4)):
        raise DecodeError
    return Event.FromString(data)


def _is_header(header: bytes) -> bool:
    with suppress(DecodeError):
        return _length(header) > 0
    return False


@lru_cache(maxsize=4096)
def _length(header: bytes) -> int:
    """Return the length in a record's header. Raise DecodeError if its checksum is wrong."""
    length, checksum = struct.unpack("<QI", header)
    if masked_crc32c(header[:8]) != checksum:
        raise DecodeError
    return int(length)


def _number(value: Any) -> float | None:
    kind = value.WhichOneof("value")
    if kind == "simple_value":
        return float(value.simple_value)
    # TensorFlow 2 and JAX write scalars as tensors without dimensions.
    if kind == "tensor" and not value.tensor.tensor_shape.dim:
        array = make_ndarray(value.tensor)
        if array.dtype.kind in "fiub" and value.metadata.plugin_data.plugin_name in ("", "scalars"):
            return float(array)
    return None
