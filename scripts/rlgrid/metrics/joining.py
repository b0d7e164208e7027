"""Joining the records of a run's attempts, writers and phases into one series of returns."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import TYPE_CHECKING

from rlgrid import suggest
from rlgrid.metrics.counting import Leg, begins_anew, restarts
from rlgrid.metrics.course import Part, Seam
from rlgrid.metrics.log import BeganAgain, Log, MetricsError, Place, Record, listed
from rlgrid.metrics.mixtures import MERGE, Mixture, label, worker_of
from rlgrid.metrics.progress import Progress
from rlgrid.metrics.returns import Returns

if TYPE_CHECKING:
    from rlgrid.metrics.gathering import Gatherer

MOST_PLACES = 1000
COMPARED_RETURNS = 1000

Writer = tuple[str, str]  # a source, and the worker that its rows name


class Joiner:
    def __init__(
        self,
        log: Log,
        returns: Returns,
        unmarked: Sequence[bool | None],
        further: "Gatherer | None",
    ) -> None:
        """`unmarked` holds the `saved` of each resume that left no seam in the log."""
        self._log, self._returns, self._unmarked = log, returns, unmarked
        self._further = further
        self._names: set[str] = set()
        self._sources: set[str] = set()
        self._writers: dict[Writer, int] = {}
        self._count = 0
        self._last_step: int | None = None
        self.legs: list[Leg] = []
        self.parts: list[Part] = []
        self.phases = [0]  # the step at which each began
        self.setbacks_allowed = 0  # where a log, such as W&B's, takes each for a resume

    def add_attempt(self, records: Iterable[Record], saved: bool | None) -> None:
        """`saved`: whether it found more in work/ than logs, if that is known."""
        before, attempt = self._count, _Attempt(self._log)
        self._returns.add(self._rows(records, attempt))
        if self._further:
            self._further.end_attempt()
        part = Part(attempt.leg, range(before, self._count), rewritten=self._log.rewritten)
        part.resumes = len(self._unmarked) + self.setbacks_allowed
        part.resumes_if_rewritten = part.resumes + len(self._log.resumes)
        self.parts.append(part)
        if self._log.settings["merge"] == "check":
            attempt.mixture.check()
        if attempt.latest is None:
            return
        leg = attempt.finished_leg()
        if self._unmarked:
            leg.start = None
        fallen = sorted(attempt.fallen)
        phases = [by for writer in fallen for by in self._untangle(writer, before, attempt)]
        if len(self.parts) > 1:
            self._follow_on(part, saved)
            phases = [part.base + by for by in phases]
        self.phases += phases
        if self._returns.lowest_step(before) is not None:
            self._last_step = leg.last
        else:
            self._last_step = max(leg.last, self._last_step or 0)
        if leg.first:
            self.legs.append(leg)

    def last_step(self) -> int:
        if self._count and self._last_step is not None:
            return self._last_step
        if not self._names:
            skipped = "".join(f". {note}" for note in self._log.notes())
            raise MetricsError(f"the trainer's metrics hold no rows (`metrics.path`){skipped}")
        key = "step" if self._last_step is None else "return"
        name = self._log.settings[key]
        hint = suggest(name, self._names - {name})
        hint = f"{hint} " if hint.endswith("?") else ""
        if key == "step" and self._log.settings["format"] == "csv":
            hint += "If the file has no header line, `metrics.columns` names its columns. "
        if key == "return" and self._log.settings["where"]:
            hint += "Only those count that `metrics.where` chooses. "
        raise MetricsError(
            f"no row of {listed(self._sources)} has a value for {name!r} (`metrics.{key}`). "
            f"{hint}The names found: {listed(self._names)}"
        )

    def _rows(
        self, records: Iterable[Record], attempt: "_Attempt"
    ) -> Iterator[tuple[int, float, int, int]]:
        log, previous, where = self._log, dict[str, int](), self._log.settings["where"].items()
        reached: dict[Writer, int] = {}
        further = self._further
        for source, values in records:
            if not self._count:
                self._names.update(values)
                self._sources.add(source)
            step, value = log.step(source, values), log.number(source, values, "return")
            chosen = not where or all(label(values.get(k)) == label(v) for k, v in where)
            if not chosen:
                value = None
            if further and (step is None or value is None):
                further.add(source, step, values, chosen, self._count)
            if step is None:
                if value is not None and source in previous:
                    raise MetricsError(
                        f"{source}: the return that follows step {previous[source]:,} has no "
                        f"{log.settings['step']!r} (`metrics.step`)"
                    )
                continue
            attempt.add(step, values, value is not None)
            if value is None:
                continue
            attempt.mixture.add(source, step, values)
            writer = log.writer(source), worker_of(values)
            if step < (last := reached.get(writer, step)):
                attempt.fallen.add(writer)
                if 2 * step <= last and len(attempt.places) < MOST_PLACES:
                    attempt.places[self._count] = log.place or source, source
            previous[source] = reached[writer] = step
            number = self._writers.setdefault(writer, len(self._writers))
            if further:
                further.add(source, step, values, chosen, self._count, number)
            yield step, value, number, self._count
            self._count += 1

    def _untangle(self, writer: Writer, since: int, attempt: "_Attempt") -> list[int]:
        """Settle each place where a writer's steps go back. Returns where phases were added."""
        log, settings, number = self._log, self._log.settings, self._writers[writer]
        steps, serials = self._returns.written_by(number, since)
        # Offsets mean nothing in a rewritten file. More setbacks than resumes are its writers'.
        rewritten = writer[0] in log.rewritten
        resumes = len(self._unmarked) + len(log.resumes) * rewritten
        setbacks = [i for i, (a, b) in enumerate(pairwise(steps), 1) if b < a]
        for i in setbacks:
            if min(steps[i - 1], -steps[i]) > 2**30 * settings["scale"]:
                raise MetricsError(
                    f"{writer[0]}: {settings['step']!r} falls from {steps[i - 1]:,} to "
                    f"{steps[i]:,}, as a 32-bit count does when it overflows. Name a smaller count "
                    "in `metrics.step`, such as the updates, and its size in `metrics.scale`."
                )
        seams = setbacks if len(setbacks) <= resumes + self.setbacks_allowed else []
        again, offsets, begun = set(restarts(steps)), [0], 0
        saved = rewritten or any(saved is not False for saved in self._unmarked)
        for index in sorted(again.union(seams)):
            resumed = bool(seams and resumes)
            mode = settings["resumed_count"] if resumed and saved else "as_logged"
            place, source = attempt.places.get(serials[index], (writer[0], writer[0]))
            seam = Seam(number, source, serials[index - 1], serials[index], steps[index - 1])
            if index in again and (settings["phases"] == "add" or mode == "from_zero"):
                length, begun = max(steps[begun:index]), index
                self._returns.shift(length, serials[index], number)
                offsets.append(offsets[-1] + length)
                seam = seam._replace(added=length)
            elif index in again and not resumed:
                if settings["merge"] == "all":
                    continue
                raise MetricsError(
                    f"at {place}, {settings['step']!r} falls from {steps[index - 1]:,} to "
                    f"{steps[index]:,} and counts up again. If these are phases of one training, "
                    "`metrics.phases: add` adds their steps up. If they are seeds, let each "
                    "process train one, given by {seed}, or give each a folder, by {seeds} and "
                    "{work_dirs}. " + MERGE
                )
            elif not (anew := _begins_anew(steps, index)) and not steps[index]:
                # A greeting at step 0 says nothing of where the attempt went on.
                self._returns.drop_step_0(serials[index])
                if first := next(filter(None, steps[index:]), 0):
                    self._returns.void(first + offsets[-1], serials[index], number)
                    seam = seam._replace(goes_on=first + offsets[-1])
            elif index in again and mode == "check" and anew:
                raise BeganAgain(steps[index])
            else:
                self._returns.void(steps[index] + offsets[-1], serials[index], number)
                seam = seam._replace(goes_on=steps[index] + offsets[-1])
            self.parts[-1].seams.append(seam)
        if seams and resumes:
            attempt.leg.start = None
        if offsets[-1]:
            attempt.leg.last = offsets[-1] + max(*steps[begun:], attempt.latest or 0)
        elif seams:
            attempt.leg.last = max(*steps[seams[-1] :], attempt.latest or 0)
        return offsets[1:]

    def _follow_on(self, part: Part, saved: bool | None) -> None:
        """Join a resumed attempt to those before it."""
        leg, since = part.leg, part.returns.start
        mode, reached = self._log.settings["resumed_count"], self._last_step or 0
        anew = begins_anew(leg, self.legs)
        unseen = anew and saved is not False and mode != "as_logged" and self._is_news(since, saved)
        if unseen and mode == "check":
            raise BeganAgain(leg.first)
        if unseen:
            base, anew = reached, False
        elif anew:
            base = 0
        else:
            base = min(self.phases, key=lambda phase: abs(phase + leg.first - reached))
        if not anew and reached:  # a greeting, which says nothing of where the attempt went on
            self._returns.drop_step_0(since)
        self._returns.shift(base, since)
        leg.shift(base)
        if anew:
            self.legs.clear()
            self.phases, leg.start = [0], None if self._log.rewritten else leg.start
        elif leg.start is not None:
            logged = self._returns.step_before(leg.first, since)
            gap = leg.gap or max((earlier.gap for earlier in self.legs), default=0)
            leg.start = max(logged, leg.first - gap if gap else 0)
        if (low := self._returns.lowest_step(since)) is not None:
            self._returns.void(low, since)
        # Another file than that of the returns may be written anew, with all its history.
        first = leg.first if leg.first > base and not part.rewritten else None
        part.base, part.anew = base, anew or not reached
        if low is not None or not anew:
            part.goes_on = min((step for step in (low, first) if step is not None), default=None)

    def _is_news(self, since: int, saved: bool | None) -> bool:
        """Unlike a history that is written again, or a start from scratch with the same seed."""
        old = self._returns.earliest(0, since, COMPARED_RETURNS)
        new = self._returns.earliest(since, self._count, COMPARED_RETURNS)
        if not old:
            return True
        pairs = zip(old, new, strict=False)
        same = [a for a, _ in takewhile(lambda pair: _alike(*pair), pairs)]
        # Sparse rewards begin with the same zeros, whatever the agent has learnt.
        telling = len({value for _, value in same}) > 1
        likely = (bool(self._log.rewritten) or not saved) and 2 * len(same) >= len(old)
        return not (len(same) == len(new) or telling or likely)


class _Attempt:
    """What is noted while the records of one attempt go by."""

    def __init__(self, log: Log) -> None:
        self.leg, self.mixture = Leg(), Mixture(log.settings["return"])
        self.latest: int | None = None
        self.fallen: set[Writer] = set()  # the writers whose steps go back
        # Of returns whose step is far back, by serial: the place and the source.
        self.places: dict[int, tuple[Place | str, str]] = {}
        self._progress = Progress(log.settings) if log.has_many_counts else None

    def add(self, step: int, names: Iterable[str], has_return: bool) -> None:
        if self._progress:
            self._progress.add(step, names)
        if has_return or not self._progress:
            self.leg.add(step)
            self.latest = step
        elif self.latest is None:
            self.latest = 0

    def finished_leg(self) -> Leg:
        if self._progress:
            self.leg.last = max(self.leg.last, self._progress.furthest())
        return self.leg


def _begins_anew(steps: Sequence[int], index: int) -> bool:
    """Unlike a resume from an early checkpoint."""
    earlier, later = Leg(), Leg()
    for position, step in enumerate(steps):
        (earlier if position < index else later).add(step)
    return begins_anew(later, [earlier])


def _alike(one: tuple[int, float | None], other: tuple[int, float | None]) -> bool:
    if one[1] is None or other[1] is None:
        return one == other
    return one[0] == other[0] and math.isclose(one[1], other[1], rel_tol=1e-6)
