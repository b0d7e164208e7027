"""Why one writer's steps go back within an attempt: a phase, a resume, or mere disorder."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rlgrid.metrics.counting import Leg, begins_anew, restarts
from rlgrid.metrics.course import Part, Seam
from rlgrid.metrics.log import BeganAgain, Log, MetricsError
from rlgrid.metrics.mixtures import MERGE
from rlgrid.metrics.series import Rows, Series

OVERFLOW = (
    "as a 32-bit count does when it overflows. Name a smaller count in `metrics.step`, such as the "
    "updates, and its size in `metrics.scale`. If the log has none, the trainer needs a wider one."
)
UNMARKED_RESUME = "Where the steps go back, that is taken for the resume, and the later rows win."


class Untangled(NamedTuple):
    seams: list[Seam]
    reached: int | None = None  # after the last seam: the highest step, as logged
    resumed: bool = False  # whether a resume lies among them


def untangle(
    series: Series,
    source: str,
    part: Part,
    log: Log,
    phases: Sequence[int] = (),
    resumed_count: str | None = None,
) -> Untangled:
    """Find and mend the seams of one metric of one writer. Refuses a count that begins again.

    `phases` holds the lengths of the run's phases, if the returns have shown them.
    """
    settings, lowest = log.settings, min((piece.low for piece in series.pieces), default=0)
    if lowest < -(2**30) * settings["scale"]:
        raise MetricsError(f"{source}: {settings['step']!r} falls to {lowest:,}, {OVERFLOW}")
    steps, serials, _ = series.as_written() if series.may_go_back() else Rows.empty()
    if not (setbacks := [i for i, (a, b) in enumerate(pairwise(steps), 1) if b < a]):
        return Untangled([])
    for i in setbacks if settings["phases"] == "one" else ():  # a count without a sign
        if 3 * 2**30 < (steps[i - 1] - steps[i]) / settings["scale"] <= 2**32:
            raise MetricsError(f"{source}: {settings['step']!r} falls to {steps[i]:,}, {OVERFLOW}")
    # Offsets mean nothing in a rewritten file. More setbacks than resumes are its writers'.
    rewritten = source in part.rewritten
    resumes = len(part.unmarked) + len(log.resumes) * rewritten
    excused = setbacks if len(setbacks) <= resumes + part.setbacks_allowed else []
    resumed = bool(excused and resumes)
    saved = rewritten or any(saved is not False for saved in part.unmarked)
    mode = (resumed_count or settings["resumed_count"]) if resumed and saved else "as_logged"
    again = set(setbacks if len(setbacks) == len(phases) else restarts(steps))
    seams, lengths, offset, begun = [], iter(phases), 0, 0
    for index in sorted(again.union(excused)):
        seam = Seam(serials[index - 1], serials[index], steps[index - 1] + offset)
        if index in again and (settings["phases"] == "add" or mode == "from_zero"):
            seam, begun = seam._replace(added=next(lengths, max(steps[begun:index]))), index
            offset += seam.added
        elif index in again and not resumed:
            if settings["merge"] == "all":
                continue
            place = part.places.get(serials[index], [source])[0]
            raise MetricsError(
                f"at {place}, {settings['step']!r} falls from {steps[index - 1]:,} to "
                f"{steps[index]:,} and counts up again. If these are phases of one training, "
                "`metrics.phases: add` adds their steps up. If they are seeds, let each "
                "process train one, given by {seed}, or give each a folder, by {seeds} and "
                "{work_dirs}. " + MERGE
            )
        elif not (anew := _begins_anew(steps, index)) and not steps[index]:
            first = next(filter(None, steps[index:]), None)
            seam = seam._replace(greets=True, goes_on=first and first + offset)
        elif index in again and mode == "check" and anew:
            raise BeganAgain(steps[index])
        else:
            seam = seam._replace(goes_on=steps[index] + offset)
        seam.mend(series)
        seams.append(seam)
    if not offset and not excused:
        return Untangled(seams)
    return Untangled(seams, max(steps[begun if offset else excused[-1] :]), resumed)


def _begins_anew(steps: Sequence[int], index: int) -> bool:
    """Unlike a resume from an early checkpoint."""
    earlier, later = Leg(), Leg()
    for position, step in enumerate(steps):
        (earlier if position < index else later).add(step)
    return begins_anew(later, [earlier])
