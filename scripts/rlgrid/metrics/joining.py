"""Reading a run's attempts, and finding from their returns how they fit together."""

import math
from collections.abc import Iterable
from itertools import accumulate, islice, takewhile

from rlgrid import suggest
from rlgrid.metrics.attempts import LoggedAttempt, Writer, resolve_resets
from rlgrid.metrics.log import Log
from rlgrid.metrics.metric_table import MetricTable
from rlgrid.metrics.origins import MixedReturnsCheck, averaging_notes, worker_of
from rlgrid.metrics.records import MOST_CHOICES, BeganAgain, MetricsError, NoReturn, Record
from rlgrid.metrics.series import MetricSeries
from rlgrid.metrics.step_ranges import StepRange, TagProgress, counts_from_start
from rlgrid.words import listed

MOST_FALLS = 1000  # whose positions are kept, for the error about a count that begins again
COMPARED_RETURNS = 1000
STARTED_OVER = (
    "The resumed trainer counted from the start, and is taken to have started over. If it went on "
    "from a checkpoint, set `metrics.resumed_count: from_zero`."
)
NEAREST_PHASE = (
    "The resumed trainer is taken to have gone on in the phase that fits its steps best."
)
UNMARKED_RESUME = "Where the steps go back, that is taken for the resume, and the later rows win."


class Joiner:
    """Takes a run's attempts in order, and joins their returns into one series.

    An attempt's `found_state` is whether it found more in work/ than logs, such as a checkpoint,
    or None if that is not known. `unmarked_resumes` holds that of each resume that left no mark.
    """

    def __init__(self, log: Log, table: MetricTable, unmarked_resumes: list[bool | None]) -> None:
        self._log = log
        self._table = table
        self._unmarked_resumes = unmarked_resumes
        self._names: set[str] = set()  # this and `_sources` explain a log without returns
        self._sources: set[str] = set()
        self._sources_with_returns: set[str] = set()
        self._serial = 0
        self._last_step: int | None = None
        self._phase_starts = [0]
        self.returns = MetricSeries()
        self.attempts: list[LoggedAttempt] = []
        self.step_ranges: list[StepRange] = []  # of the attempts since the run last started over
        self.notes: list[str] = []
        self.allowed_falls = 0  # how many new attempts the reader saw within the one being read

    def add(self, records: Iterable[Record], is_resumed: bool, found_state: bool | None) -> None:
        """Store an attempt's values in the table, and append its returns to `returns`."""
        attempt = LoggedAttempt(unmarked_resumes=self._unmarked_resumes)
        self._read(records, attempt)
        if attempt.latest is None:
            return
        self.attempts.append(attempt)
        returns, phase_starts = self._returns_of(attempt)
        if is_resumed:
            self._place_resumed(attempt, returns, found_state)
            self._find_resume_step(attempt, returns)
        attempt.append(returns, self.returns)
        self._phase_starts += [attempt.offset + start for start in phase_starts]
        if returns.lowest_step() is None:
            self._last_step = max(attempt.steps.last, self._last_step or 0)
        else:
            self._last_step = attempt.steps.last
        if attempt.steps.first:
            self.step_ranges.append(attempt.steps)

    def last_step(self) -> int:
        """Return the step that the run reached. Raise NoReturn if it logged no return."""
        if self._sources_with_returns and self._last_step is not None:
            return self._last_step
        if not self._names:
            skipped = "".join(f". {note}" for note in self._log.notes())
            raise NoReturn(self._log.why_no_rows() + skipped)
        key = "step" if self._last_step is None else "return"
        name = self._log.settings[key]
        hint = suggest(name, self._names - {name})
        hint = f"{hint} " if hint.endswith("?") else ""
        if key == "step":
            hint += self._log.missing_step_hint
        elif self._log.settings["where"]:
            hint += "Only those count that `metrics.where` chooses. "
        found = listed((f"{logged:.80}" for logged in sorted(self._names)), MOST_CHOICES)
        raise NoReturn(
            f"no row of {listed(sorted(self._sources))} has a value for {name!r} "
            f"(`metrics.{key}`). {hint}The names found: {found}"
        )

    def _read(self, records: Iterable[Record], attempt: LoggedAttempt) -> None:
        log, table, settings = self._log, self._table, self._log.settings
        tags = TagProgress(settings) if log.has_count_per_tag else None
        mixed_returns = MixedReturnsCheck(settings["return"])
        step_by_source: dict[str, int] = {}  # of the latest return
        step_by_writer: dict[Writer, int] = {}
        for source, values in records:
            self._serial += 1
            if not self._sources_with_returns:
                self._names.update(values)
                self._sources.add(source)
            step = log.step(source, values)
            value = log.number(source, values, "return")
            chosen = log.is_chosen(values)
            has_return = chosen and value is not None
            if step is None and has_return:
                if source in step_by_source:
                    raise MetricsError(
                        f"{source}: the return that follows step {step_by_source[source]:,} has "
                        f"no {settings['step']!r} (`metrics.step`)"
                    )
                # Returns that come before the first step are left out.
                values = {**values, settings["return"]: None}
                has_return = False
            if has_return or table.also is not None:
                table.add(source, step, values, chosen, self._serial)
            if step is None:
                continue
            if tags:
                tags.add(step, values)
            if has_return or not tags:
                attempt.steps.add(step)
                attempt.latest = step
                if step > 0 and source not in attempt.first_steps:
                    attempt.first_steps[source] = step
            elif attempt.latest is None:
                attempt.latest = 0
            if not has_return:
                continue
            mixed_returns.add(source, step, values)
            worker = worker_of(values)
            if not (writer := attempt.writers.get((source, worker))):
                writer = attempt.writers[source, worker] = Writer(log.writer(source), worker)
                self._sources_with_returns.add(source)
            before = step_by_writer.get(writer, step)
            if step < before and 2 * step <= before and len(attempt.falls) < MOST_FALLS:
                attempt.falls[self._serial] = log.position or source, source
            step_by_source[source] = step_by_writer[writer] = step
        if tags:
            attempt.steps.last = max(attempt.steps.last, tags.furthest())
        attempt.chunks = table.end_attempt()
        attempt.rewritten = log.rewritten
        attempt.allowed_falls = self.allowed_falls
        if settings["merge"] == "check":
            mixed_returns.check()

    def _returns_of(self, attempt: LoggedAttempt) -> tuple[MetricSeries, list[int]]:
        """Return an attempt's returns with their step resets resolved, and where phases begin."""
        name = self._log.settings["return"]
        returns = MetricSeries()
        phase_starts: list[int] = []
        if self._unmarked_resumes:
            attempt.steps.start = None
        chosen = (chunk for chunk in attempt.chunks[name] if chunk.origin.chosen)
        for writer, series in attempt.by_writer(chosen).items():
            resets, reached, has_resume = resolve_resets(series, writer.source, attempt, self._log)
            attempt.resets[writer] = resets
            returns.chunks += series.chunks
            phase_lengths = [reset.phase_length for reset in resets if reset.phase_length]
            phase_starts += accumulate(phase_lengths)
            if has_resume:
                attempt.steps.start = None
                self.notes.append(UNMARKED_RESUME)
            if reached is not None:
                attempt.steps.last = sum(phase_lengths) + max(reached, attempt.latest or 0)
        self.notes += averaging_notes(name, {writer.source for writer in attempt.resets}, self._log)
        return returns, phase_starts

    def _place_resumed(
        self, attempt: LoggedAttempt, returns: MetricSeries, found_state: bool | None
    ) -> None:
        """Decide whether a resumed attempt started over, and what to add to its steps."""
        # `resumed_count` says what a count that begins again means. "from_zero": it adds to the
        # earlier steps. "as_logged": the trainer started over. "check": the returns must show that.
        steps = attempt.steps
        mode = self._log.settings["resumed_count"]
        reached = self._last_step or 0
        may_have_loaded = found_state is not False and mode != "as_logged"
        from_start = counts_from_start(steps, self.step_ranges)
        if not from_start:
            attempt.offset = min(
                self._phase_starts, key=lambda start: abs(start + steps.first - reached)
            )
            if len(self._phase_starts) > 1:
                self.notes.append(NEAREST_PHASE)
        elif may_have_loaded and not self._repeats_earlier_returns(returns, found_state):
            if mode == "check":
                raise BeganAgain(steps.first)
            attempt.offset = reached
            from_start = False
        elif may_have_loaded and mode == "check" and returns.chunks and not attempt.rewritten:
            self.notes.append(STARTED_OVER)
        steps.shift(attempt.offset)
        if from_start:
            self.step_ranges.clear()
            self._phase_starts = [0]
            if attempt.rewritten:
                steps.start = None
        elif steps.start is not None:  # estimate the step of the checkpoint that it loaded
            gap = steps.gap or max((earlier.gap for earlier in self.step_ranges), default=0)
            steps.start = max(
                self.returns.step_before(steps.first), steps.first - gap if gap else 0
            )
        attempt.from_start = from_start or not reached

    def _find_resume_step(self, attempt: LoggedAttempt, returns: MetricSeries) -> None:
        """Set the step beyond which a resumed attempt undoes what was logged before."""
        adds_on = self._log.settings["resumed_count"] == "from_zero"
        if not returns.chunks and self._sources_with_returns and (attempt.from_start or adds_on):
            attempt.chunks.clear()  # without a return, nothing shows whether it started over
            return
        steps = [returns.lowest_step(0 if attempt.from_start else 1)]
        # Rows without a return count too, unless a rewritten file may repeat its history.
        if not attempt.rewritten:
            steps += [attempt.first_steps.get(source) for source in self._sources_with_returns]
        attempt.resumed_at = min((attempt.offset + s for s in steps if s is not None), default=None)

    def _repeats_earlier_returns(self, returns: MetricSeries, found_state: bool | None) -> bool:
        """Return whether a resumed attempt's `returns` begin like those of the earlier attempts.

        If so, it has rewritten its history or started over with the same seed, and has not gone on
        from a checkpoint with a new count.
        """
        old, new = (
            list(islice((point for point in series.points() if point[0] > 0), COMPARED_RETURNS))
            for series in (self.returns, returns)
        )
        if not old:
            return False
        pairs = zip(old, new, strict=False)
        same = [point for point, _ in takewhile(lambda pair: _alike(*pair), pairs)]
        # Sparse rewards begin with the same zeros, whatever the agent has learnt. So a match of one
        # constant value counts only if it covers all new returns, or half of the old ones while a
        # log was rewritten or no checkpoint is known.
        values_vary = len({str(value) for _, value in same}) > 1
        repeat_is_likely = bool(self._log.rewritten) or not found_state
        return (
            len(same) == len(new) or values_vary or (repeat_is_likely and 2 * len(same) >= len(old))
        )


def _alike(one: tuple[int, float], other: tuple[int, float]) -> bool:
    both_nan = math.isnan(one[1]) and math.isnan(other[1])
    return one[0] == other[0] and (both_nan or math.isclose(one[1], other[1], rel_tol=1e-6))
