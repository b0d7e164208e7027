"""What one attempt logged, why its steps go back, and where it belongs in the run's curves."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from rlgrid.metrics.log import Log
from rlgrid.metrics.origins import MERGE_ADVICE
from rlgrid.metrics.records import NUMBERED_PHASE, BeganAgain, LinePosition, MetricsError, Settings
from rlgrid.metrics.series import Chunk, MetricSeries, Rows
from rlgrid.metrics.step_ranges import StepRange, counts_from_start


class Writer(NamedTuple):
    """A process with a step count of its own."""

    source: str  # the first log file that it wrote
    worker: str  # as its rows name it, or ""


class StepReset(NamedTuple):
    """A place where one writer's steps go back within an attempt, for a new phase or a resume."""

    serial_before: int  # a serial is a row's number among all that the run logged
    serial_after: int
    step_before: int
    phase_length: int = 0  # for a new phase: what is added to the steps from here on
    resumed_at: int | None = None  # for a resume: its first step
    logs_step_0: bool = False  # whether the resume logs step 0 before it goes on at a later step

    def apply(self, series: MetricSeries) -> None:
        """Shift a metric's later values for a phase, or drop those that a resume has undone."""
        # Split at the first value between the two rows whose step has fallen, or else at the later.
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
    steps: StepRange = field(default_factory=StepRange)
    latest: int | None = None  # the step of its last row
    first_steps: dict[str, int] = field(default_factory=dict)  # by source, the first past 0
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
            # If it wrote some files again from the start, it undoes values only in those.
            if self.from_start and self.rewritten:
                undone = [chunk for chunk in undone if chunk.origin.source in self.rewritten]
            MetricSeries(undone).drop_from(self.resumed_at + 1)
        earlier.chunks += later.chunks


def resolve_resets(
    series: MetricSeries,
    source: str,
    attempt: LoggedAttempt,
    log: Log,
    phase_lengths: Sequence[int] = (),
    resumed_count: str | None = None,
) -> tuple[list[StepReset], int | None, bool]:
    """Find where one writer's steps go back, for a phase or a resume, and correct `series`.

    Return the resets, the top step after the last phase or resume, and whether there was a resume.
    Raise MetricsError if the count overflows, or restarts for no known reason. `phase_lengths` are
    given if the returns have shown them. `resumed_count` overrides the setting of that name.
    """
    settings = log.settings
    steps, serials, _ = series.as_written() if series.may_go_back() else Rows.empty()
    falls = [index for index, (a, b) in enumerate(pairwise(steps), 1) if b < a]
    _refuse_overflow(series, steps, falls, source, settings)
    if not falls:
        return [], None, False

    # A rewritten file has lost the marks of its resumes.
    is_rewritten = source in attempt.rewritten
    resumes = len(attempt.unmarked_resumes) + (len(log.resumes) if is_rewritten else 0)
    # If there are more falls than resumes, processes share the file, and none counts as a resume.
    resume_falls = falls if len(falls) <= resumes + attempt.allowed_falls else []
    has_resume = bool(resume_falls and resumes)
    may_have_loaded = is_rewritten or any(found is not False for found in attempt.unmarked_resumes)
    # For a count that begins again, "as_logged" replaces the earlier steps, "from_zero" adds to
    # them, and "check" refuses it.
    mode = "as_logged"
    if has_resume and may_have_loaded:
        mode = resumed_count or settings["resumed_count"]
    restarts = set(falls if len(falls) == len(phase_lengths) else _restarts(steps))

    resets = []
    lengths = iter(phase_lengths)
    offset = phase_start = 0
    for index in sorted(restarts.union(resume_falls)):
        reset = StepReset(serials[index - 1], serials[index], steps[index - 1] + offset)
        if index in restarts and (settings["phases"] == "add" or mode == "from_zero"):
            reset = reset._replace(phase_length=next(lengths, max(steps[phase_start:index])))
            offset += reset.phase_length
            phase_start = index
        elif index in restarts and not has_resume:
            if settings["merge"] == "all":
                continue
            position = attempt.falls.get(serials[index], [source])[0]
            raise MetricsError(
                f"at {position}, {settings['step']!r} falls from {steps[index - 1]:,} to "
                f"{steps[index]:,} and counts up again. If these are phases of one training, "
                "`metrics.phases: add` adds their steps up. If they are seeds, let each "
                "process train one, given by {seed}, or give each a folder, by {seeds} and "
                "{work_dirs}. " + MERGE_ADVICE
            )
        elif index in restarts and mode == "check" and _counts_from_start(steps, index):
            raise BeganAgain(steps[index])
        elif steps[index] == 0 and not _counts_from_start(steps, index):
            resumed_at = next((step + offset for step in steps[index:] if step), None)
            reset = reset._replace(logs_step_0=True, resumed_at=resumed_at)
        else:
            reset = reset._replace(resumed_at=steps[index] + offset)
        reset.apply(series)
        resets.append(reset)

    if not offset and not resume_falls:
        return resets, None, False
    return resets, max(steps[phase_start if offset else resume_falls[-1] :]), has_resume


def _refuse_overflow(
    series: MetricSeries, steps: Sequence[int], falls: list[int], source: str, settings: Settings
) -> None:
    """Raise MetricsError if a 32-bit count, with or without a sign, has wrapped around."""
    scale = settings["scale"]
    lowest = min((chunk.low for chunk in series.chunks), default=0)
    wrapped = [lowest] if lowest < -(2**30) * scale else []  # a signed count turns negative
    if settings["phases"] == "one":  # without phases, a fall by nearly 2**32 is an overflow too
        wrapped += [
            steps[i] for i in falls if 3 * 2**30 < (steps[i - 1] - steps[i]) / scale <= 2**32
        ]
    if wrapped:
        raise MetricsError(
            f"{source}: {settings['step']!r} falls to {wrapped[0]:,}, as a 32-bit count does when "
            "it overflows. Name a smaller count in `metrics.step`, such as the updates, and its "
            "size in `metrics.scale`. If the log has none, the trainer needs a wider one."
        )


def _restarts(steps: Sequence[int]) -> list[int]:
    """Return the indexes at which the steps fall to their beginning, and climb from there.

    Processes that share a file also step back, but all along, or only for a row or two.
    """
    halvings = []  # each with its index, and the highest step before
    high = steps[0]
    disorder = 0  # the deepest of the other falls
    for index, step in enumerate(steps):
        if step < high and 2 * step <= high:
            halvings.append((index, high))
            high = step
        else:
            disorder = max(disorder, high - step)
            high = max(high, step)
    top = max(steps)
    # A restart falls at least three times as far as the disorder, from over 2% of the top step.
    deep = [
        (i, high) for i, high in halvings if high - steps[i] >= 3 * disorder and 50 * high > top
    ]
    return [
        index
        for (index, high), (end, _) in pairwise([*deep, (len(steps), 0)])
        if _climbs(steps[index:end], high)
    ]


def _climbs(steps: Sequence[int], high: int) -> bool:
    """Return whether `steps` rise gradually towards `high`, instead of leaping back to it."""
    above = next((index for index, step in enumerate(steps) if step > high), len(steps))
    gap = max((b - a for a, b in pairwise(steps[:above])), default=0)
    leap = steps[above] - steps[above - 1] if above < len(steps) else 0
    return gap > 0 and leap <= max(gap, (high - steps[0]) / 2)


def _counts_from_start(steps: Sequence[int], index: int) -> bool:
    """Return whether the steps from `index` on look like a fresh start, and not like a resume."""
    earlier, later = StepRange(), StepRange()
    for position, step in enumerate(steps):
        (earlier if position < index else later).add(step)
    return counts_from_start(later, [earlier])
