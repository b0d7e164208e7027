"""Reading all that a run logged into its curves, and keeping its logs safe across a resume."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from rlgrid.metrics.curve import Curve
from rlgrid.metrics.divergence import checked_curve
from rlgrid.metrics.extra_metrics import read_extra_metrics
from rlgrid.metrics.joining import Joiner
from rlgrid.metrics.log import Log, open_log
from rlgrid.metrics.metric_table import MetricTable
from rlgrid.metrics.records import Marks, MetricsError, Record, Settings
from rlgrid.metrics.series import MetricSeries
from rlgrid.metrics.step_ranges import undisturbed_end

CUT_AT_BUDGET = (
    "The resumed trainer went on beyond its `steps`. The run is scored at its budget, but its "
    "saved model has trained for longer."
)


def prepare_resume(work: Path, settings: Settings) -> dict[str, list[int]]:
    """Return where each log ends, and copy the logs, since the next attempt may empty them."""
    log = open_log(work, settings)
    marks = log.marks()
    log.save_copies(marks)
    return marks


def end_resume(work: Path, settings: Settings, marks: Marks) -> None:
    """After an attempt, delete `prepare_resume`'s copies of the logs that have only grown."""
    if marks:
        open_log(work, settings).drop_copies(marks)


def has_logs(work: Path, settings: Settings) -> bool:
    return work.is_dir() and bool(open_log(work, settings).files())


def read_curve(
    work: Path,
    settings: Settings,
    resumes: Sequence[Marks] = (),
    found_states: Sequence[bool | None] = (),
    budget: int | None = None,
    live: bool = False,
    also: Collection[str] | None = None,
    until: int | None = None,
    start: int = 0,
) -> Curve:
    """Return the curve of a run's returns. Raise MetricsError if the logs give none.

    For each attempt, `resumes` holds what `prepare_resume` returned ({} for the first), and
    `found_states` whether it found more in work/ than logs. A resumed run is cut at its `budget` of
    steps, and a trial at its first return at or past the check `until`. With `live`, the logs may
    end within a record. `also` names extra metrics, which are read in the same pass. `start` is
    taken off each step, for a trainer that counts on from its parent's steps.
    """
    log = open_log(work, settings, resumes)
    log.live = live
    log.start = start
    try:
        with closing(MetricTable(log, also)) as table:
            joiner = _join_attempts(log, table, list(zip_longest(resumes, found_states)))
            returns = joiner.returns
            last_step = joiner.last_step()
            end = None
            if until:
                end = returns.lowest_step(until)
            elif budget and len(resumes) > 1 and joiner.step_ranges and last_step > budget:
                ranges = joiner.step_ranges
                end = undisturbed_end(budget, ranges, returns.lowest_step, settings["scale"])
            notes = [*joiner.notes, *log.notes()[:5]]
            last_kept = returns.step_before(end + 1) if end else 0
            if last_kept:
                last_step = last_kept
                returns.drop_from(last_kept + 1)
                notes.insert(0, CUT_AT_BUDGET)
            curve = _curve_of_returns(returns, settings, last_step)
            cut = end if last_kept else None
            extra = read_extra_metrics(log, table, joiner.attempts, last_step, cut)
    except OSError as error:
        raise MetricsError(f"cannot read the metrics: {error}") from None
    return replace(curve, notes=curve.notes + notes, due=bool(last_kept), extra=extra)


def _join_attempts(
    log: Log, table: MetricTable, resumes: list[tuple[Marks, bool | None]]
) -> Joiner:
    """Read the log into `table`. If no resume left a mark, all of it counts as one attempt."""
    joiner = Joiner(log, table, [saved for marks, saved in resumes[1:] if not marks])

    def as_one() -> Iterator[Record]:
        for index, records in enumerate(log.attempts()):
            joiner.allowed_falls = index
            yield from records

    found_state = dict(enumerate((saved for marks, saved in resumes if marks), 1))
    for index, records in enumerate(log.attempts() if log.resumes else [as_one()]):
        joiner.add(records, index > 0, found_state.get(index))
    return joiner


def _curve_of_returns(returns: MetricSeries, settings: Settings, last_step: int) -> Curve:
    name = settings["return"]
    curve, has_ceased = checked_curve(returns, name, settings, last_step)
    if not curve.rows:
        raise MetricsError(f"{name!r} (`metrics.return`) was logged only before a resume undid it")
    if has_ceased:
        raise MetricsError(
            f"{name!r} has no number after step {curve.rows[-1][0]:,}, though the run went on to "
            f"{last_step:,}. To score it on what came before, set `metrics.gaps: ignore`."
        )
    return curve
