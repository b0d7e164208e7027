"""Text files with one record per line, which a kill may cut off anywhere."""

import io
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlgrid.metrics.files import END, TAIL_BYTES, FileLog, Span
from rlgrid.metrics.log import MetricsError, Place, Record

Values = Mapping[str, Any]

LINE_ENDS = (b"\n", b"\r")
LONGEST_LINE = 16 * 2**20
TOO_LONG = f"is longer than {LONGEST_LINE // 2**20} MiB, the limit for one row"


class GoesOn(ValueError):
    """The record continues on the next line."""


class LineLog(FileLog):
    @abstractmethod
    def parse(self, span: Span, line: bytes) -> Values | None:
        """None for a line without values. A ValueError says what is wrong with it."""

    @abstractmethod
    def salvage(self, span: Span, piece: bytes) -> Values | None:
        """The values of a line next to a cut, if it is whole all the same."""

    def after_stump(self, span: Span, stump: bytes, rest: bytes) -> Values | None:
        """Either the next attempt appended a line to the stump, or it wrote that line anew."""
        return self.salvage(span, rest) or self.salvage(span, stump + rest)

    def after_hole(self, span: Span, rest: bytes) -> Values | None:
        """What follows NUL bytes is a whole line, or the end of one."""
        return self.salvage(span, rest)

    def skippable(self, line: bytes) -> bool:
        return True

    def mark(self, path: Path) -> list[int]:
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.seek(max(0, size - TAIL_BYTES))
            whole = start + max(map(file.read(size - start).rfind, LINE_ENDS)) + 1
        return self.checked(path, size) + self.checked(path, whole)

    def read(self, span: Span) -> Iterator[Record]:
        size = self.size(span.path)  # a trainer may write faster than this reads
        # Only a text file splits at CR as well, and Latin-1 gives each byte back as it was.
        with span.path.open("rb") as raw, io.TextIOWrapper(raw, "latin-1", newline="") as file:
            raw.seek(span.start - span.torn)
            torn, begun = raw.read(span.torn), bytearray()
            while span.start < span.stop and (line := file.readline(LONGEST_LINE + 1)):
                part = line.encode("latin-1")
                end = span.start + len(begun) + len(part)
                if min(end, span.stop) - span.start > LONGEST_LINE:
                    raise _refusal(span, f"opens a quote and {TOO_LONG}" if begun else TOO_LONG)
                if end > span.stop or not part.endswith(LINE_ENDS):
                    yield from self._last(span, (bytes(begun) + part)[: span.stop - span.start])
                    return
                if begun and not part.count(b'"') % 2:  # the quote is still open
                    begun += part
                    continue
                try:
                    values = self._values(span, torn, bytes(begun) + part if begun else part, end)
                except GoesOn:
                    begun += part
                    continue
                self.place = Place(span.name, span.path, span.start)
                span.start, span.torn, torn = end, 0, b""
                begun.clear()
                if values:
                    yield span.name, values
                if end >= size:
                    return
            if begun and span.closed:
                raise _refusal(span, "opens a quote that is never closed")

    def _values(self, span: Span, torn: bytes, line: bytes, end: int) -> Values | None:
        if b"\0" in line:
            self.holes[span.name] += 1
            return self.after_hole(span, line.rpartition(b"\0")[2])
        if torn:
            return self.after_stump(span, torn, line) if line.strip() else None
        try:
            if end > span.wanted or not self.skippable(line):
                return self.parse(span, line)
        except GoesOn:
            raise
        except ValueError as error:
            if not span.live:
                raise _refusal(span, str(error)) from None
        return None

    def _last(self, span: Span, piece: bytes) -> Iterator[Record]:
        """What a span holds after its last line break."""
        if span.stop == END and not span.closed:
            return
        self.place = Place(span.name, span.path, span.start)
        if b"\0" in piece:
            self.holes[span.name] += 1
        elif values := self.salvage(span, piece):
            yield span.name, values


def _refusal(span: Span, problem: str) -> MetricsError:
    with span.path.open("rb") as file:
        file.seek(span.start)
        text = b"".join(file.read(60).splitlines()[:1]).decode(errors="replace").strip()
    return MetricsError(f"{Place(span.name, span.path, span.start)} {problem}: {text!r}")
