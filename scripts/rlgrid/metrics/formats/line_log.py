"""Text files with one record per line, which a kill may cut off anywhere."""

import io
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

from rlgrid.metrics.log import Log
from rlgrid.metrics.records import END, TAIL_BYTES, LinePosition, MetricsError, Record, Span, Values

LINE_ENDS = (b"\n", b"\r")
LONGEST_LINE = 16 * 2**20
TOO_LONG = f"is longer than {LONGEST_LINE // 2**20} MiB, the limit for one row"


class RecordContinues(ValueError):
    """The record continues on the next line."""


class LineLog(Log):
    @abstractmethod
    def parse(self, span: Span, line: bytes) -> Values | None:
        """Return a line's values, or None if it has none. Raise ValueError if it is malformed."""

    @abstractmethod
    def parse_if_whole(self, span: Span, piece: bytes) -> Values | None:
        """Return the values of a line that a kill may have cut, or None if it is not whole."""

    def parse_after_cut(self, span: Span, cut_off: bytes, rest: bytes) -> Values | None:
        """Parse the first line of a resumed attempt, which follows the unfinished line `cut_off`.

        The attempt either appended a new line, or wrote the unfinished one again in full.
        """
        return self.parse_if_whole(span, rest) or self.parse_if_whole(span, cut_off + rest)

    def parse_after_nul(self, span: Span, rest: bytes) -> Values | None:
        """Parse what follows NUL bytes, which is a whole line or only the end of one."""
        return self.parse_if_whole(span, rest)

    def skippable(self, line: bytes) -> bool:
        """Return whether later lines can be read without this one."""
        return True

    def mark(self, path: Path) -> list[int]:
        size = path.stat().st_size
        with path.open("rb") as file:
            start = file.seek(max(0, size - TAIL_BYTES))
            whole = start + max(map(file.read(size - start).rfind, LINE_ENDS)) + 1
        return self.mark_at(path, size) + self.mark_at(path, whole)

    def read(self, span: Span) -> Iterator[Record]:
        size = self.size(span.path)  # stop there: a trainer may write faster than this reads
        # Only a text file splits at CR as well, and Latin-1 gives each byte back as it was.
        with span.path.open("rb") as raw, io.TextIOWrapper(raw, "latin-1", newline="") as file:
            raw.seek(span.start - span.torn)
            torn = raw.read(span.torn)
            pending = bytearray()  # the earlier lines of a record that has several
            while span.start < span.stop and (line := file.readline(LONGEST_LINE + 1)):
                part = line.encode("latin-1")
                end = span.start + len(pending) + len(part)
                if min(end, span.stop) - span.start > LONGEST_LINE:
                    problem = f"opens a quote and {TOO_LONG}" if pending else TOO_LONG
                    raise _line_error(span, problem)
                if end > span.stop or not part.endswith(LINE_ENDS):
                    piece = (bytes(pending) + part)[: span.stop - span.start]
                    yield from self._read_unfinished_line(span, piece)
                    return
                if pending and not part.count(b'"') % 2:  # the quote is still open
                    pending += part
                    continue
                record = bytes(pending) + part if pending else part
                try:
                    values = self._values(span, torn, record, end)
                except RecordContinues:
                    pending += part
                    continue
                self.position = LinePosition(span.name, span.path, span.start)
                span.start = end
                span.torn = 0
                torn = b""
                pending.clear()
                if values:
                    yield span.name, values
                if end >= size:
                    return
            if pending and span.closed:
                raise _line_error(span, "opens a quote that is never closed")

    def _values(self, span: Span, torn: bytes, line: bytes, end: int) -> Values | None:
        """Parse the record that ends at the offset `end`. `torn` is the cut line before it."""
        if b"\0" in line:
            self.nul_runs[span.name] += 1
            return self.parse_after_nul(span, line.rpartition(b"\0")[2])
        if torn:
            return self.parse_after_cut(span, torn, line) if line.strip() else None
        try:
            if end > span.skip_before or not self.skippable(line):
                return self.parse(span, line)
        except RecordContinues:
            raise
        except ValueError as error:
            if not span.live:
                raise _line_error(span, str(error)) from None
        return None

    def _read_unfinished_line(self, span: Span, piece: bytes) -> Iterator[Record]:
        if span.stop == END and not span.closed:
            return  # the trainer may yet finish the line
        self.position = LinePosition(span.name, span.path, span.start)
        if b"\0" in piece:
            self.nul_runs[span.name] += 1
        elif values := self.parse_if_whole(span, piece):
            yield span.name, values


def _line_error(span: Span, problem: str) -> MetricsError:
    with span.path.open("rb") as file:
        file.seek(span.start)
        text = b"".join(file.read(60).splitlines()[:1]).decode(errors="replace").strip()
    return MetricsError(f"{LinePosition(span.name, span.path, span.start)} {problem}: {text!r}")
