"""Reading JSON and JSON Lines of scores, in the shapes that papers publish."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rlgrid import UserError, suggest
from rlgrid.analysis.baselines.sheets import Sheet, SheetRow, column_key
from rlgrid.runs.command import as_text
from rlgrid.study.sections.baselines import Columns

_BLANK = re.compile(r"\s*")


class JsonSheet(Sheet):
    """A JSON file of records, whose lists are curves, or of scores by env or model and env."""

    def __init__(self, name: str, text: str, columns: Columns, filters: list[str]) -> None:
        self.name, self._columns = name, columns
        records = [record for value in self._values(text) for record in self._records(value)]
        self._records_by_key = [{column_key(k): v for k, v in r.items()} for r in records]
        self.header = list(dict.fromkeys(key for record in records for key in record))
        if not records:
            raise UserError(f"{name}: the file is empty")
        for column in [*columns.required, *filters]:
            if not self.has(column):
                hint = suggest(column, self.header)
                raise UserError(f"{name}: no key {column!r}; name it under `columns`. {hint}")
        self._keys = [column_key(c) for c in [*columns.names, *filters] if self.has(c)]

    def rows(self) -> Iterator[tuple[int, SheetRow]]:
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
                if lists_seeds:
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
        while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
            try:
                value, end = decoder.raw_decode(text, blank.end())
            except (ValueError, RecursionError) as error:
                raise UserError(f"{self.name}: it cannot be read as JSON: {error}") from None
            yield value

    def _records(self, value: Any) -> list[dict[str, Any]]:
        """Turn a JSON value of any of the known shapes into flat records."""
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
