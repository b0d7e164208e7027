"""Reading baselines' scores: CSV as spreadsheets write it, and JSON as papers publish it."""

import csv
import io
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from rlgrid import UserError, suggest
from rlgrid.runs.command import as_text
from rlgrid.study.sections.baselines import Columns

HEADER_WITHIN = 30  # lines; titles and comments may come first
NO_VALUE = {"", "-", "–", "—", "n/a", "na", "#n/a", "null", "none"}

Row = dict[str, str]  # by `column_key`


class Sheet(ABC):
    name: str
    header: list[str]
    decimal: str | None = None
    delimiter = ","

    @abstractmethod
    def rows(self) -> Iterator[tuple[int, Row]]:
        """Yield (number, row), where the number is the line or entry that errors name."""

    def has(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.header)

    def number(self, line: int, column: str, cell: str) -> float | None:
        """Parse a cell such as "1 234,5". None if blank; an error if a separator is unclear."""
        if cell.lower() in NO_VALUE:
            return None
        text = re.sub(r"(?<=\d)[\s'](?=\d{3}(?!\d))", "", cell).replace("−", "-")
        point, group = (",", ".") if self.decimal == "," else (".", ",")
        grouped = rf"[+-]?[1-9]\d?\d?([{group}]\d{{3}})+([{point}]\d*)?"
        if self.decimal and re.fullmatch(grouped, text):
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
    """A CSV file, whose header is the first row with most of `columns` and of `where`'s keys."""

    def __init__(
        self, name: str, text: str, columns: Columns, where: list[str], decimal: str | None
    ) -> None:
        self.name, self._text, self.decimal = name, text, decimal
        required = [*columns.required, *where]
        wanted = set(map(column_key, [columns.env, *required]))
        candidates = [
            (delimiter, line, cells)
            for delimiter in ",;\t|"
            for line, cells in islice(self._lines(delimiter), HEADER_WITHIN)
        ]
        if not candidates:
            raise UserError(f"{name}: the file is empty")
        self.delimiter, self._header_line, self.header = max(
            candidates, key=lambda row: (len(wanted & set(map(column_key, row[2]))), len(row[2]))
        )
        line = self._header_line
        for column in [*columns.names, *where]:
            count = list(map(column_key, self.header)).count(column_key(column))
            if count > 1:
                raise self.error(line, f"{count} columns are called {column!r}")
            if not count and column in required:
                hint = suggest(column, filter(None, self.header))
                raise self.error(line, f"no column {column!r}; name it under `columns`. {hint}")

    def rows(self) -> Iterator[tuple[int, Row]]:
        keys = [column_key(name) for name in self.header]
        for line, cells in self._lines(self.delimiter):
            if line <= self._header_line or not any(cells) or cells == self.header:
                continue
            if len(cells) == 1 and cells[0].startswith("#"):
                continue
            if any(cells[len(keys) :]) or any(keys[len(cells) :]):  # empty extras are fine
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


@cache
def column_key(name: str) -> str:
    """Return a column's name in the form that ignores case, spaces and underscores."""
    return re.sub(r"[\s_]+", "_", name.lower())


class JsonSheet(Sheet):
    """A JSON file of records, whose lists are curves, or of scores by env or model and env."""

    def __init__(self, name: str, text: str, columns: Columns, where: list[str]) -> None:
        self.name, self._columns = name, columns
        records = [record for value in self._values(text) for record in self._records(value)]
        self._records_by_key = [{column_key(k): v for k, v in r.items()} for r in records]
        self.header = list(dict.fromkeys(key for record in records for key in record))
        if not records:
            raise UserError(f"{name}: the file is empty")
        for column in [*columns.required, *where]:
            if not self.has(column):
                hint = suggest(column, self.header)
                raise UserError(f"{name}: no key {column!r}; name it under `columns`. {hint}")
        self._keys = [column_key(c) for c in [*columns.names, *where] if self.has(c)]

    def rows(self) -> Iterator[tuple[int, Row]]:
        score_keys = set(map(column_key, self._columns.score))
        for number, record in enumerate(self._records_by_key, 1):
            if not score_keys & record.keys():  # a line of other metrics
                continue
            cells: dict[str, Any] = {key: record.get(key) for key in self._keys}
            lengths = {key: len(cell) for key, cell in cells.items() if isinstance(cell, list)}
            if len(set(lengths.values())) > 1:
                sizes = ", ".join(f"{key} has {length}" for key, length in lengths.items())
                raise self.error(number, f"the lists differ in length: {sizes}")
            only_scores = bool(lengths) and lengths.keys() <= score_keys
            lists_seeds = only_scores and not self.has(self._columns.step)
            for index in range(max(lengths.values(), default=1)):
                row = {k: _text(c[index] if k in lengths else c) for k, c in cells.items()}
                if lists_seeds:  # without steps, a list of scores has one for each seed
                    row.setdefault(column_key(self._columns.seed), str(index))
                yield number, row

    def place(self, line: int) -> str:
        return f"entry {line}"

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}: {self.place(line)}: {problem}")

    def _values(self, text: str) -> Iterator[Any]:
        """Yield each of the JSON values that follow each other in the text."""
        decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
        end = 0
        while start := re.compile(r"\S").search(text, end):
            try:
                value, end = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError) as error:
                raise UserError(f"{self.name}: it cannot be read as JSON: {error}") from None
            yield value

    def _records(self, value: Any) -> list[dict[str, Any]]:
        """Turn records, one record, {model: {env: scores}} or {env: scores} into records."""
        env, model, score = self._columns.env, self._columns.model, self._columns.score[0]
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            return value
        if not isinstance(value, dict):
            return [{score: value}]
        if set(map(column_key, value)) & set(map(column_key, self._columns.names)):
            return [value]
        if all(isinstance(inner, dict) for inner in value.values()):
            return [
                {model: name, env: task, score: scores}
                for name, by_env in value.items()
                for task, scores in by_env.items()
            ]
        return [{env: task, score: scores} for task, scores in value.items()]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key {key!r} comes twice")
        values[key] = value
    return values


def _text(cell: Any) -> str:
    return "" if cell is None else as_text(cell).strip()
