"""The table of all logged values: a row for each metric, origin, step and value.

It lies in a temporary file, so that memory does not grow with the length of the logs. A record
is `chosen` if `metrics.where` chooses it, and its `serial` is its number among all of the run.
"""

import math
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any

from rlgrid.metrics.log import Log
from rlgrid.metrics.origins import LABEL_NAMES, WORKER_NAMES, purpose_of, worker_of
from rlgrid.metrics.records import NO_NUMBER, WORDS, Values
from rlgrid.metrics.series import Chunk, Origin, Rows

CELLS_IN_MEMORY = 40_000
MOST_NAMES = 10_000
MOST_TEXTS = 100  # after so many texts under a name, it is no longer searched for a number
GAPS = (None, "")
ORIGIN_NAMES = frozenset([*WORKER_NAMES, *LABEL_NAMES])


class _RowBuffer:
    """Buffers records that have the same names. Taking their cells at once keeps it cheap."""

    def __init__(self, names: list[str], unconfirmed: list[str], has_labels: bool) -> None:
        self.names = names  # of the wanted metrics
        self.has_labels = has_labels  # whether the records may name a worker or a purpose
        self.take = itemgetter(*names) if names else None
        self.unconfirmed = unconfirmed  # the names not yet seen with a number
        self.misses: Counter[str] = Counter()  # how often each of those held text
        # By the fields of an Origin: each row's step, serial, and what `take` gave, in one list.
        self.rows: dict[tuple[Any, ...], list[Any]] = defaultdict(list)


class MetricTable:
    def __init__(self, log: Log, also: Collection[str] | None) -> None:
        """`also` names the extra metrics. With None, no other names are even collected."""
        self._log = log
        self.also = also
        self._wanted = {log.settings["return"], *(also or ())}
        self._file = SpooledTemporaryFile(2**20)  # noqa: SIM115
        self._cells_left = CELLS_IN_MEMORY
        self._buffers: dict[tuple[str, ...], _RowBuffer] = {}
        self._latest: dict[str, int] = {}  # the step of each source
        self._chunks: dict[str, list[Chunk]] = defaultdict(list)
        self.names: set[str] = set()  # of all logged metrics that have numbers
        self.stepless: set[str] = set()  # the metrics that took the step of the row before
        self.with_numbers: dict[str, set[Origin]] = defaultdict(set)  # where it is not all NaN

    def close(self) -> None:
        self._file.close()

    def add(self, source: str, step: int | None, values: Values, chosen: bool, serial: int) -> None:
        """Add a record's wanted values. Without a step, it takes the latest of its log file."""
        if self._log.sources:
            values = self._split_by_source(source, step, values, chosen, serial)
        names = tuple(values)
        buffer = self._buffers.get(names) or self._new_buffer(names)
        if buffer.unconfirmed:
            self._confirm_names(buffer, values)
        if step is None:
            step = self._latest.get(source)
            self.stepless.update(n for n in buffer.names if _number(values[n]) is not None)
        if step is not None:
            self._latest[source] = step
        if step is not None and buffer.take:
            origin: tuple[Any, ...] = (source, chosen)
            if buffer.has_labels:
                origin += (worker_of(values), purpose_of(values, self._log.settings["return"]))
            buffer.rows[origin] += step, serial, buffer.take(values)
            self._cells_left -= len(buffer.names) + 2
        if self._cells_left < 0:
            self._flush()

    def end_attempt(self) -> dict[str, list[Chunk]]:
        self._flush()
        self._latest.clear()
        chunks, self._chunks = self._chunks, defaultdict(list)
        return chunks

    def store(self, origin: Origin, rows: Rows) -> Chunk:
        offset = self._file.seek(0, os.SEEK_END)
        for column in rows:
            self._file.write(column.tobytes())
        steps = rows.steps.tolist()
        rising = sorted(steps)
        serials = range(rows.serials[0], rows.serials[-1] + 1)
        size = rows.steps.itemsize * len(steps)
        low, high = rising[0], rising[-1]
        return Chunk(self._file, offset, size, origin, serials, low, high, rising == steps)

    def _new_buffer(self, names: tuple[str, ...]) -> _RowBuffer:
        wanted = [name for name in names if name in self._wanted]
        unconfirmed = [] if self.also is None else [n for n in names if n not in self.names]
        self._cells_left -= len(names)
        self._buffers[names] = _RowBuffer(wanted, unconfirmed, not ORIGIN_NAMES.isdisjoint(names))
        return self._buffers[names]

    def _split_by_source(
        self, source: str, step: int | None, values: Values, chosen: bool, serial: int
    ) -> Values:
        """Add the values that came from other sources as rows of their own. Return the rest."""
        sources = self._log.sources
        strays = [n for n in self._wanted.intersection(values) if sources.get(n, source) != source]
        for name in strays:
            self.add(sources[name], step, {name: values[name]}, chosen, serial)
        return {n: value for n, value in values.items() if n not in strays} if strays else values

    def _confirm_names(self, buffer: _RowBuffer, values: Values) -> None:
        """Add to `names` those that hold a number in this record for the first time."""
        for name in [name for name in buffer.unconfirmed if values[name] not in GAPS]:
            buffer.misses[name] += 1
            if (number := _number(values[name])) is not None and len(self.names) < MOST_NAMES:
                self.names.add(name)
            if number is not None or buffer.misses[name] > MOST_TEXTS:
                buffer.unconfirmed.remove(name)

    def _flush(self) -> None:
        """Store the buffered records as one chunk for each metric and origin."""
        found: dict[tuple[str, Origin], list[Rows]] = defaultdict(list)
        for buffer in self._buffers.values():
            for fields, flat in buffer.rows.items():
                steps, serials = array("q", flat[::3]), array("q", flat[1::3])
                columns = zip(*flat[2::3], strict=True) if len(buffer.names) > 1 else [flat[2::3]]
                for name, cells in zip(buffer.names, columns, strict=True):
                    found[name, Origin(*fields)].append(_numbers(steps, serials, cells))
        self._buffers = {}
        self._cells_left = CELLS_IN_MEMORY
        for (name, origin), parts in found.items():
            rows = Rows.empty()
            for part in parts:
                rows.extend(part)
            if rows.steps:
                rows = rows.sorted_by(rows.serials) if len(parts) > 1 else rows
                self._chunks[name].append(self.store(origin, rows))
                self.names.add(name)
            if not all(map(math.isnan, rows.values)):
                self.with_numbers[name].add(origin)


def _numbers(steps: "array[int]", serials: "array[int]", cells: Sequence[Any]) -> Rows:
    with suppress(*NO_NUMBER):
        return Rows(steps, serials, array("d", [*map(float, cells)]))
    filled = [index for index, cell in enumerate(cells) if cell not in GAPS]
    found = {index: n for index in filled if (n := _number(cells[index])) is not None}
    steps, serials = (array("q", map(column.__getitem__, found)) for column in (steps, serials))
    return Rows(steps, serials, array("d", found.values()))


def _number(value: Any) -> float | None:
    """Return a cell's number, or None. Text is a gap, since no extra metric may fail a run."""
    try:
        return float(value)
    except NO_NUMBER:
        return WORDS.get(str(value).strip().lower())
