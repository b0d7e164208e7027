"""Reading extra metrics: which of their rows count, and where those lie among the run's steps."""

import math
from array import array
from collections.abc import Sequence
from itertools import accumulate, count

from rlgrid.metrics.attempts import LoggedAttempt, Writer, resolve_resets
from rlgrid.metrics.curve import ExtraCurve, ExtraMetrics, not_logged
from rlgrid.metrics.divergence import checked_curve
from rlgrid.metrics.log import Log
from rlgrid.metrics.metric_table import MetricTable
from rlgrid.metrics.origins import MERGE_ADVICE, averaging_notes, series_of_tag, source_kind
from rlgrid.metrics.records import MOST_CHOICES, NUMBERED_PHASE, MetricsError
from rlgrid.metrics.series import NO_LIMIT, Chunk, MetricSeries, Origin, Rows
from rlgrid.words import listed

# In TensorBoard and MLflow, a metric (tag) may have a count of its own as its step, such as the
# updates. It is taken to have one if its steps differ from the nearby returns' by this factor.
OWN_COUNT_FACTOR = 1.5


def read_extra_metrics(
    log: Log, table: MetricTable, attempts: Sequence[LoggedAttempt], last_step: int, cut: int | None
) -> ExtraMetrics | None:
    """Return the extra metrics up to the step `cut`, or None if the table was asked for none."""
    if table.also is None:
        return None
    found = ExtraMetrics(sorted(table.names - {log.settings["step"]}), {}, {})
    for name in sorted(table.also):
        if name not in found.names:
            found.metrics[name] = not_logged(name, found.names)
            continue
        try:
            metric = _ExtraMetric(name, log, table, attempts)
            found.metrics[name] = metric.read(last_step, cut)
            found.notes[name] = metric.notes
        except MetricsError as error:
            found.metrics[name] = f"{name!r} has no score: {error}"
    return found


class _ExtraMetric:
    def __init__(
        self, name: str, log: Log, table: MetricTable, attempts: Sequence[LoggedAttempt]
    ) -> None:
        self._name = name
        self._log = log
        self._table = table
        self._attempts = attempts
        self._origins = self._origins_to_use()
        self.notes: list[str] = []
        if name in table.stepless:
            self.notes.append(f"Where {name!r} has no step, it takes that of the row before.")

    def read(self, last_step: int, cut: int | None) -> ExtraCurve:
        end = self._end_of_own_count() if self._log.has_count_per_tag else None
        series = self._join_like_returns() if end is None else self._stretch_own_count(end)
        if cut:
            series.drop_from(cut + 1)
        curve, has_ceased = checked_curve(series, self._name, self._log.settings, last_step)
        if not curve.rows:
            raise MetricsError(
                "it is logged only without a step, or in training that was not kept."
            )
        score = curve.score(self._log.settings["kind"])
        has_score = math.isfinite(score) and not has_ceased
        self.notes = list(dict.fromkeys(curve.notes + self.notes))
        steps, values = map(list, zip(*curve.rows, strict=True))
        return ExtraCurve(score if has_score else None, has_ceased, steps, values)

    def _origins_to_use(self) -> set[Origin]:
        """Return the origins of this metric that are most like those of the returns.

        Raise MetricsError if they are no single curve, as with training and evaluation.
        """
        settings = self._log.settings
        refuses_mixing = settings["merge"] == "check"

        def kind(origin: Origin) -> object:
            return (source_kind(origin.source), origin.purpose) if refuses_mixing else None

        return_kinds = {kind(o) for o in self._origins_of(settings["return"]) if o.chosen}
        origins = self._origins_of(self._name)
        rank = {origin: (origin.chosen, kind(origin) in return_kinds) for origin in origins}
        with_numbers = origins & self._table.with_numbers[self._name] or origins
        best = max((rank[origin] for origin in with_numbers), default=(False, False))
        kinds = {kind(origin) for origin in with_numbers if rank[origin] == best}
        if len(kinds) > 1 and kinds.isdisjoint(return_kinds):
            raise MetricsError(
                "it is logged for more than one purpose, such as training and evaluation, and none "
                f"is that of the returns. Log each under a name of its own. {MERGE_ADVICE}"
            )
        used = {origin for origin in origins if rank[origin] == best and kind(origin) in kinds}
        keys = series_of_tag(self._name, (origin.source for origin in used))
        if keys and refuses_mixing:
            raise MetricsError(
                f"it is several series under one tag ({listed(sorted(keys), MOST_CHOICES)}), in "
                f"folders of their own. Log each under a tag of its own. {MERGE_ADVICE}"
            )
        return used

    def _origins_of(self, name: str) -> set[Origin]:
        return {chunk.origin for each in self._attempts for chunk in each.chunks.get(name, ())}

    def _chunks(self, attempt: LoggedAttempt) -> list[Chunk]:
        return [c for c in attempt.chunks.get(self._name, ()) if c.origin in self._origins]

    def _join_like_returns(self) -> MetricSeries:
        joined = MetricSeries()
        for attempt in self._attempts:
            by_writer = attempt.by_writer(self._chunks(attempt))
            self.notes += averaging_notes(self._name, {w.source for w in by_writer}, self._log)
            later = MetricSeries()
            for writer, series in by_writer.items():
                self._apply_resets(series, writer, attempt)
                later.chunks += series.chunks
            attempt.append(later, joined)
        return joined

    def _apply_resets(self, series: MetricSeries, writer: Writer, attempt: LoggedAttempt) -> None:
        """Apply the returns' resets if the metric is ordered among them; else find its own."""
        resets = attempt.resets.get(writer, attempt.main_resets)
        phase_lengths = [reset.phase_length for reset in resets if reset.phase_length]
        if writer in attempt.resets or self._log.is_ordered_by_time:
            for reset in resets:
                reset.apply(series)
            if not phase_lengths:
                resolve_resets(series, writer.source, attempt, self._log)
        elif not _shift_named_phases(series, attempt):
            own, *_ = resolve_resets(series, writer.source, attempt, self._log, phase_lengths)
            if len(own) < len(phase_lengths):
                self.notes.append(f"{self._name!r} is taken to begin in the first phase.")

    def _end_of_own_count(self) -> int | None:
        """Return the run's step when the tag was last logged, or None if it counts like the run."""
        # Compare the tag's last step with those of the returns logged just before and after it.
        attempts = [each for each in self._attempts if each.steps.first and self._chunks(each)]
        if not attempts:
            return None
        attempt = attempts[-1]
        step, serial = _last_row(self._chunks(attempt))
        returns = MetricSeries(attempt.chunks[self._log.settings["return"]])
        earlier, later = returns.split(serial + 1)
        offset = attempt.offset + sum(
            reset.phase_length for reset in attempt.main_resets if reset.serial_after <= serial
        )
        before = _last_row(earlier.chunks)[0] if earlier.chunks else 0
        if later.chunks:
            after = min(later.chunks, key=lambda chunk: chunk.serials.start).read().steps[0]
        else:  # where the next return would have come, or the run's end
            after = max(before + (attempt.steps.gap or before), attempt.steps.last - offset)
        low, high = sorted([before, after])
        if low <= OWN_COUNT_FACTOR * step and step <= OWN_COUNT_FACTOR * high:
            return None
        return min(high + offset, attempt.steps.last)

    def _join_own_count(self) -> MetricSeries:
        """Join a tag by its own count. If that restarts while the run goes on, it is added on."""
        joined = MetricSeries()
        first_step = None
        offset = 0
        for attempt in self._attempts:
            later = MetricSeries()
            for writer, series in attempt.by_writer(self._chunks(attempt)).items():
                resolve_resets(series, writer.source, attempt, self._log, resumed_count="from_zero")
                later.chunks += series.chunks
            if (lowest := later.lowest_step()) is None:
                continue
            if first_step is None or attempt.from_start:
                joined = MetricSeries()
                first_step = lowest
                offset = 0
            elif lowest <= first_step and (reached := joined.step_before()):
                offset = reached if lowest > 0 else reached + 1
            later.shift(offset)
            joined.drop_from(offset + lowest or NO_LIMIT)  # at step 0, nothing is dropped
            joined.chunks += later.chunks
        return joined

    def _stretch_own_count(self, end: int) -> MetricSeries:
        """Return the tag with its steps scaled evenly, so that the last is `end`."""
        series = self._join_own_count()
        self.notes.append(
            f"{self._name!r} has a count of its own, which is stretched over the run's steps."
        )
        top = series.step_before()
        total = sum(len(rows.steps) for rows in series.blocks())
        numbering = count(1)
        stretched = MetricSeries()
        for steps, _, values in series.blocks():
            order = array("q", (next(numbering) for _ in steps))
            # Values that were all logged without a step have only their order.
            shares = (step / top for step in steps) if top > 0 else (n / total for n in order)
            rows = Rows(array("q", (round(share * end) for share in shares)), order, values)
            stretched.chunks.append(self._table.store(series.chunks[0].origin, rows))
        return stretched


def _shift_named_phases(series: MetricSeries, attempt: LoggedAttempt) -> bool:
    """Move files such as `phase2/loss.csv` to that phase's steps. Return whether any was moved."""
    phases = [reset for reset in attempt.main_resets if reset.phase_length]
    sources = (attempt.falls.get(reset.serial_after, ("", ""))[1] for reset in phases)
    names = [NUMBERED_PHASE.findall(source) for source in sources]
    starts = list(accumulate(reset.phase_length for reset in phases))
    if all(names):
        for chunk in series.chunks:
            if (name := NUMBERED_PHASE.findall(chunk.origin.source)) in names:
                chunk.shift += starts[names.index(name)]
    return any(chunk.shift for chunk in series.chunks)


def _last_row(chunks: list[Chunk]) -> tuple[int, int]:
    """Return the step and the serial of the value that was logged last."""
    rows = max(chunks, key=lambda chunk: chunk.serials.stop).read()
    return rows.steps[-1], rows.serials[-1]
