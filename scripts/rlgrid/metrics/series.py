"""One metric's values. They lie in a temporary file, in pieces that can be shifted or voided."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise, zip_longest
from typing import IO, NamedTuple

NEVER = 2**63 - 1


class Stream(NamedTuple):
    """Rows of one origin."""

    source: str
    chosen: bool  # by `metrics.where`
    worker: str = ""
    purpose: frozenset[str] = frozenset()  # as its labels state it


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

    def take(self, places: Sequence[int]) -> "Rows":
        return Rows(
            array("q", map(self.steps.__getitem__, places)),
            array("q", map(self.serials.__getitem__, places)),
            array("d", map(self.values.__getitem__, places)),
        )

    def sorted_by(self, keys: Sequence[int]) -> "Rows":
        return self.take(sorted(range(len(keys)), key=keys.__getitem__))


@dataclass(slots=True)
class Piece:
    """Rows of one stream, in the order of writing. All its steps are as logged."""

    file: IO[bytes]
    offset: int
    size: int  # in bytes, of each of its three columns
    stream: Stream
    serials: range  # of the rows that belong to it
    low: int
    high: int
    rises: bool  # whether no step is below the one before
    shift: int = 0
    floor: int = -NEVER  # only the steps strictly between these two count
    ceiling: int = NEVER

    def read(self) -> Rows:
        """The rows that count, with their steps shifted."""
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


class Series:
    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self.pieces = list(pieces)

    def split(self, serial: int) -> tuple["Series", "Series"]:
        """The rows before `serial`, and the others. Only a piece that has both is copied."""
        earlier, later = Series(), Series()
        for piece in self.pieces:
            if (start := piece.serials.start) < serial < (stop := piece.serials.stop):
                earlier.pieces.append(replace(piece, serials=range(start, serial)))
                later.pieces.append(replace(piece, serials=range(serial, stop)))
            else:
                (earlier if start < serial else later).pieces.append(piece)
        return earlier, later

    def shift(self, by: int) -> None:
        for piece in self.pieces:
            piece.shift += by

    def void(self, from_step: int) -> None:
        for piece in self.pieces:
            piece.ceiling = min(piece.ceiling, from_step - piece.shift)

    def drop_step_0(self) -> None:
        for piece in self.pieces:
            piece.floor = max(piece.floor, -piece.shift)

    def may_go_back(self) -> bool:
        """False if its steps rise in the order of writing. This reads nothing."""
        pieces = sorted(self.pieces, key=lambda piece: piece.serials.start)
        falls = (a.high + a.shift > b.low + b.shift for a, b in pairwise(pieces))
        return any(falls) or not all(piece.rises for piece in pieces)

    def as_written(self) -> Rows:
        """All its rows at once."""
        pieces, rows = sorted(self.pieces, key=lambda piece: piece.serials.start), Rows.empty()
        for piece in pieces:
            rows.extend(piece.read())
        interleaved = any(a.serials.stop > b.serials.start for a, b in pairwise(pieces))
        return rows.sorted_by(rows.serials) if interleaved else rows

    def blocks(self) -> Iterator[Rows]:
        """Its rows by step. Only pieces whose steps overlap are in memory together."""
        pieces = sorted(self.pieces, key=lambda p: (p.low + p.shift, p.serials.start))
        held, is_sorted, left_over = Rows.empty(), True, 0
        for piece, following in zip_longest(pieces, pieces[1:]):
            rows = piece.read()
            is_sorted &= piece.rises and (not held.steps or held.steps[-1:] <= rows.steps[:1])
            held.extend(rows)
            if following and len(held.steps) < 2 * left_over:  # or many writers cost many sorts
                continue
            held = held if is_sorted else held.sorted_by(held.steps)
            ready = bisect_left(held.steps, following.low + following.shift if following else NEVER)
            if ready:
                yield held.between(0, ready)
            held, is_sorted, left_over = held.between(ready, None), True, len(held.steps) - ready

    def points(self) -> Iterator[tuple[int, float]]:
        return chain.from_iterable(zip(b.steps, b.values, strict=True) for b in self.blocks())

    def lowest_step(self, from_step: int = -NEVER) -> int | None:
        for steps, _, _ in self.blocks():
            if steps[-1] >= from_step:
                return steps[bisect_left(steps, from_step)]
        return None

    def step_before(self, step: int = NEVER) -> int:
        """The highest below `step`, or 0."""
        below = (steps for steps, _, _ in self.blocks() if steps[0] < step)
        return max((steps[bisect_left(steps, step) - 1] for steps in below), default=0)
