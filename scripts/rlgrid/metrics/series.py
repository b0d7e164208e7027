"""One metric's values. They lie in a temporary file, in chunks that can be shifted or cut."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, pairwise, repeat, zip_longest
from typing import IO, NamedTuple

NO_LIMIT = 2**63 - 1
MOST_POINTS = 10_000  # of a curve


class Origin(NamedTuple):
    """Where a row comes from. Rows of different origins are stored apart."""

    source: str
    chosen: bool  # whether `metrics.where` chooses it
    worker: str = ""
    purpose: frozenset[str] = frozenset()  # by its labels, such as {"eval"}


class Rows(NamedTuple):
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
    """Stored rows of one metric and origin, in the order of writing."""

    file: IO[bytes]
    offset: int
    size: int  # in bytes, of each of its three columns
    origin: Origin
    serials: range  # of the rows that belong to it
    low: int  # like `high`, `floor` and `ceiling`, a step as logged, before `shift` is added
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
            # Put off sorting until the rows have doubled, or each of many writers costs a sort.
            if following and len(held.steps) < 2 * left_over:
                continue
            held = held if is_sorted else held.sorted_by(held.steps)
            next_step = following.low + following.shift if following else NO_LIMIT
            if ready := bisect_left(held.steps, next_step):
                yield held.between(0, ready)
            held = held.between(ready, None)
            is_sorted = True
            left_over = len(held.steps)

    def without_nan(self) -> Iterator[tuple[Sequence[int], Sequence[float]]]:
        for steps, _, values in self.blocks():
            if not math.isnan(sum(values)):  # a quick test that none is NaN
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


def thinned(series: MetricSeries) -> tuple[list[tuple[int, float]], list[int]]:
    """Return the mean over each of equal bins of steps, and how many numbers each bin holds.

    NaN is left out. No bin spans the start of the last tenth or the last step, so both kinds of
    score stay exact.
    """
    blocks = [(steps[0], steps[-1], len(steps)) for steps, _ in series.without_nan()]
    if not blocks:
        return [], []
    first, last = blocks[0][0], blocks[-1][1]
    count = sum(size for *_, size in blocks)
    width = 1 if count <= MOST_POINTS else (last - first) // MOST_POINTS + 1
    edges = 9 * last // 10, last - 1, last
    bins: dict[int, tuple[int, float, int]] = {}  # by its end: its last step, sum and count
    for steps, values in series.without_nan():
        if width == 1 and len(set(steps)) == len(steps):  # as in most logs, so it pays to be quick
            bins.update(zip(steps, zip(steps, values, repeat(1)), strict=True))
            continue
        start = 0
        while start < len(steps):
            step = steps[start]
            end = step - step % width + width - 1
            if end > edges[0]:
                end = min(end, *(edge for edge in edges if edge >= step))
            stop = bisect_right(steps, end, start)
            _, total, size = bins.get(end, (0, 0.0, 0))
            bins[end] = steps[stop - 1], sum(values[start:stop], total), size + stop - start
            start = stop
    rows = [(step, total / size) for step, total, size in bins.values()]
    return rows, [size for *_, size in bins.values()]
