"""Further metrics: which of their rows count, and how they follow the course of the returns."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, count

from rlgrid.metrics.course import Part, Writer
from rlgrid.metrics.curve import ExtraMetrics, Reading, not_logged
from rlgrid.metrics.gathering import Gatherer
from rlgrid.metrics.judging import judged_curve
from rlgrid.metrics.log import NUMBERED_PHASE, Log, MetricsError, listed
from rlgrid.metrics.mixtures import MERGE, averaged, kind_of, series_of_tag
from rlgrid.metrics.series import NEVER, Rows, Series, Stream
from rlgrid.metrics.untangling import untangle

# A metric whose steps differ from those of the returns around it by this factor counts otherwise.
OTHER_COUNT = 1.5


def read_further(
    log: Log, gatherer: Gatherer, parts: Sequence[Part], last_step: int, due: int | None
) -> ExtraMetrics | None:
    """None unless the gatherer was asked for any. Whatever was logged beyond `due` is left out."""
    if gatherer.also is None:
        return None
    found = ExtraMetrics(sorted(gatherer.names - {log.settings["step"]}), {}, {})
    for name in sorted(gatherer.also):
        if name not in found.names:
            found.metrics[name] = not_logged(name, found.names)
            continue
        try:
            metric = _Metric(name, log, gatherer, parts)
            found.metrics[name], found.notes[name] = metric.reading(last_step, due), metric.notes
        except MetricsError as error:
            found.metrics[name] = f"{name!r} has no score: {error}"
    return found


class _Metric:
    def __init__(self, name: str, log: Log, gatherer: Gatherer, parts: Sequence[Part]) -> None:
        self._name, self._log, self._gatherer, self._parts = name, log, gatherer, parts
        self._streams = self._streams_that_count()
        self.notes: list[str] = []
        if name in gatherer.stepless:
            self.notes.append(f"Where {name!r} has no step, it takes that of the row before.")

    def reading(self, last_step: int, due: int | None) -> Reading:
        end = self._end_of_own_count() if self._log.has_many_counts else None
        series = self._joined() if end is None else self._stretched(self._counted_on(), end)
        if due:
            series.void(due + 1)
        curve, ceased = judged_curve(series, self._name, self._log.settings, last_step)
        if not curve.rows:
            raise MetricsError(
                "it is logged only without a step, or in training that was not kept."
            )
        score = curve.score(self._log.settings["kind"])
        self.notes = list(dict.fromkeys(curve.notes + self.notes))
        steps, values = map(list, zip(*curve.rows, strict=True))
        return Reading(
            score if math.isfinite(score) and not ceased else None, ceased, steps, values
        )

    def _streams_that_count(self) -> set[Stream]:
        """Those most like the returns' own. Refuses a mixture, as of training and evaluation."""
        settings = self._log.settings
        every, scored = (
            {piece.stream for part in self._parts for piece in part.pieces.get(name, ())}
            for name in (self._name, settings["return"])
        )
        checked = settings["merge"] == "check"
        kinds = {s: checked and (kind_of(s.source), s.purpose) for s in every | scored}
        of_returns = {kinds[stream] for stream in scored if stream.chosen}
        ranks = {stream: (stream.chosen, kinds[stream] in of_returns) for stream in every}
        numbered = {s for s in every if (self._name, s) in self._gatherer.numbered} or every
        best = max((ranks[stream] for stream in numbered), default=(False, False))
        left = {kinds[stream] for stream in numbered if ranks[stream] == best}
        used = {stream for stream in every if ranks[stream] == best and kinds[stream] in left}
        if len(left) > 1 and not best[1]:
            raise MetricsError(
                "it is logged for more than one purpose, such as training and evaluation, and none "
                f"is that of the returns. Log each under a name of its own. {MERGE}"
            )
        if checked and (keys := series_of_tag(self._name, (stream.source for stream in used))):
            raise MetricsError(
                f"it is several series under one tag ({listed(keys)}), in folders of their own. "
                f"Log each under a tag of its own. {MERGE}"
            )
        return used

    def _logged(self, part: Part) -> Series:
        pieces = part.pieces.get(self._name, ())
        return Series(replace(piece) for piece in pieces if piece.stream in self._streams)

    def _joined(self) -> Series:
        joined = Series()
        for part in self._parts:
            later, writers = Series(), part.by_writer(self._logged(part).pieces)
            self.notes += averaged(self._name, {s for s, _ in writers}, self._log.settings)
            for writer, series in writers.items():
                self._mend(series, writer, part)
                later.pieces += series.pieces
            part.append(later, joined)
        return joined

    def _mend(self, series: Series, writer: Writer, part: Part) -> None:
        """By the seams of the returns, and by its own where those say nothing."""
        seams = part.seams.get(writer, part.lead_seams)
        phases = [seam.added for seam in seams if seam.added]
        if writer in part.seams or self._log.is_by_time:  # it is logged among the returns
            for seam in seams:
                seam.mend(series)
            if not phases:
                untangle(series, writer[0], part, self._log)
        elif not _shift_named_phases(series, part):
            own = untangle(series, writer[0], part, self._log, phases).seams
            if len(own) < len(phases):
                self.notes.append(f"{self._name!r} is taken to begin in the first phase.")

    def _end_of_own_count(self) -> int | None:
        """If its steps are not the run's: the run's step when it was last logged."""
        parts = [part for part in self._parts if part.leg.first and self._logged(part).pieces]
        if not parts:
            return None
        part = parts[-1]
        step, serial = _last_row(self._logged(part))
        pieces = part.pieces[self._log.settings["return"]]
        earlier, later = Series(pieces).split(serial + 1)
        offset = part.base + sum(seam.added for seam in part.lead_seams if seam.after <= serial)
        before = _last_row(earlier)[0] if earlier.pieces else 0
        if later.pieces:
            after = min(later.pieces, key=lambda piece: piece.serials.start).read().steps[0]
        else:  # where the next return would have come, or the run's end
            after = max(before + (part.leg.gap or before), part.leg.last - offset)
        if min(before, after) <= OTHER_COUNT * step and step <= OTHER_COUNT * max(before, after):
            return None
        return min(max(before, after) + offset, part.leg.last)

    def _counted_on(self) -> Series:
        """A count of its own that begins again, while the run goes on, adds to the earlier one."""
        joined, beginning, base = Series(), None, 0
        for part in self._parts:
            later = Series()
            for writer, series in part.by_writer(self._logged(part).pieces).items():
                untangle(series, writer[0], part, self._log, resumed_count="from_zero")
                later.pieces += series.pieces
            if (low := later.lowest_step()) is None:
                continue
            if beginning is None or part.anew:
                joined, beginning, base = Series(), low, 0
            elif low <= beginning and (reached := joined.step_before()):
                base = reached + (low <= 0)
            later.shift(base)
            joined.void(base + low or NEVER)  # values without steps replace none
            joined.pieces += later.pieces
        return joined

    def _stretched(self, series: Series, end: int) -> Series:
        self.notes.append(
            f"{self._name!r} has a count of its own, which is stretched over the run's steps."
        )
        top, total = series.step_before(), sum(len(rows.steps) for rows in series.blocks())
        stream, ranks, stretched = series.pieces[0].stream, count(1), Series()
        for steps, _, values in series.blocks():
            order = array("q", (next(ranks) for _ in steps))
            # Values that were all logged without a step have only their order.
            shares = (step / top for step in steps) if top > 0 else (n / total for n in order)
            rows = Rows(array("q", (round(share * end) for share in shares)), order, values)
            stretched.pieces.append(self._gatherer.store(stream, rows))
        return stretched


def _shift_named_phases(series: Series, part: Part) -> bool:
    """Put files such as `phase2/loss.csv` where that phase's returns are, if there are any."""
    phases = [seam for seam in part.lead_seams if seam.added]
    names = [NUMBERED_PHASE.findall(part.places.get(seam.after, ("", ""))[1]) for seam in phases]
    starts = list(accumulate(seam.added for seam in phases))
    for piece in series.pieces if all(names) else ():
        if (name := NUMBERED_PHASE.findall(piece.stream.source)) in names:
            piece.shift += starts[names.index(name)]
    return any(piece.shift for piece in series.pieces)


def _last_row(series: Series) -> tuple[int, int]:
    """The step and the serial of the value that was logged last."""
    rows = max(series.pieces, key=lambda piece: piece.serials.stop).read()
    return rows.steps[-1], rows.serials[-1]
