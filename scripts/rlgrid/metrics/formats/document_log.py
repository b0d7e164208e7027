"""Files that the trainer writes anew each time, with a list of values for each metric."""

import heapq
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any

from rlgrid.metrics.log import Log
from rlgrid.metrics.records import NO_NUMBER, MetricsError, Record, Span, Values

LARGEST_FILE = 128 * 2**20
MOST_PARTS = 20  # of a list's rows that get names of their own
# The names of a value's place in its list, for files without steps, with their first values.
PLACES = {"index": 0, "count": 1}

Columns = dict[str, Sequence[Any]]


class DocumentLog(Log):
    missing_step_hint = (
        "Without steps, `index` numbers the values from 0, and `count` from 1. "
        "`metrics.scale` gives the steps between two values. "
    )

    @abstractmethod
    def columns(self, path: Path) -> Columns:
        """Return the file's lists by name. Raise ValueError if it is not of this format."""

    def own_steps(self, name: str, columns: Columns) -> str | None:
        """Return the name of the list that has this one's steps, if the file itself says so."""
        return None

    def read(self, span: Span) -> Iterator[Record]:
        size = self.size(span.path)
        if span.start >= min(size, span.stop):
            return
        if size > LARGEST_FILE:
            raise MetricsError(f"{span.name} is larger than {LARGEST_FILE >> 20} MiB, the limit")
        try:
            rows = self._rows(self.columns(span.path))
        except ValueError as error:
            if span.closed:
                raise MetricsError(f"{span.name} cannot be read: {error}") from None
            return  # caught in the middle of a write, by a kill or by this read
        span.start = size
        for values in rows:
            yield span.name, values

    def _rows(self, columns: Columns) -> Iterator[Values]:
        """Return the rows of all lists. Those that have different steps are merged by step."""
        step = self.settings["step"]
        by_steps: dict[str, Columns] = defaultdict(dict)
        for name, column in columns.items():
            counter = self.own_steps(name, columns) or step
            if len(columns.get(counter, column)) == len(column):
                by_steps[counter][name] = column
            elif name == self.settings["return"]:
                counts = f"{len(column):,} values, but {counter!r} has {len(columns[counter]):,}"
                raise ValueError(f"{name!r} has {counts} (`metrics.step`)")
            else:
                by_steps[counter][name] = [None]  # only so that an error lists its name
        tables = []
        for counter, table in by_steps.items():
            if counter in columns:
                table[step] = columns[counter]
            elif counter in PLACES:
                first = PLACES[counter]
                table[step] = range(first, first + max(map(len, table.values())))
            tables.append(_as_rows(table))
        return heapq.merge(*tables, key=lambda row: _number_or_0(row.get(step)))


def split_rows(name: str, column: Sequence[Any]) -> Columns:
    """Return a list under its name or, if its values are lists, their means and their parts.

    Only the user knows whether such a row is one evaluation's episodes, or a step and a return.
    """
    if not any(isinstance(row, list) for row in column):
        return {name: column}
    prefix = f"{name}." if name else ""
    columns: Columns = {}
    with suppress(*NO_NUMBER):
        columns[f"{prefix}mean"] = [fmean(row) if row else None for row in column]
        for place, part in zip(range(MOST_PARTS), zip_longest(*column), strict=False):
            columns[f"{prefix}{place}"] = part
    return columns


def _as_rows(table: Mapping[str, Sequence[Any]]) -> Iterator[Values]:
    return (dict(zip(table, cells, strict=True)) for cells in zip_longest(*table.values()))


def _number_or_0(value: Any) -> float:
    return value if isinstance(value, int | float) else 0
