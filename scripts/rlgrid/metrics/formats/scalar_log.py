"""Formats that log one value at a time. Those that follow each other at a step make a record."""

import heapq
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path

from rlgrid.metrics.log import Log
from rlgrid.metrics.records import Marks, Record, Settings, Span

Scalar = tuple[float, int, str, float, str]  # time, step, name, value, source

SHORTEST_PHASE = 1.0  # seconds


class ScalarLog(Log):
    is_ordered_by_time = True

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        super().__init__(work, settings, resumes)
        self._counter: float | None = None  # the latest value of the metric that counts steps
        self.has_count_per_tag = settings["step"] == "step"
        # By source, the times of the present attempt's first and latest return.
        self._times: dict[str, list[float]] = {}
        self._unread: set[str] = set()
        self._writers: dict[str, str] = {}

    @abstractmethod
    def scalars(self, span: Span) -> Iterator[Scalar]:
        """Yield the values of a span, and move its `start` past each."""

    def begin_attempt(self) -> None:
        self._counter = None
        self._times = {}
        self._writers = {}

    def writer(self, source: str) -> str:
        """Return the writer of a file whose returns ended before these began, or else `source`."""
        if source not in self._writers:
            begins = self._times.get(source, [0])[0]
            ended = (
                self._writers[other]
                for other, (first, last) in self._times.items()
                if other in self._writers and first + SHORTEST_PHASE <= last <= begins
            )
            # While an earlier writer's file still has values to come, this is a new writer.
            overlap = any(other in self._unread for other in self._writers)
            self._writers[source] = source if overlap else next(ended, source)
        return self._writers[source]

    def read(self, span: Span) -> Iterator[Record]:
        return self.merge([span])

    def merge(self, spans: list[Span]) -> Iterator[Record]:
        """Merge by time, since one writer may count the steps for another's returns."""
        row: dict[str, float] = {}
        where = ""
        several = len(spans) > 1
        self.sources.clear()
        by_time = heapq.merge(*map(self._timed, spans), key=itemgetter(0, 1))
        for _, step, name, value, source in by_time:
            if row and (step != row["step"] or name in row):
                yield where, self._with_step(row)
                row = {}
            if self.settings["return"] not in row:  # the row's source is that of its return
                where = source
            row["step"] = step
            # A metric that is itself called "step" must not pass for the format's own.
            row["metrics.step" if name == "step" else name] = value
            if several:
                self.sources[name] = source
        if row:
            yield where, self._with_step(row)

    def _timed(self, span: Span) -> Iterator[Scalar]:
        """Yield a span's values, and note the times of its returns for `writer`."""
        self._unread.add(span.name)
        for scalar in self.scalars(span):
            if scalar[2] == self.settings["return"]:
                self._times.setdefault(span.name, [scalar[0], 0])[1] = scalar[0]
            yield scalar
        self._unread.discard(span.name)

    def _with_step(self, row: dict[str, float]) -> dict[str, float]:
        """Give a row the latest value of the metric that counts the steps."""
        self._counter = row.get(self.settings["step"], self._counter)
        if self._counter is not None:
            row[self.settings["step"]] = self._counter
        return row
