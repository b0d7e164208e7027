"""What a trainer prints, or any other text, from which regular expressions take the numbers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import regex

from rlgrid.files import Damaged, read_json
from rlgrid.metrics.formats import PRINTED
from rlgrid.metrics.formats.line_log import LINE_ENDS, LineLog
from rlgrid.metrics.records import LinePosition, Marks, MetricsError, Record, Settings, Span, Values

COLOUR = regex.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
THOUSANDS = regex.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
MORE_DIGITS = regex.compile(r",\d{3}(?!\d)")
# The patterns may take this long on each line, and save up what they leave of it.
SECONDS_PER_LINE = 0.001
MOST_SECONDS = 2.0


class Reader(LineLog):
    """With several patterns, a row begins with the first that matches, and ends with the last."""

    patterns = ("*.log", "*.txt", "*.out")

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        super().__init__(work, settings, resumes)
        self._patterns = [regex.compile(pattern) for pattern in settings["pattern"]]
        self._is_printed = settings["path"] == PRINTED
        self._seconds_left = MOST_SECONDS
        # By file, the row that has begun: the index of its latest pattern, and its values.
        self._open_rows: dict[str, tuple[int, dict[str, str]]] = {}
        self._matched: set[int] = set()

    def files(self) -> dict[str, Path]:
        return printed_logs(self.work) if self._is_printed else super().files()

    def save_copies(self, marks: Marks) -> None:
        if not self._is_printed:  # each attempt prints to a new file
            super().save_copies(marks)

    def begin_attempt(self) -> None:
        self._open_rows.clear()

    def why_no_rows(self) -> str:
        unmatched = [p for index, p in enumerate(self._patterns) if index not in self._matched]
        if not unmatched:
            return super().why_no_rows()
        where = "that the trainer printed" if self._is_printed else f"of {self.settings['path']}"
        return f"no line {where} matches '{unmatched[-1].pattern}' (`metrics.pattern`)"

    def read(self, span: Span) -> Iterator[Record]:
        if span.skip_before > span.start:
            self._open_rows.pop(span.name, None)
        return super().read(span)

    def parse(self, span: Span, line: bytes) -> Values | None:
        text = plain(line)
        for index, pattern in enumerate(self._patterns):
            if not (found := self._search(pattern, text, span)):
                continue
            self._matched.add(index)
            latest, row = self._open_rows.pop(span.name, (-1, {}))
            groups = dict(_groups(found))
            row = row | groups if latest < index else groups
            if index == len(self._patterns) - 1:
                return row
            self._open_rows[span.name] = index, row
        return None

    def parse_if_whole(self, span: Span, piece: bytes) -> Values | None:
        # A number that was cut short still matches, so it takes a line end or a clean exit.
        with suppress(ValueError):
            return self.parse(span, piece) if span.closed or piece.endswith(LINE_ENDS) else None
        return None

    def _search(self, pattern: regex.Pattern, text: str, span: Span) -> regex.Match | None:
        allowed = min(self._seconds_left + SECONDS_PER_LINE, MOST_SECONDS)
        began = time.thread_time()
        try:
            return pattern.search(text, timeout=allowed)
        except TimeoutError:
            raise MetricsError(
                f"'{pattern.pattern}' (`metrics.pattern`) takes too long, by "
                f"{LinePosition(span.name, span.path, span.start)}. Begin it with plain text, and "
                "repeat nothing that holds a repeat, as (a+)+ does."
            ) from None
        finally:
            self._seconds_left = max(0, allowed - (time.thread_time() - began))


def plain(line: bytes) -> str:
    """Return a line's text, without its end and its colours."""
    text = line.decode(errors="replace").rstrip("\r\n")
    return COLOUR.sub("", text) if "\x1b" in text else text


def printed_logs(work: Path) -> dict[str, Path]:
    """Return the output of the attempts that have written `work`, by their paths from there."""
    numbers: list[int] = []
    with suppress(Damaged, LookupError, TypeError):
        for attempt in read_json(work.with_name("attempts.json")):
            numbers = [*numbers, attempt["number"]] if attempt["resumed"] else [attempt["number"]]
    logs = work.with_name("logs")
    found = (path for number in numbers for path in sorted(logs.glob(f"attempt-{number}.*log")))
    return {f"{PRINTED}/{path.name}": path for path in found}


def _groups(found: regex.Match) -> Iterator[tuple[str, str]]:
    """Yield each group's text, without the marks around a number or between its thousands."""
    starts = {found.start(name) for name in found.groupdict()}
    for name, value in found.groupdict().items():
        if not value:
            continue
        end = found.end(name)
        if value.isdigit() and end + 1 not in starts and MORE_DIGITS.match(found.string, end):
            raise ValueError(rf"has more digits after {value!r}; write (?P<{name}>[\d,]+)")
        value = value.strip(",;|[]()")
        yield name, value.replace(",", "") if "," in value and THOUSANDS.fullmatch(value) else value
