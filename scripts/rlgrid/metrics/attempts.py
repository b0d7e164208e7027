"""What one attempt logged, and where that belongs in the run's curves.

The place is found from the returns, and then applied to every metric alike.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rlgrid.metrics.log import NUMBERED_PHASE, LinePosition
from rlgrid.metrics.series import Chunk, MetricSeries
from rlgrid.metrics.step_ranges import StepRange


class Writer(NamedTuple):
    """A process with a step count of its own."""

    source: str  # the first that it wrote
    worker: str  # as its rows name it, or ""


class StepReset(NamedTuple):
    """A place where one writer's steps go back within an attempt, for a new phase or a resume."""

    serial_before: int
    serial_after: int
    step_before: int
    phase_length: int = 0  # for a new phase: what is added to the steps from here on
    resumed_at: int | None = None  # for a resume: its first step
    logs_step_0: bool = False  # whether the resume first logs step 0, wherever it goes on

    def apply(self, series: MetricSeries) -> None:
        """Shift a metric's later values for a phase, or drop those that a resume has undone."""
        # Between the two rows, a metric's values belong to the later side once their steps fall.
        between = series.split(self.serial_before + 1)[1].split(self.serial_after)[0].as_written()
        fallen = (
            serial for step, serial, _ in zip(*between, strict=True) if step < self.step_before
        )
        earlier, later = series.split(next(fallen, self.serial_after))
        later.shift(self.phase_length)
        if self.logs_step_0:
            later.drop_step_0()
        if self.resumed_at is not None:
            earlier.drop_from(min([self.resumed_at, *later.as_written().steps[:1]]))
        series.chunks = earlier.chunks + later.chunks


@dataclass
class LoggedAttempt:
    """One attempt's values, and how they join those of the attempts before."""

    steps: StepRange = field(default_factory=StepRange)
    chunks: dict[str, list[Chunk]] = field(default_factory=dict)  # by metric, as logged
    # The writer of the returns, by their source and worker.
    writers: dict[tuple[str, str], Writer] = field(default_factory=dict)
    # By serial, the position and source of each return whose step falls to half or less.
    falls: dict[int, tuple[LinePosition | str, str]] = field(default_factory=dict)
    resets: dict[Writer, list[StepReset]] = field(default_factory=dict)  # in the returns
    rewritten: set[str] = field(default_factory=set)  # the sources that it wrote anew
    # For each resume that left no mark in the log: whether it found more in work/ than logs.
    unmarked_resumes: list[bool | None] = field(default_factory=list)
    allowed_falls: int = 0  # how often the reader, such as W&B's, saw a new attempt begin within
    offset: int = 0  # what is added to all its steps
    from_start: bool = True  # whether it began at the start of the training
    resumed_at: int | None = None  # what earlier attempts logged beyond this step is dropped

    @property
    def main_resets(self) -> list[StepReset]:
        """The resets of the first writer that has any. Writers without returns follow these."""
        return next(filter(None, self.resets.values()), [])

    def by_writer(self, chunks: Iterable[Chunk]) -> dict[Writer, MetricSeries]:
        """Group copies of `chunks` by writer. The files of numbered phases have one writer."""
        found: dict[Writer, MetricSeries] = defaultdict(MetricSeries)
        for chunk in chunks:
            source, worker = chunk.origin.source, chunk.origin.worker
            default = Writer(NUMBERED_PHASE.sub("phase*", source), worker)
            found[self.writers.get((source, worker), default)].chunks.append(replace(chunk))
        return dict(sorted(found.items()))

    def append(self, later: MetricSeries, earlier: MetricSeries) -> None:
        """Add this attempt's values of a metric to `earlier`, and drop those that they replace."""
        if not self.from_start:  # some trainers log step 0 at each start
            later.drop_step_0()
        later.shift(self.offset)
        if earlier.chunks and (lowest := later.lowest_step()) is not None:
            earlier.drop_from(lowest)
        if self.resumed_at is not None:
            undone = earlier.chunks
            # A file that is written again from the start says nothing of the other files.
            if self.from_start and self.rewritten:
                undone = [chunk for chunk in undone if chunk.origin.source in self.rewritten]
            MetricSeries(undone).drop_from(self.resumed_at + 1)
        earlier.chunks += later.chunks
