"""Reading a run's attempts, and finding from their returns how they fit together."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, islice, takewhile

from rlgrid import suggest
from rlgrid.metrics.counting import Leg, begins_anew
from rlgrid.metrics.course import Part, Writer
from rlgrid.metrics.gathering import Gatherer
from rlgrid.metrics.log import BeganAgain, Log, MetricsError, Record, listed
from rlgrid.metrics.mixtures import Mixture, averaged, label, worker_of
from rlgrid.metrics.progress import Progress
from rlgrid.metrics.series import Series
from rlgrid.metrics.untangling import UNMARKED_RESUME, untangle

MOST_PLACES = 1000
COMPARED_RETURNS = 1000
STARTED_OVER = (
    "The resumed trainer counted from the start, and is taken to have started over. If it went on "
    "from a checkpoint, set `metrics.resumed_count: from_zero`."
)
NEAREST_PHASE = (
    "The resumed trainer is taken to have gone on in the phase that fits its steps best."
)


class Joiner:
    def __init__(self, log: Log, gatherer: Gatherer, unmarked: list[bool | None]) -> None:
        """`unmarked` holds the `saved` of each resume that left no mark in the log."""
        self._log, self._gatherer, self._unmarked = log, gatherer, unmarked
        self._names: set[str] = set()
        self._sources: set[str] = set()
        self._scored: set[str] = set()  # the sources with returns
        self._serial, self._has_begun = 0, False
        self._last_step: int | None = None
        self._phases = [0]  # the step at which each began
        self.returns = Series()
        self.legs: list[Leg] = []
        self.parts: list[Part] = []
        self.notes: list[str] = []
        self.setbacks_allowed = 0

    def add_attempt(self, records: Iterable[Record], saved: bool | None) -> None:
        """`saved`: whether it found more in work/ than logs, if that is known."""
        log, part = self._log, Part(unmarked=self._unmarked)
        attempt = _Attempt(log, part.leg)
        self._gather(records, attempt, part)
        is_resumed, self._has_begun = self._has_begun, True
        part.pieces, part.rewritten = self._gatherer.end_attempt(), log.rewritten
        part.setbacks_allowed = self.setbacks_allowed
        if log.settings["merge"] == "check":
            attempt.mixture.check()
        if attempt.latest is None:
            return
        self.parts.append(part)
        leg, returns, phases = attempt.finished_leg(), Series(), list[int]()
        if self._unmarked:
            leg.start = None
        logged = (replace(p) for p in part.pieces[log.settings["return"]] if p.stream.chosen)
        for writer, series in part.by_writer(logged).items():
            seams, reached, resumed = untangle(series, writer[0], part, log)
            part.seams[writer] = seams
            returns.pieces += series.pieces
            phases += accumulate(seam.added for seam in seams if seam.added)
            if resumed:
                leg.start = None
                self.notes.append(UNMARKED_RESUME)
            if reached is not None:
                leg.last = sum(seam.added for seam in seams) + max(reached, attempt.latest)
        sources = {source for source, _ in part.seams}
        self.notes += averaged(log.settings["return"], sources, log.settings)
        if is_resumed:
            firsts = [step for source, step in attempt.firsts.items() if source in self._scored]
            self._follow_on(part, returns, saved, min(firsts, default=None))
        part.append(returns, self.returns)
        self._phases += [part.base + start for start in phases]
        has_returns = returns.lowest_step() is not None
        self._last_step = leg.last if has_returns else max(leg.last, self._last_step or 0)
        if leg.first:
            self.legs.append(leg)

    def last_step(self) -> int:
        if self._scored and self._last_step is not None:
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

    def _gather(self, records: Iterable[Record], attempt: "_Attempt", part: Part) -> None:
        log, gatherer, where = self._log, self._gatherer, self._log.settings["where"].items()
        previous: dict[str, int] = {}
        reached: dict[Writer, int] = {}
        for source, values in records:
            self._serial += 1
            if not self._scored:
                self._names.update(values)
                self._sources.add(source)
            step, value = log.step(source, values), log.number(source, values, "return")
            chosen = not where or all(label(values.get(k)) == label(v) for k, v in where)
            has_return = chosen and value is not None
            if step is None and has_return:
                if source in previous:
                    raise MetricsError(
                        f"{source}: the return that follows step {previous[source]:,} has no "
                        f"{log.settings['step']!r} (`metrics.step`)"
                    )
                values, has_return = {**values, log.settings["return"]: None}, False
            if has_return or gatherer.also is not None:
                gatherer.add(source, step, values, chosen, self._serial)
            if step is None:
                continue
            attempt.add(source, step, values, has_return)
            if not has_return:
                continue
            attempt.mixture.add(source, step, values)
            if not (writer := part.writers.get(origin := (source, worker_of(values)))):
                writer = part.writers[origin] = log.writer(source), origin[1]
                self._scored.add(source)
            last = reached.get(writer, step)
            if step < last and 2 * step <= last and len(part.places) < MOST_PLACES:
                part.places[self._serial] = log.place or source, source
            previous[source] = reached[writer] = step

    def _follow_on(
        self, part: Part, returns: Series, saved: bool | None, first: int | None
    ) -> None:
        """Find where a resumed attempt went on. `first` is the first step in the returns' files."""
        leg, mode, reached = part.leg, self._log.settings["resumed_count"], self._last_step or 0
        anew = begins_anew(leg, self.legs)
        if anew and saved is not False and mode != "as_logged" and self._is_news(returns, saved):
            if mode == "check":
                raise BeganAgain(leg.first)
            part.base, anew = reached, False
        elif not anew:
            part.base = min(self._phases, key=lambda phase: abs(phase + leg.first - reached))
            self.notes += [NEAREST_PHASE] * (len(self._phases) > 1)
        elif mode == "check" and saved is not False and not part.rewritten and returns.pieces:
            self.notes.append(STARTED_OVER)
        leg.shift(part.base)
        if anew:
            self.legs.clear()
            self._phases, leg.start = [0], None if part.rewritten else leg.start
        elif leg.start is not None:
            gap = leg.gap or max((earlier.gap for earlier in self.legs), default=0)
            leg.start = max(self.returns.step_before(leg.first), leg.first - gap if gap else 0)
        part.anew = anew or not reached
        if not returns.pieces and self._scored and (part.anew or mode == "from_zero"):
            part.pieces.clear()  # without a return, nothing shows whether it started over
        elif returns.pieces or not anew:
            # Another file than that of the returns may be written anew, with all its history.
            steps = returns.lowest_step(0 if part.anew else 1), None if part.rewritten else first
            part.goes_on = min((part.base + s for s in steps if s is not None), default=None)

    def _is_news(self, returns: Series, saved: bool | None) -> bool:
        """Unlike a history that is written again, or a start from scratch with the same seed."""
        old, new = _earliest(self.returns), _earliest(returns)
        if not old:
            return True
        pairs = zip(old, new, strict=False)
        same = [a for a, _ in takewhile(lambda pair: _alike(*pair), pairs)]
        # Sparse rewards begin with the same zeros, whatever the agent has learnt.
        telling = len({str(value) for _, value in same}) > 1
        likely = (bool(self._log.rewritten) or not saved) and 2 * len(same) >= len(old)
        return not (len(same) == len(new) or telling or likely)


class _Attempt:
    """What is noted while the records of one attempt go by."""

    def __init__(self, log: Log, leg: Leg) -> None:
        self._leg, self.mixture = leg, Mixture(log.settings["return"])
        self.latest: int | None = None
        self.firsts: dict[str, int] = {}  # by source, the first step past 0
        self._progress = Progress(log.settings) if log.has_many_counts else None

    def add(self, source: str, step: int, names: Iterable[str], has_return: bool) -> None:
        if self._progress:
            self._progress.add(step, names)
        if has_return or not self._progress:
            self._leg.add(step)
            self.latest = step
            if step > 0 and source not in self.firsts:
                self.firsts[source] = step
        elif self.latest is None:
            self.latest = 0

    def finished_leg(self) -> Leg:
        if self._progress:
            self._leg.last = max(self._leg.last, self._progress.furthest())
        return self._leg


def _earliest(returns: Series) -> list[tuple[int, float]]:
    return list(islice((point for point in returns.points() if point[0] > 0), COMPARED_RETURNS))


def _alike(one: tuple[int, float], other: tuple[int, float]) -> bool:
    both_nan = math.isnan(one[1]) and math.isnan(other[1])
    return one[0] == other[0] and (both_nan or math.isclose(one[1], other[1], rel_tol=1e-6))
