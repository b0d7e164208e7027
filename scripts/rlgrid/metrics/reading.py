"""From all that a finished run logged to one curve."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, repeat, zip_longest
from pathlib import Path

from rlgrid.metrics.counting import due_at
from rlgrid.metrics.curve import Curve
from rlgrid.metrics.extra_metrics import read_further
from rlgrid.metrics.gathering import Gatherer
from rlgrid.metrics.joining import Joiner
from rlgrid.metrics.judging import judged_curve
from rlgrid.metrics.log import Log, Marks, MetricsError, Record, Settings, open_log
from rlgrid.metrics.series import Series

CUT_AT_BUDGET = (
    "The resumed trainer went on beyond its `steps`. The run is scored at its budget, but its "
    "saved model has trained for longer."
)


def prepare_resume(work: Path, settings: Settings) -> dict[str, list[int]]:
    """Where the next attempt's rows will start. It may empty the logs, so they are copied."""
    log = open_log(work, settings)
    log.keep(marks := log.marks())
    return marks


def end_resume(work: Path, settings: Settings, marks: Marks) -> None:
    """Drop the copies of the logs that the attempt only added to."""
    if marks:
        open_log(work, settings).release(marks)


def has_logs(work: Path, settings: Settings) -> bool:
    return work.is_dir() and open_log(work, settings).exists()


def read_curve(
    work: Path,
    settings: Settings,
    resumes: Sequence[Marks] = (),
    saved: Sequence[bool | None] = (),
    budget: int | None = None,
    live: bool = False,
    also: Collection[str] | None = None,
    until: int | None = None,
    start: int = 0,
) -> Curve:
    """`resumes` holds what `prepare_resume` returned before each attempt, {} for the first.

    `saved` tells for each whether it found more in work/ than logs. A resumed run is cut at its
    `budget`. With `live`, the logs may end in the middle of a record. `also` names further
    metrics, which are read in the same pass. The curve is `due`, and cut, at its first return at
    or past the step `until`. Steps count from the logged step `start`.
    """
    log = open_log(work, settings, resumes)
    log.live, log.start = live, start
    try:
        with closing(Gatherer(log, also)) as gatherer:
            joiner = _joined(log, gatherer, list(zip_longest(resumes, saved)))
            returns, last_step, due = joiner.returns, joiner.last_step(), None
            if until:
                due = returns.lowest_step(until)
            elif budget and len(resumes) > 1 and joiner.legs and last_step > budget:
                due = due_at(budget, joiner.legs, returns.lowest_step, settings["scale"])
            if cut := due and returns.step_before(due + 1):
                returns.void((last_step := cut) + 1)
            curve = _curve_of_returns(returns, settings, last_step)
            notes = [*curve.notes, *[CUT_AT_BUDGET] * bool(cut), *joiner.notes, *log.notes()[:5]]
            extra = read_further(log, gatherer, joiner.parts, last_step, cut and due)
    except OSError as error:
        raise MetricsError(f"cannot read the metrics: {error}") from None
    return replace(curve, notes=notes, due=bool(cut), extra=extra)


def _joined(log: Log, gatherer: Gatherer, resumes: list[tuple[Marks, bool | None]]) -> Joiner:
    joiner = Joiner(log, gatherer, [saved for marks, saved in resumes[1:] if not marks])

    def as_one() -> Iterator[Record]:
        for index, records in enumerate(log.attempts()):
            joiner.setbacks_allowed = index
            yield from records

    attempts: Iterable[Iterable[Record]] = log.attempts() if log.resumes else [as_one()]
    marked = chain([None], (saved for marks, saved in resumes if marks), repeat(None))
    for records, saved in zip(attempts, marked, strict=False):
        joiner.add_attempt(records, saved)
    return joiner


def _curve_of_returns(returns: Series, settings: Settings, last_step: int) -> Curve:
    name = settings["return"]
    curve, ceased = judged_curve(returns, name, settings, last_step)
    if not curve.rows:
        raise MetricsError(f"{name!r} (`metrics.return`) was logged only before a resume undid it")
    if ceased:
        raise MetricsError(
            f"{name!r} has no number after step {curve.rows[-1][0]:,}, though the run went on to "
            f"{last_step:,}. To score it on what came before, set `metrics.gaps: ignore`."
        )
    return curve
