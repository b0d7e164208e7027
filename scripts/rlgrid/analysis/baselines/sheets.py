"""Reading tables of scores, and CSV files as programs and spreadsheets write them."""

import csv
import io
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from itertools import islice

from rlgrid import UserError, suggest
from rlgrid.study.sections.baselines import Columns

HEADER_WITHIN = 30  # lines; titles and comments may come first
NO_VALUE = {"", "-", "–", "—", "n/a", "na", "#n/a", "null", "none"}

SheetRow = dict[str, str]  # by `column_key`


class Sheet(ABC):
    """A file of scores, read as rows of text."""

    name: str
    header: list[str]
    decimal: str | None = None
    delimiter = ","

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, SheetRow]]:
        """Yield each row after the number by which errors name it."""

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def number(self, line: int, column: str, cell: str) -> float | None:
        """Parse a cell as a number, or return None if it holds no value."""
        if cell.lower() in NO_VALUE:
            return None
        text = re.sub(r"(?<=\d)[\s'](?=\d{3}(?!\d))", "", cell).replace("−", "-")
        point, group = (",", ".") if self.decimal == "," else (".", ",")
        if self.decimal and re.fullmatch(
            rf"[+-]?[1-9]\d?\d?([{group}]\d{{3}})+([{point}]\d*)?", text
        ):
            text = text.replace(group, "")
        # Semicolons come from countries where 1.234 may well be a thousand and more.
        unclear = self.delimiter == ";" and re.fullmatch(r"[+-]?[1-9]\d?\d?(\.\d{3})+", text)
        if re.match(rf"[+-]?[\d{point}]*[{group}]", text) or (unclear and not self.decimal):
            fix = 'Set `decimal` to the sign before the decimals, "," or ".".'
            raise self.error(line, f"{column}: it is unclear which number {cell!r:.80} is. {fix}")
        try:
            return float(text.replace(point, "."))
        except ValueError:
            raise self.error(line, f"{column}: expected a plain number, not {cell!r:.80}") from None

    def step(self, line: int, column: str, cell: str) -> float:
        step = self.number(line, column, cell)
        if step is None or not 0 <= step < math.inf:
            raise self.error(line, f"{column}: expected a number of steps, not {cell!r:.80}")
        return step

    def place(self, line: int) -> str:
        return f"line {line}"

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}:{line}: {problem}")


class CsvSheet(Sheet):
    """A CSV file. Its header is the first row that names the most of `columns`."""

    def __init__(
        self, name: str, text: str, columns: Columns, filters: list[str], decimal: str | None
    ) -> None:
        self.name, self._text, self.decimal = name, text, decimal
        self.delimiter, self._header_line, self.header = self._find_header(columns, filters)

    def rows(self) -> Iterator[tuple[int, SheetRow]]:
        keys = [column_key(name) for name in self.header]
        for line, cells in self._lines(self.delimiter):
            if line <= self._header_line or not any(cells) or cells == self.header:
                continue
            if len(cells) == 1 and cells[0].startswith("#"):
                continue
            if any(cells[len(keys) :]) or any(keys[len(cells) :]):
                problem = f"the header has {len(keys)} cells, but this row has {len(cells)}"
                raise self.error(line, problem)
            yield line, dict(zip(keys, cells, strict=False))

    def _lines(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        file = io.StringIO(self._text, newline="")
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                yield reader.line_num, [cell.strip() for cell in cells]
        except csv.Error as error:
            raise self.error(reader.line_num, f"{error}. Is a quote left open?") from None

    def _find_header(self, columns: Columns, filters: list[str]) -> tuple[str, int, list[str]]:
        """Return the delimiter, the header's line number and its cells."""
        required = [*columns.required, *filters]
        wanted = set(map(column_key, [columns.env, *required]))
        candidates = [
            (delimiter, line, cells)
            for delimiter in ",;\t|"
            for line, cells in islice(self._lines(delimiter), HEADER_WITHIN)
        ]
        if not candidates:
            raise UserError(f"{self.name}: the file is empty")
        delimiter, line, header = max(
            candidates, key=lambda row: (len(wanted & set(map(column_key, row[2]))), len(row[2]))
        )
        for column in [*columns.names, *filters]:
            count = [column_key(name) for name in header].count(column_key(column))
            if count > 1:
                raise self.error(line, f"{count} columns are called {column!r}")
            if not count and column in required:
                hint = suggest(column, filter(None, header))
                raise self.error(line, f"no column {column!r}; name it under `columns`. {hint}")
        return delimiter, line, header


@cache
def column_key(name: str) -> str:
    """Return a column's name in the form that ignores case, spaces and underscores."""
    return re.sub(r"[\s_]+", "_", name.lower())
