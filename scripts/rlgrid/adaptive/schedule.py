"""The batches of a search: one sequence, the same for every budget, which only cuts it short.

Prices are whole percents of a full run, so that their sums are exact.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

# The share of all trials that train to each percent, by whether the trainer resumes. Early scores
# are often mere noise, so few are dropped on them. A look that costs a restart must drop many.
SHARES = {True: {10: 1, 30: 2 / 3, 50: 1 / 3, 100: 1 / 9}, False: {25: 1, 100: 1 / 6}}
FINALISTS = {3: 0.15, 5: 0.04}  # by seeds: how many get them, for each run spent on one seed
WAVE = 4  # cycles whose trials are drawn together


class Rung(NamedTuple):
    percent: int  # that its looks ask for
    stop: int  # where the trainer is expected to answer them
    seeds: range  # that it runs
    price: int  # of bringing one trial here from the rung below
    share: float  # of all trials, those that get here


class Batch(NamedTuple):
    cycle: int
    rung: int
    trials: int


def first_look(resumes: bool) -> int:
    return min(SHARES[resumes])


def reached(percent: int, logged_at: float) -> float:
    return min(max(percent, logged_at), 100)


def ladder(resumes: bool, first_points: Sequence[float]) -> list[Rung]:
    """The rungs, for a trainer whose first looks ended at these percents, one for each env.

    It may log more often than at each multiple of those, so a later look ends there at the latest.
    """
    rungs: list[Rung] = []
    below = 0
    for percent, share in SHARES[resumes].items():
        points = (math.ceil(percent / first) * first for first in first_points)
        stop = math.ceil(fmean(reached(percent, point) for point in points))
        if stop > 90:
            percent = stop = 100
        if stop > below:
            rungs.append(Rung(percent, stop, range(1), stop - below if resumes else stop, share))
            below = stop
    runs_per_trial = sum(rung.price * rung.share for rung in rungs) / 100
    for total, finalists in FINALISTS.items():
        seeds = range(rungs[-1].seeds.stop, total)
        rungs.append(Rung(100, 100, seeds, 100 * len(seeds), finalists * runs_per_trial))
    return rungs


def waits_for(batch: Batch, earlier: Batch, rungs: Sequence[Rung]) -> bool:
    """A promotion needs all scores below it. New trials learn from the waves before their own.

    They do without the last cycle of those, which fills the slots meanwhile, and without the runs
    that went on to the end, of which a slow one would hold up all the rest.
    """
    if batch.rung:
        return earlier.rung < batch.rung
    is_short = earlier.rung == 0 or rungs[earlier.rung].percent < 100
    return is_short and earlier.cycle + 1 < batch.cycle // WAVE * WAVE


def affordable(rungs: Sequence[Rung], configs: int, opening: int, funds: int) -> list[Batch]:
    """The batches that `funds` pay for. The sequence begins with at least `opening` trials."""
    bought: list[Batch] = []
    for batch in _batches(rungs, configs, opening):
        price = rungs[batch.rung].price
        if trials := min(batch.trials, funds // price):
            bought.append(batch._replace(trials=trials))
        if trials < batch.trials:
            break
        funds -= trials * price
    if len(bought) > 1 and rungs[0].percent < 100 and bought[-1].rung == 0:
        bought.pop()  # none of these trials could go on, so none could win
    return bought


def _batches(rungs: Sequence[Rung], configs: int, opening: int) -> Iterator[Batch]:
    """Gathers the moves into cycles, and those of each cycle by rung."""
    ends = (end for end in _cycle_ends() if end >= opening * rungs[0].price)
    cycle, end, spent = 0, next(ends), 0
    moves: Counter[int] = Counter()
    for rung in _moves(rungs, configs, opening):
        spent += rungs[rung].price
        if spent > end:
            yield from (Batch(cycle, *pair) for pair in sorted(moves.items()))
            cycle, end = cycle + 1, next(end for end in ends if end >= spent)
            moves.clear()
        moves[rung] += 1
    yield from (Batch(cycle, *pair) for pair in sorted(moves.items()))


def _moves(rungs: Sequence[Rung], configs: int, opening: int) -> Iterator[int]:
    """The rung that one more trial goes to, in an order that keeps each rung at its share.

    When the space has no more configs the higher rungs go on filling, until all are full.
    """
    counts = [min(opening, configs)] + [0] * (len(rungs) - 1)
    yield from [0] * counts[0]
    for trials in itertools.count(1):
        for index, rung in enumerate(rungs):
            due = int(trials * rung.share + 1e-9)
            if rung.seeds.start and due < 2:  # more seeds for one trial alone decide nothing
                break
            while counts[index] < min(due, counts[index - 1] if index else configs):
                counts[index] += 1
                yield index
        if counts[-1] == configs:
            return


def _cycle_ends() -> Iterator[float]:
    """Round budgets, so that most searches end on a whole cycle."""
    yield from (100, 200, 300, 500, 750)
    for power in itertools.count(2):
        yield from (10**power * runs for runs in (10, 12.5, 15, 20, 25, 30, 40, 50, 60, 80))
