"""The steps that each attempt covered: whether it began at the start, and where it should end."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low

from rlgrid.metrics.records import Settings

# Logged steps per step of the budget that trainers really have, the likeliest first.
FACTORS = (1, 4, 2, 8, 3)
# The share of its budget by which a trainer may overshoot, to end its last rollout.
LAST_ROLLOUT = 0.3


@dataclass
class StepRange:
    """The steps past 0 that one attempt logged."""

    first: int = 0
    last: int = 0
    gap: int = 0  # the most steps from one row to the next
    start: int | None = 0  # the step from which it trained, or None if the log does not show it

    def add(self, step: int) -> None:
        if step <= self.last:
            return
        if self.first:
            self.gap = max(self.gap, step - self.last)
        else:
            self.first = step
        self.last = step

    def shift(self, by: int) -> None:
        self.first += by
        self.last += by

    @property
    def length(self) -> int:
        return 0 if self.start is None else self.last - self.start


def counts_from_start(resumed: StepRange, earlier: Sequence[StepRange]) -> bool:
    """Return whether a resumed attempt's first row comes as early as a fresh trainer's would."""
    if not earlier:
        return 0 < resumed.first <= resumed.gap
    last = earlier[-1].last
    # That is by the run's first row, in the first 5%, or within one gap and in the first half.
    return 0 < resumed.first <= max(earlier[0].first, last / 20, min(resumed.gap, last / 2))


def undisturbed_end(
    budget: int, ranges: Sequence[StepRange], next_return: Callable[[int], int | None], scale: float
) -> int | None:
    """Return the step at which a resumed run should have ended, or None if it did end there.

    Some trainers keep their count on a resume, but train a whole budget more. Others pass the
    budget only because they count frames, or end their rollout. To tell them apart, look whether
    the run's last step or the length of its last attempt better fits a multiple of the budget.

    `next_return` gives the step of the first return from a step on. The budget may be in the
    trainer's own unit, such as iterations, which `scale` has multiplied in the steps.
    """
    final = ranges[-1]
    if final.start == 0:  # it trained in one go
        return None
    gap = final.gap or max(other.gap for other in ranges) or ranges[0].first
    longest = max(ranges[0].start or 0, *(other.length for other in ranges))
    ends = [round(factor * budget) for factor in (*FACTORS, max(scale, 1))]
    ends = [end for end in ends if longest <= end * (1 + LAST_ROLLOUT) + gap]
    # An attempt's start and end are each known only to within a row, so try ever looser fits.
    for rows_short, slack in ((1, 0), (2, 0), (1, LAST_ROLLOUT)):
        for end in ends:
            fits = range(end - rows_short * gap + 1, end + max(gap, round(slack * end)))
            if final.last in fits:
                return None
            if final.length in fits or final.length == end + gap:
                # A trainer that logs its checkpoint's step again seems to begin a row earlier.
                if final.length <= end + gap and next_return(end) != final.length:
                    return end
                return max(end, final.length)
    if budget in ends and final.last > budget:
        step = next_return(budget)
        return step if step and step < budget + gap else budget
    return None


class TagProgress:
    """Finds the furthest step among the tags that count like the returns.

    In some formats each metric (tag) has steps of its own, which may be seconds or frames.
    """

    def __init__(self, settings: Settings) -> None:
        self._step = settings["step"]
        self._return = settings["return"]
        self._reached: dict[str, int] = {}
        self._at_last_return: dict[str, int] = {}
        self._changed: set[str] = set()  # since the last return
        self._rows: Counter[str] = Counter()
        self._longest_wait = 0  # the most steps from one return to the next

    def add(self, step: int, names: Iterable[str]) -> None:
        for name in names:
            if name == self._step:
                continue
            reached = self._reached.get(name, 0)
            self._reached[name] = max(step, reached)
            self._rows[name] += 1
            if name == self._return:
                self._longest_wait = max(self._longest_wait, step - reached)
                while self._changed:
                    other = self._changed.pop()
                    self._at_last_return[other] = self._reached[other]
            else:
                self._changed.add(name)

    def furthest(self) -> int:
        if (last := self._reached.get(self._return)) is None:
            return median_low([step for step in self._reached.values() if step] or [0])
        alike = (name for name in self._reached if self._counts_like_returns(name, last))
        return max([last, *(self._reached[name] for name in alike)])

    def _counts_like_returns(self, name: str, last: int) -> bool:
        """Return whether a tag's steps fit the returns, of which the latest is at `last`."""
        then = self._at_last_return.get(name)
        if then is not None and then > last + min(self._longest_wait, last / 4):
            return False  # it was already far ahead when the latest return was logged
        # Only a metric that is logged more often than the returns can be far beyond them.
        frequent = then is not None and self._rows[name] > self._rows[self._return]
        return frequent or self._reached[name] < last + self._longest_wait
