"""From all that a finished run logged to one curve."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, repeat, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from rlgrid.metrics.counting import due_at
from rlgrid.metrics.curve import LONGEST_GAP, Curve
from rlgrid.metrics.joining import Joiner
from rlgrid.metrics.log import Log, Marks, MetricsError, Record, Settings, open_log
from rlgrid.metrics.returns import Returns

if TYPE_CHECKING:
    from rlgrid.metrics.gathering import Gatherer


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
) -> Curve:
    """`resumes` holds what `prepare_resume` returned before each attempt, {} for the first.

    `saved` tells for each whether it found more in work/ than logs. A resumed run is cut at its
    `budget`. With `live`, the logs may end in the middle of a record. `also` names further
    metrics, which are read in the same pass. The curve is `due`, and cut, at its first return at
    or past the step `until`.
    """
    log = open_log(work, settings, resumes)
    log.live = live
    with ExitStack() as stack:
        returns, gatherer = stack.enter_context(closing(Returns())), None
        if also is not None:
            from rlgrid.metrics import further, gathering  # only these need numpy

            gatherer = stack.enter_context(closing(gathering.Gatherer(log, also)))
        try:
            joiner = _joined(log, returns, list(zip_longest(resumes, saved)), gatherer)
        except OSError as error:
            raise MetricsError(f"cannot read the metrics: {error}") from None
        last_step, notes, due = joiner.last_step(), log.notes(), None
        if until:
            due = returns.lowest_step(from_step=until)
        elif budget and len(resumes) > 1 and joiner.legs and last_step > budget:
            due = due_at(budget, joiner.legs, lambda step: returns.lowest_step(from_step=step))
        if cut := due and returns.step_before(due + 1):
            notes.append(
                "The resumed trainer went on beyond its `steps`. The run is scored at its "
                "budget, but its saved model has trained for longer."
            )
            returns.cut(last_step := cut)
        curve = returns.curve(last_step, _diverged(returns, settings, last_step))
        if gatherer:
            found = further.read_further(log, gatherer, joiner.parts, last_step, cut and due)
            curve = replace(curve, further=found)
        return replace(curve, notes=notes, due=bool(cut))


def _joined(
    log: Log,
    returns: Returns,
    resumes: list[tuple[Marks, bool | None]],
    gatherer: "Gatherer | None",
) -> Joiner:
    joiner = Joiner(log, returns, [saved for marks, saved in resumes[1:] if not marks], gatherer)

    def as_one() -> Iterator[Record]:
        for index, records in enumerate(log.attempts()):
            joiner.setbacks_allowed = index
            yield from records

    attempts: Iterable[Iterable[Record]] = log.attempts() if log.resumes else [as_one()]
    marked = chain([None], (saved for marks, saved in resumes if marks), repeat(None))
    for records, saved in zip(attempts, marked, strict=False):
        joiner.add_attempt(records, saved)
    return joiner


def _diverged(returns: Returns, settings: Settings, last_step: int) -> bool:
    """Whether the returns turned NaN for good. If they ceased instead, that is an error."""
    last = returns.last_number()
    if last is None:
        return True
    if settings["gaps"] == "ignore":
        return False
    nans = returns.nans_after(last)[1]
    if nans and nans > LONGEST_GAP * returns.longest_nan_gap():
        return True
    if 10 * last < 9 * last_step and last_step - last > LONGEST_GAP * returns.longest_pause():
        raise MetricsError(
            f"{settings['return']!r} has no number after step {last:,}, though the run went on to "
            f"{last_step:,}. To score it on what came before, set `metrics.gaps: ignore`."
        )
    return False
