"""The values of all wanted metrics, put aside in one temporary file while the logs are read."""

import math
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any

from rlgrid.metrics.log import WORDS, Log
from rlgrid.metrics.mixtures import LABEL_NAMES, WORKER_NAMES, purpose_of, worker_of
from rlgrid.metrics.series import Piece, Rows, Stream

CELLS_IN_MEMORY = 40_000
MOST_NAMES = 10_000
MOST_TEXTS = 100  # under a name, before it is no longer searched for a number
GAPS = (None, "")
NO_NUMBER = (TypeError, ValueError, OverflowError)
TELLING_NAMES = frozenset([*WORKER_NAMES, *LABEL_NAMES])


class _Layout:
    """Rows with the same names. Taking their cells all at once is what keeps many metrics cheap."""

    def __init__(self, names: list[str], unmet: list[str], is_telling: bool) -> None:
        self.names, self.is_telling = names, is_telling
        self.take = itemgetter(*names) if names else None
        self.unmet = unmet  # not yet seen with a number
        self.misses: Counter[str] = Counter()
        # By the fields of a Stream: each row's step, serial, and what `take` gave, in one list.
        self.rows: dict[tuple[Any, ...], list[Any]] = defaultdict(list)


class Gatherer:
    def __init__(self, log: Log, also: Collection[str] | None) -> None:
        """Without `also`, it takes only the return, and looks for no other names."""
        self._log, self.also = log, also
        self._wanted = {log.settings["return"], *(also or ())}
        self._file = SpooledTemporaryFile(2**20)  # noqa: SIM115
        self._room = CELLS_IN_MEMORY
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._latest: dict[str, int] = {}  # the step of each source
        self._pieces: dict[str, list[Piece]] = defaultdict(list)
        self.names: set[str] = set()  # of all that has numbers
        self.stepless: set[str] = set()  # those that took the step of the row before
        self.numbered: set[tuple[str, Stream]] = set()  # where a metric holds more than NaN

    def close(self) -> None:
        self._file.close()

    def add(
        self, source: str, step: int | None, values: Mapping[str, Any], chosen: bool, serial: int
    ) -> None:
        if self._log.sources:
            values = self._without_strays(source, step, values, chosen, serial)
        layout = self._layouts.get(names := tuple(values)) or self._new_layout(names)
        if layout.unmet:
            self._meet(layout, values)
        if step is None:
            step = self._latest.get(source)
            self.stepless.update(n for n in layout.names if _number(values[n]) is not None)
        if step is not None:
            self._latest[source] = step
        if step is not None and layout.take:
            origin: tuple[Any, ...] = (source, chosen)
            if layout.is_telling:
                origin += (worker_of(values), purpose_of(values, self._log.settings["return"]))
            layout.rows[origin] += step, serial, layout.take(values)
            self._room -= len(layout.names) + 2
        if self._room < 0:
            self._flush()

    def end_attempt(self) -> dict[str, list[Piece]]:
        """What it logged, by metric."""
        self._flush()
        self._latest.clear()
        pieces, self._pieces = self._pieces, defaultdict(list)
        return pieces

    def store(self, stream: Stream, rows: Rows) -> Piece:
        offset, steps = self._file.seek(0, os.SEEK_END), rows.steps.tolist()
        for column in rows:
            self._file.write(column.tobytes())
        serials, rising = range(rows.serials[0], rows.serials[-1] + 1), sorted(steps)
        size = rows.steps.itemsize * len(steps)
        return Piece(
            self._file, offset, size, stream, serials, rising[0], rising[-1], rising == steps
        )

    def _new_layout(self, names: tuple[str, ...]) -> _Layout:
        wanted = [name for name in names if name in self._wanted]
        unmet = [] if self.also is None else [name for name in names if name not in self.names]
        self._room -= len(names)
        self._layouts[names] = _Layout(wanted, unmet, not TELLING_NAMES.isdisjoint(names))
        return self._layouts[names]

    def _without_strays(
        self, source: str, step: int | None, values: Mapping[str, Any], chosen: bool, serial: int
    ) -> Mapping[str, Any]:
        """Values of other sources than the row's are added as rows of their own."""
        sources = self._log.sources
        strays = [n for n in self._wanted.intersection(values) if sources.get(n, source) != source]
        for name in strays:
            self.add(sources[name], step, {name: values[name]}, chosen, serial)
        return {n: value for n, value in values.items() if n not in strays} if strays else values

    def _meet(self, layout: _Layout, values: Mapping[str, Any]) -> None:
        for name in [name for name in layout.unmet if values[name] not in GAPS]:
            layout.misses[name] += 1
            if (number := _number(values[name])) is not None and len(self.names) < MOST_NAMES:
                self.names.add(name)
            if number is not None or layout.misses[name] > MOST_TEXTS:
                layout.unmet.remove(name)

    def _flush(self) -> None:
        found: dict[tuple[str, Stream], list[Rows]] = defaultdict(list)
        for layout in self._layouts.values():
            for origin, flat in layout.rows.items():
                steps, serials = array("q", flat[::3]), array("q", flat[1::3])
                columns = zip(*flat[2::3], strict=True) if len(layout.names) > 1 else [flat[2::3]]
                for name, cells in zip(layout.names, columns, strict=True):
                    found[name, Stream(*origin)].append(_numbers(steps, serials, cells))
        self._layouts, self._room = {}, CELLS_IN_MEMORY
        for (name, stream), parts in found.items():
            rows = Rows.empty()
            for part in parts:
                rows.extend(part)
            if rows.steps:
                rows = rows.sorted_by(rows.serials) if len(parts) > 1 else rows
                self._pieces[name].append(self.store(stream, rows))
                self.names.add(name)
            if not all(map(math.isnan, rows.values)):
                self.numbered.add((name, stream))


def _numbers(steps: "array[int]", serials: "array[int]", cells: Sequence[Any]) -> Rows:
    """The rows whose cells hold numbers."""
    with suppress(*NO_NUMBER):
        return Rows(steps, serials, array("d", [*map(float, cells)]))
    filled = [index for index, cell in enumerate(cells) if cell not in GAPS]
    found = {index: n for index in filled if (n := _number(cells[index])) is not None}
    steps, serials = (array("q", map(column.__getitem__, found)) for column in (steps, serials))
    return Rows(steps, serials, array("d", found.values()))


def _number(value: Any) -> float | None:
    """Text is a gap here, since no further metric may fail a run."""
    try:
        return float(value)
    except NO_NUMBER:
        return WORDS.get(str(value).strip().lower())
