"""One metric's values. They lie in a temporary file, in chunks that can be shifted or cut."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, pairwise, zip_longest
from typing import IO, NamedTuple

NO_LIMIT = 2**63 - 1


class Origin(NamedTuple):
    """Where a row comes from. Rows of different origins are stored apart."""

    source: str
    chosen: bool  # whether `metrics.where` chooses it
    worker: str = ""
    purpose: frozenset[str] = frozenset()  # by its labels, such as {"eval"}


class Rows(NamedTuple):
    """Values of one metric, as three columns."""

    steps: "array[int]"
    serials: "array[int]"  # each row's number among all that the run logged
    values: "array[float]"

    @classmethod
    def empty(cls) -> "Rows":
        return cls(array("q"), array("q"), array("d"))

    def extend(self, other: "Rows") -> None:
        self.steps.extend(other.steps)
        self.serials.extend(other.serials)
        self.values.extend(other.values)

    def between(self, start: int, stop: int | None) -> "Rows":
        return Rows(self.steps[start:stop], self.serials[start:stop], self.values[start:stop])

    def take(self, indexes: Sequence[int]) -> "Rows":
        return Rows(
            array("q", map(self.steps.__getitem__, indexes)),
            array("q", map(self.serials.__getitem__, indexes)),
            array("d", map(self.values.__getitem__, indexes)),
        )

    def sorted_by(self, keys: Sequence[int]) -> "Rows":
        return self.take(sorted(range(len(keys)), key=keys.__getitem__))


@dataclass(slots=True)
class Chunk:
    """Stored rows of one metric and origin, in the order of writing.

    `low`, `high`, `floor` and `ceiling` are steps as logged, before `shift` is added.
    """

    file: IO[bytes]
    offset: int
    size: int  # in bytes, of each of its three columns
    origin: Origin
    serials: range  # of the rows that belong to it
    low: int
    high: int
    rises: bool  # whether no step is below the one before
    shift: int = 0
    floor: int = -NO_LIMIT  # only the steps strictly between these two count
    ceiling: int = NO_LIMIT

    def read(self) -> Rows:
        """Return the rows that have not been dropped, with their steps shifted."""
        rows = Rows.empty()
        self.file.seek(self.offset)
        for column in rows:
            column.frombytes(self.file.read(self.size))
        ends = (bisect_left(rows.serials, end) for end in (self.serials.start, self.serials.stop))
        rows = rows.between(*ends)
        if self.low <= self.floor or self.ceiling <= self.high:
            rows = rows.take([i for i, s in enumerate(rows.steps) if self.floor < s < self.ceiling])
        if self.shift:
            return rows._replace(steps=array("q", map(self.shift.__add__, rows.steps)))
        return rows


class MetricSeries:
    """The chunks that make up a metric. Shifting and dropping rows reads none of them."""

    def __init__(self, chunks: Iterable[Chunk] = ()) -> None:
        self.chunks = list(chunks)

    def split(self, serial: int) -> tuple["MetricSeries", "MetricSeries"]:
        """Return the rows before `serial`, and the others. Only a chunk with both is copied."""
        earlier, later = MetricSeries(), MetricSeries()
        for chunk in self.chunks:
            start, stop = chunk.serials.start, chunk.serials.stop
            if start < serial < stop:
                earlier.chunks.append(replace(chunk, serials=range(start, serial)))
                later.chunks.append(replace(chunk, serials=range(serial, stop)))
            else:
                (earlier if start < serial else later).chunks.append(chunk)
        return earlier, later

    def shift(self, by: int) -> None:
        for chunk in self.chunks:
            chunk.shift += by

    def drop_from(self, from_step: int) -> None:
        for chunk in self.chunks:
            chunk.ceiling = min(chunk.ceiling, from_step - chunk.shift)

    def drop_step_0(self) -> None:
        for chunk in self.chunks:
            chunk.floor = max(chunk.floor, -chunk.shift)

    def may_go_back(self) -> bool:
        """Return False if the steps surely rise in the order of writing. This reads no rows."""
        chunks = sorted(self.chunks, key=lambda chunk: chunk.serials.start)
        falls = (a.high + a.shift > b.low + b.shift for a, b in pairwise(chunks))
        return any(falls) or not all(chunk.rises for chunk in chunks)

    def as_written(self) -> Rows:
        """Return all rows at once, in the order of writing."""
        chunks = sorted(self.chunks, key=lambda chunk: chunk.serials.start)
        rows = Rows.empty()
        for chunk in chunks:
            rows.extend(chunk.read())
        interleaved = any(a.serials.stop > b.serials.start for a, b in pairwise(chunks))
        return rows.sorted_by(rows.serials) if interleaved else rows

    def blocks(self) -> Iterator[Rows]:
        """Yield the rows by step. Only chunks whose steps overlap are in memory together."""
        chunks = sorted(self.chunks, key=lambda c: (c.low + c.shift, c.serials.start))
        held = Rows.empty()
        is_sorted = True
        left_over = 0
        for chunk, following in zip_longest(chunks, chunks[1:]):
            rows = chunk.read()
            is_sorted &= chunk.rises and (not held.steps or held.steps[-1:] <= rows.steps[:1])
            held.extend(rows)
            if following and len(held.steps) < 2 * left_over:  # or many writers cost many sorts
                continue
            held = held if is_sorted else held.sorted_by(held.steps)
            ready = bisect_left(
                held.steps, following.low + following.shift if following else NO_LIMIT
            )
            if ready:
                yield held.between(0, ready)
            held = held.between(ready, None)
            is_sorted = True
            left_over = len(held.steps)

    def without_nan(self) -> Iterator[tuple[Sequence[int], Sequence[float]]]:
        """Yield the steps and values of each block, with NaN left out."""
        for steps, _, values in self.blocks():
            if not math.isnan(sum(values)):
                yield steps, values
            elif any(kept := [not math.isnan(value) for value in values]):
                yield list(compress(steps, kept)), list(compress(values, kept))

    def points(self) -> Iterator[tuple[int, float]]:
        return chain.from_iterable(zip(b.steps, b.values, strict=True) for b in self.blocks())

    def lowest_step(self, from_step: int = -NO_LIMIT) -> int | None:
        for steps, _, _ in self.blocks():
            if steps[-1] >= from_step:
                return steps[bisect_left(steps, from_step)]
        return None

    def step_before(self, step: int = NO_LIMIT) -> int:
        """Return the highest step below `step`, or 0."""
        below = (steps for steps, _, _ in self.blocks() if steps[0] < step)
        return max((steps[bisect_left(steps, step) - 1] for steps in below), default=0)
