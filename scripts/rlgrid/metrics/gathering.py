"""Further metrics, put aside in a temporary file while the returns are read."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter, itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlgrid.metrics.log import WORDS, Log
from rlgrid.metrics.mixtures import LABEL_NAMES, WORKER_NAMES, purpose_of, worker_of

CELLS_IN_MEMORY = 40_000
MOST_NAMES = 10_000
MOST_TEXTS = 100  # under a name, before it is no longer searched for a number
GAPS = (None, "")
NO_NUMBER = (TypeError, ValueError, OverflowError)
TELLING_NAMES = frozenset([*WORKER_NAMES, *LABEL_NAMES])

# `step` is as logged. `serial` counts the returns before the row, and `clock` is the latest's step.
VALUE = np.dtype(
    [("step", "i8"), ("serial", "i8"), ("clock", "i8"), ("stream", "i8"), ("value", "f8")]
)
Values = NDArray[np.void]


class Stream(NamedTuple):
    """Rows of one origin."""

    source: str
    chosen: bool  # by `metrics.where`
    worker: str = ""
    purpose: frozenset[str] = frozenset()  # as its labels state it


@dataclass
class Gathered:
    """One metric's values of one attempt."""

    blocks: list[tuple[int, int]] = field(default_factory=list)  # offsets and sizes in the file
    streams: set[int] = field(default_factory=set)
    numbered: set[int] = field(default_factory=set)  # those that hold more than NaN
    last_step: int = -(2**63)
    goes_back: bool = False


class _Layout:
    """Rows with the same names. Taking their cells all at once is what keeps many metrics cheap."""

    __slots__ = ("cells", "is_telling", "misses", "names", "rows", "take", "unmet")

    def __init__(self, names: tuple[str, ...], wanted: frozenset[str], met: set[str]) -> None:
        self.names = [name for name in names if name in wanted]
        self.take = itemgetter(*self.names) if self.names else None
        self.unmet = [name for name in names if name not in met]  # not yet seen with a number
        self.misses: Counter[str] = Counter()
        self.is_telling = not TELLING_NAMES.isdisjoint(names)
        self.rows: list[int] = []
        self.cells: list[Any] = []  # what `take` gave for each


class Gatherer:
    def __init__(self, log: Log, wanted: Collection[str]) -> None:
        self._log = log
        self.wanted = frozenset(wanted)
        self._file = SpooledTemporaryFile(2**20)  # noqa: SIM115
        self._room = CELLS_IN_MEMORY
        self._rows: list[tuple[int, int, int, int]] = []  # the first four fields of a VALUE
        self._layouts: dict[tuple[str, ...], _Layout] = {}
        self._latest: dict[str, int] = {}  # the step of each source
        self._clock = self._attempt = 0
        self.names: set[str] = set()  # of all that has numbers
        self.streams: dict[tuple[Any, ...], int] = {}  # by the fields of a Stream
        self.writers: dict[int, int] = {}  # of the streams with returns
        self.metrics: dict[str, dict[int, Gathered]] = defaultdict(dict)  # by attempt

    def close(self) -> None:
        self._file.close()

    def add(
        self,
        source: str,
        step: int | None,
        values: Mapping[str, Any],
        chosen: bool,
        serial: int,
        writer: int | None = None,
    ) -> None:
        """`writer` is given for a row with a return."""
        if self._log.sources:
            values = self._without_strays(source, step, values, chosen, serial)
        if not (layout := self._layouts.get(names := tuple(values))):
            layout = self._layouts[names] = _Layout(names, self.wanted, self.names)
            self._room -= len(names)
        if layout.unmet:
            self._meet(layout, values)
        if step is not None or (step := self._latest.get(source)) is not None:
            self._latest[source] = step
            origin: tuple[Any, ...] = (source, chosen)
            if layout.is_telling:
                origin += (worker_of(values), purpose_of(values, self._log.settings["return"]))
            if (stream := self.streams.get(origin)) is None:
                stream = self.streams[origin] = len(self.streams)
            if writer is not None:
                self.writers[stream], self._clock = writer, step
            if layout.take:
                layout.rows.append(len(self._rows))
                layout.cells.append(layout.take(values))
                self._rows.append((step, serial, self._clock, stream))
                self._room -= len(layout.names) + 4
        if self._room < 0:
            self._flush()

    def end_attempt(self) -> None:
        self._flush()
        self._latest.clear()
        self._clock, self._attempt = 0, self._attempt + 1

    def blocks(self, gathered: Gathered) -> Iterator[Values]:
        """The last comes first."""
        for offset, size in reversed(gathered.blocks):
            self._file.seek(offset)
            yield np.frombuffer(self._file.read(size), VALUE)

    def _without_strays(
        self, source: str, step: int | None, values: Mapping[str, Any], chosen: bool, serial: int
    ) -> Mapping[str, Any]:
        """Values of other sources than the row's are added as rows of their own."""
        sources = self._log.sources
        strays = [n for n in self.wanted.intersection(values) if sources.get(n, source) != source]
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
        rows = np.fromiter(chain.from_iterable(self._rows), np.int64).reshape(-1, 4)
        columns = defaultdict(list)
        for layout in filter(attrgetter("rows"), self._layouts.values()):
            places = np.array(layout.rows)
            cells = zip(*layout.cells, strict=True) if len(layout.names) > 1 else [layout.cells]
            for name, column in zip(layout.names, cells, strict=True):
                columns[name].append(_numbers(places, column))
        self._rows, self._layouts, self._room = [], {}, CELLS_IN_MEMORY
        for name, pieces in columns.items():
            places, numbers = (np.concatenate(each) for each in zip(*pieces, strict=True))
            if len(pieces) > 1:
                order = places.argsort()
                places, numbers = places[order], numbers[order]
            if len(places):
                block = np.column_stack([rows.take(places, 0), numbers.view(np.int64)])
                self._keep(name, block.view(VALUE).ravel())

    def _keep(self, name: str, block: Values) -> None:
        self.names.add(name)
        gathered = self.metrics[name].setdefault(self._attempt, Gathered())
        gathered.blocks.append((self._file.seek(0, os.SEEK_END), block.nbytes))
        self._file.write(block.tobytes())
        steps, streams = block["step"], block["stream"]
        gathered.streams.update(np.bincount(streams).nonzero()[0].tolist())
        numbered = streams[~np.isnan(block["value"])]
        gathered.numbered.update(np.bincount(numbered).nonzero()[0].tolist())
        gathered.goes_back |= bool(steps[0] < gathered.last_step or (steps[1:] < steps[:-1]).any())
        gathered.last_step = int(steps[-1])


def _numbers(places: NDArray[Any], cells: Sequence[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The cells that hold numbers, and their places."""
    with suppress(*NO_NUMBER):
        return places, np.fromiter(map(float, cells), float, len(cells))
    filled = [index for index, cell in enumerate(cells) if cell != "" and cell is not None]
    with suppress(*NO_NUMBER):
        return places[filled], np.array([float(cells[index]) for index in filled])
    found = {index: n for index in filled if (n := _number(cells[index])) is not None}
    return places[list(found)], np.array(list(found.values()))


def _number(value: Any) -> float | None:
    """Text is a gap here, since no further metric may fail a run."""
    if isinstance(value, str) and (word := value.strip().lower()) in WORDS:
        return WORDS[word]
    try:
        return float(value)
    except NO_NUMBER:
        return None
