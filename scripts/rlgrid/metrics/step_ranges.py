"""The steps that each attempt covered: whether it began at the start, and where it should end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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
    # Where an attempt began and where it ended are each known only to within a row.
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
