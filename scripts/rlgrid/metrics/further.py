"""From the gathered values of further metrics to a curve and a score for each."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from rlgrid.metrics.aligning import NEVER, Aligned, Block, Steps
from rlgrid.metrics.course import Part
from rlgrid.metrics.curve import LONGEST_GAP, Further, Reading, not_logged
from rlgrid.metrics.gathering import Gatherer, Stream
from rlgrid.metrics.log import Log, Settings
from rlgrid.metrics.mixtures import MERGE, kind_of
from rlgrid.metrics.returns import MOST_POINTS

# A metric has ceased if the run went on for this many times its longest wait between two numbers.
LONGEST_WAIT = 1.5


def read_further(
    log: Log, gatherer: Gatherer, parts: Sequence[Part], last_step: int, due: int | None
) -> Further:
    """Whatever was logged beyond `due` is left out."""
    found: dict[str, Reading | str] = {}
    for name in sorted(gatherer.metrics.keys() - {log.settings["step"]}):
        if not (used := _streams_that_count(gatherer, name, log.settings)):
            found[name] = (
                f"{name!r} is logged for more than one purpose, such as training and evaluation. "
                f"Let `metrics.path` or `metrics.where` choose. {MERGE}"
            )
            continue
        blocks = partial(_up_to, Aligned(log, gatherer, parts, name, used), due)
        with np.errstate(all="ignore"):
            if reading := _reading(blocks, log.settings, last_step):
                found[name] = reading
    names = sorted(gatherer.names - {log.settings["step"]})
    for name in sorted(gatherer.wanted - found.keys()):
        lost = f"{name!r} is logged only without a step, or in training that was not kept."
        found[name] = lost if name in names else not_logged(name, names)
    return Further(names, found)


def _streams_that_count(gatherer: Gatherer, name: str, settings: Settings) -> set[int]:
    """Those most like the returns' own. None do if that leaves training and evaluation mixed."""
    streams, attempts = [Stream(*origin) for origin in gatherer.streams], gatherer.metrics[name]
    every = {number for gathered in attempts.values() for number in gathered.streams}
    numbered = {number for gathered in attempts.values() for number in gathered.numbered} or every
    checked = settings["merge"] == "check"
    kinds = [checked and (kind_of(stream.source), stream.purpose) for stream in streams]
    of_returns = {kinds[number] for number in gatherer.writers}
    ranks = [(s.chosen, kind in of_returns) for s, kind in zip(streams, kinds, strict=True)]
    best = max(ranks[number] for number in numbered)
    left = {kinds[number] for number in numbered if ranks[number] == best}
    if len(left) > 1 and not best[1]:
        return set()
    return {number for number in every if ranks[number] == best and kinds[number] in left}


def _up_to(aligned: Aligned, due: int | None) -> Iterator[Block]:
    for steps, values in aligned:
        kept = steps <= due if due else slice(None)
        yield steps[kept], values[kept]


def _reading(
    blocks: Callable[[], Iterator[Block]], settings: Settings, last_step: int
) -> Reading | None:
    """Thinned, scored and checked for a final stretch of NaN as the returns are."""
    first, last, count, few = NEVER, -NEVER, 0, list[Steps]()
    for steps, values in blocks():
        if len(steps := steps[~np.isnan(values)]):
            first, last = min(first, int(steps.min())), max(last, int(steps.max()))
            count += len(steps)
            few += [steps] * (count <= MOST_POINTS)
    tenth, width = 9 * last // 10, (last - first) // MOST_POINTS + 1
    exact = np.unique(np.concatenate(few)) if 0 < count <= MOST_POINTS else None
    size = MOST_POINTS + 4 if exact is None else len(exact)
    ends: Steps = np.full(size, -NEVER)
    sums, counts = np.zeros((2, size))
    nans = _NaNs(last)
    for steps, values in blocks():
        numbers = ~np.isnan(values)
        nans.add(steps, numbers)
        steps, values = steps[numbers], values[numbers]
        if exact is None:
            places = steps // width - first // width + (steps > tenth) + (steps == last)
        else:
            places = exact.searchsorted(steps)
        np.maximum.at(ends, places, steps)
        sums += np.bincount(places, values, size)
        counts += np.bincount(places, minlength=size)
    if not count:
        return Reading(None, False, [nans.first], [math.nan]) if nans.at_the_end else None

    ends, sums, counts = ends[counts > 0], sums[counts > 0], counts[counts > 0]
    final = ends == last if settings["kind"] == "eval" else (ends > tenth) | (ends == last)
    score = float(sums[final].sum() / counts[final].sum())
    at, means = ends.tolist(), np.divide(sums, counts).tolist()
    checked = settings["gaps"] == "check"
    if checked and nans.at_the_end > LONGEST_GAP * nans.longest_gap:
        return Reading(None, False, [*at, nans.first], [*means, math.nan])
    wait = int(np.diff(ends).max(initial=0))
    ceased = checked and 10 * last < 9 * last_step and last_step - last > LONGEST_WAIT * wait
    return Reading(score if math.isfinite(score) and not ceased else None, ceased, at, means)


class _NaNs:
    """Those after the last number, and the most that stand between two numbers."""

    def __init__(self, last_number: int) -> None:
        self._last_number = last_number
        self._streak: int | None = None  # since the number that was seen last
        self.first, self.at_the_end, self.longest_gap = NEVER, 0, 0

    def add(self, steps: Steps, numbers: np.ndarray) -> None:
        late = steps[steps > self._last_number]
        self.first = min(self.first, int(late.min(initial=NEVER)))
        self.at_the_end += len(late)
        places = numbers[::-1].nonzero()[0]  # the blocks come in reverse
        if self._streak is not None:
            places = np.concatenate([[-1 - self._streak], places])
        if len(places):
            self.longest_gap = max(self.longest_gap, int(np.diff(places).max(initial=1)) - 1)
            self._streak = len(numbers) - 1 - int(places[-1])
