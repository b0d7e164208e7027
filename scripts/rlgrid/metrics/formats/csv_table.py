"""CSV. Any line that names the step column is a header, even if it is commented out."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlgrid.metrics.formats.line_log import LINE_ENDS, LONGEST_LINE, LineLog, RecordContinues
from rlgrid.metrics.records import TAIL_BYTES, Marks, Record, Settings, Span, Values

DELIMITERS = ",\t;"
NUMBER = re.compile(r"\s*[-+]?\.?\d")

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


@dataclass
class Header:
    names: list[str] = field(default_factory=list)
    delimiter: str = ","
    latest: Values = field(default_factory=dict)  # the last row under it


class Reader(LineLog):
    patterns = ("*.csv",)
    missing_step_hint = "If the file has no header line, `metrics.columns` names its columns. "

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        super().__init__(work, settings, resumes)
        self.header_column: str = settings["step"]  # a line that names it is a header
        self._headers: dict[str, Header] = {}

    def read(self, span: Span) -> Iterator[Record]:
        # A file that is read from its start gets its header anew. But one that begins with a number
        # keeps the old header: a trainer that empties its file on a resume may leave it out.
        if not span.start and not NUMBER.match(_start_of(span.path)):
            self._headers.pop(span.name, None)
        yield from super().read(span)
        if span.closed and span.name not in self._headers:
            # No header was found. These names, without values, let the error that no row has a
            # step list the columns that the file does have.
            yield span.name, dict.fromkeys(_likely_names(span.path))

    def companion_files(self, path: Path) -> list[Path]:
        return list(path.parent.glob("fields.csv"))

    def skippable(self, line: bytes) -> bool:
        return self.header_column.encode() not in line and not line.count(b'"') % 2

    def parse(self, span: Span, line: bytes) -> Values | None:
        text = line.decode(errors="replace")
        header = self._headers.get(span.name)
        if self.header_column in text and (found := _header(text, self.header_column)):
            # It is a header unless it has a step: a row may hold the word too, such as a unit.
            under = dict(zip(header.names, found.names, strict=False)) if header else {}
            if not under.get(self.header_column, "")[:1].isdigit():
                self._headers[span.name] = found
                return None
        if text.startswith("#") or not text.strip():
            return None
        if not header:
            if not (names := self.settings["columns"]):
                return None
            delimiter = next((mark for mark in DELIMITERS if mark in text), " ")
            header = self._headers[span.name] = Header(names, delimiter)
        cells = _cells(text.lstrip("\ufeff"), header.delimiter)
        if len(cells) > len(header.names):
            header.names = _with_later_columns(span.path, header.names)
            if any(cells[len(header.names) :]):
                raise ValueError(f"has {len(cells)} cells under {len(header.names)} column names")
        header.latest = dict(zip(header.names, cells, strict=False))
        return header.latest

    def parse_if_whole(self, span: Span, piece: bytes) -> Values | None:
        # A cut last cell still reads as a number, so it takes a line end or a clean exit.
        if piece.endswith(LINE_ENDS) or span.closed:
            with suppress(ValueError):
                values = self.parse(span, piece)
                if values and len(values) == len(set(self._headers[span.name].names)):
                    return values
        return None

    def parse_after_nul(self, span: Span, rest: bytes) -> Values | None:
        # The first cell may have lost digits. Drop the row if that is the return, or steps fall.
        header = self._headers.get(span.name, Header())
        before = header.latest.get(self.header_column, 0)
        values = self.parse_if_whole(span, rest)
        if values and next(iter(values)) != self.settings["return"]:
            with suppress(ValueError):
                if float(values[self.header_column]) >= float(before):
                    return values
        return None

    def parse_after_cut(self, span: Span, cut_off: bytes, rest: bytes) -> Values | None:
        if rest.startswith(b"#") or _header(rest.decode(errors="replace"), self.header_column):
            return self.parse(span, rest)
        # After the cut line "2", "13,..." may be 13 or 213. The line that follows tells which.
        with span.path.open("rb") as file, suppress(ValueError):
            file.seek(span.start + len(rest))
            lines = rest, file.read(TAIL_BYTES)
            first, following = (re.split(rb"[,;\s]", line)[0] for line in lines)
            target = float(following)
            if abs(float(cut_off + first) - target) < abs(float(first) - target):
                return self.parse_if_whole(span, cut_off + rest)
        return super().parse_after_cut(span, cut_off, rest)


def _cells(text: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        if "unexpected end of data" in str(error):
            raise RecordContinues from None
        raise ValueError(f"is not CSV ({error})") from None


def _possible_headers(text: str) -> Iterator[Header]:
    for delimiter in DELIMITERS:
        with suppress(ValueError):
            cells = _cells(text.lstrip("\ufeff# "), delimiter)
            yield Header([cell.strip() for cell in cells], delimiter)


def _header(text: str, header_column: str) -> Header | None:
    fitting = (h for h in _possible_headers(text) if header_column in h.names and len(h.names) > 1)
    return next(fitting, None)


def _start_of(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(TAIL_BYTES)


def _likely_names(path: Path) -> list[str]:
    """Guess the columns of a file without a known header, from the widest line at its top."""
    lines = [line for line in _start_of(path).splitlines() if line and not line.startswith("#{")]
    guesses = (header.names for line in lines for header in _possible_headers(line))
    return max(guesses, key=len, default=[])


def _with_later_columns(path: Path, names: list[str]) -> list[str]:
    """Add the columns that TorchBeast's logger names in fields.csv, and not in its header."""
    fields = path.with_name("fields.csv")
    with suppress(FileNotFoundError), fields.open(encoding="utf-8", errors="replace") as file:
        return max([names, *(r for r in csv.reader(file) if r[: len(names)] == names)], key=len)
    return names
