"""What a trainer's steps say of its training: where its count began again, and where it was due."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

# Logged steps per step of the budget that trainers really have, the likeliest first.
FACTORS = (1, 4, 2, 8, 3)
# The share of its budget by which a trainer may overshoot, to end its last rollout.
LAST_ROLLOUT = 0.3


@dataclass
class Leg:
    """The steps past 0 that one attempt logged."""

    first: int = 0
    last: int = 0
    gap: int = 0  # the most steps from one row to the next
    start: int | None = 0  # where its training began, if that shows

    def add(self, step: int) -> None:
        if step > self.last:
            if self.first:
                self.gap = max(self.gap, step - self.last)
            self.first, self.last = self.first or step, step

    def shift(self, by: int) -> None:
        self.first += by
        self.last += by

    @property
    def length(self) -> int:
        return 0 if self.start is None else self.last - self.start


def restarts(steps: Sequence[int]) -> list[int]:
    """The indexes at which one writer's steps fall to their beginning, and climb from there.

    Processes that share a file also step back, but all along, or only for a row or two.
    """
    falls, high, disorder, top = [], steps[0], 0, max(steps)
    for index, step in enumerate(steps):
        if step < high and 2 * step <= high:
            falls.append((index, high))
            high = step
        else:
            disorder, high = max(disorder, high - step), max(high, step)
    deep = [(i, high) for i, high in falls if high - steps[i] >= 3 * disorder and 50 * high > top]
    return [
        index
        for (index, high), (end, _) in pairwise([*deep, (len(steps), 0)])
        if _climbs(steps[index:end], high)
    ]


def _climbs(steps: Sequence[int], high: int) -> bool:
    """Whether they cover the ground up to `high` again, instead of leaping back to it."""
    again = next((index for index, step in enumerate(steps) if step > high), len(steps))
    gap = max((b - a for a, b in pairwise(steps[:again])), default=0)
    leap = steps[again] - steps[again - 1] if again < len(steps) else 0
    return gap > 0 and leap <= max(gap, (high - steps[0]) / 2)


def begins_anew(leg: Leg, earlier: Sequence[Leg]) -> bool:
    """Whether a resumed attempt's first row comes as early as a fresh trainer's would."""
    if not earlier:
        return 0 < leg.first <= leg.gap
    last = earlier[-1].last
    return 0 < leg.first <= max(earlier[0].first, last / 20, min(leg.gap, last / 2))


def due_at(
    budget: int, legs: Sequence[Leg], next_return: Callable[[int], int | None], scale: float
) -> int | None:
    """Where a resumed run would have ended undisturbed, if it went on beyond that.

    Some trainers keep their count, but train a whole budget more. Others only count frames, or end
    their rollout. So the length of the last attempt and that of the run vie for the best fit.
    `next_return` gives the step of the first return from a step on. The budget may be in the
    trainer's own unit, such as iterations, which `scale` has multiplied in the steps.
    """
    leg = legs[-1]
    if leg.start == 0:  # it trained in one go
        return None
    gap = leg.gap or max(other.gap for other in legs) or legs[0].first
    longest = max(legs[0].start or 0, *(other.length for other in legs))
    ends = [round(factor * budget) for factor in (*FACTORS, max(scale, 1))]
    ends = [end for end in ends if longest <= end * (1 + LAST_ROLLOUT) + gap]
    # Where an attempt began and where it ended are each known only to within a row.
    for rows_short, slack in ((1, 0), (2, 0), (1, LAST_ROLLOUT)):
        for end in ends:
            fits = range(end - rows_short * gap + 1, end + max(gap, round(slack * end)))
            if leg.last in fits:
                return None
            if leg.length in fits or leg.length == end + gap:
                # One that logs its checkpoint's step again seems to have begun a row earlier.
                near = leg.length <= end + gap
                in_rhythm = next_return(end) == leg.length
                return end if near and not in_rhythm else max(end, leg.length)
    if budget in ends and leg.last > budget:
        step = next_return(budget)
        return step if step and step < budget + gap else budget
    return None
