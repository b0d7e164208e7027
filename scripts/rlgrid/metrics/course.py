"""How a run's attempts and phases fit together. The returns show it, and every metric follows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from rlgrid.metrics.counting import Leg
from rlgrid.metrics.log import NUMBERED_PHASE, Place
from rlgrid.metrics.series import Piece, Series

Writer = tuple[str, str]  # a source, and the worker that its rows name


class Seam(NamedTuple):
    """Where one writer's steps go back within an attempt, for a new phase or a resume."""

    before: int  # the serials of the values on either side
    after: int
    high: int  # the step of the one before
    added: int = 0  # to the steps from here on, for a phase
    goes_on: int | None = None  # for a resume: its first step
    greets: bool = False  # whether it first logs step 0, which says nothing of where it goes on

    def mend(self, series: Series) -> None:
        """A metric's values between the two belong to the later side once their steps fall."""
        between = series.split(self.before + 1)[1].split(self.after)[0].as_written()
        fallen = (serial for step, serial, _ in zip(*between, strict=True) if step < self.high)
        earlier, later = series.split(next(fallen, self.after))
        later.shift(self.added)
        if self.greets:
            later.drop_step_0()
        if self.goes_on is not None:
            earlier.void(min([self.goes_on, *later.as_written().steps[:1]]))
        series.pieces = earlier.pieces + later.pieces


@dataclass
class Part:
    """What one attempt contributed."""

    leg: Leg = field(default_factory=Leg)
    pieces: dict[str, list[Piece]] = field(default_factory=dict)  # by metric, as logged
    writers: dict[Writer, Writer] = field(default_factory=dict)  # of the sources with returns
    # Of returns whose step is far back, by serial: the place and the source.
    places: dict[int, tuple[Place | str, str]] = field(default_factory=dict)
    seams: dict[Writer, list[Seam]] = field(default_factory=dict)  # of the returns
    rewritten: set[str] = field(default_factory=set)
    # For each resume that left no mark in the log: whether it found more in work/ than logs.
    unmarked: list[bool | None] = field(default_factory=list)
    setbacks_allowed: int = 0  # where a log, such as W&B's, takes each for a resume
    base: int = 0  # what is added to all its steps
    anew: bool = True  # whether it began at the beginning
    goes_on: int | None = None  # what earlier attempts logged beyond this step is void

    @property
    def lead_seams(self) -> list[Seam]:
        """Those that a writer without returns follows."""
        return next(filter(None, self.seams.values()), [])

    def by_writer(self, pieces: Iterable[Piece]) -> dict[Writer, Series]:
        """The files of numbered phases have one writer."""
        found: dict[Writer, Series] = defaultdict(Series)
        for piece in pieces:
            source, _, worker, _ = piece.stream
            own = NUMBERED_PHASE.sub("phase*", source), worker
            found[self.writers.get((source, worker), own)].pieces.append(piece)
        return dict(sorted(found.items()))

    def append(self, later: Series, earlier: Series) -> None:
        """Add a metric's values of this attempt to those before, and void what they replace."""
        if not self.anew:  # a greeting, which says nothing of where the attempt went on
            later.drop_step_0()
        later.shift(self.base)
        if earlier.pieces and (low := later.lowest_step()) is not None:
            earlier.void(low)
        if self.goes_on is not None:
            # A file that is written again from the start says nothing of the other files.
            only = self.rewritten if self.anew else ()
            undone = (piece for piece in earlier.pieces if not only or piece.stream.source in only)
            Series(undone).void(self.goes_on + 1)
        earlier.pieces += later.pieces
