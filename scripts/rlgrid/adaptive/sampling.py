"""Which params a new trial gets."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from rlgrid.adaptive.space import Cube, Params, identity
from rlgrid.adaptive.standings import ByPercent

UNGUIDED = 3  # one draw in so many ignores the scores, lest a low hill hold the search
ATTEMPTS = 20  # at a promising config that no trial has, before any other will do


def draws(cube: Cube, earlier: Sequence[Params], known: ByPercent, seed: int) -> Iterator[Params]:
    """Params unlike all before. Ask for no more than the cube has."""
    # Every batch begins it anew, and so goes on from the first point that is not taken.
    spread = _spread(len(cube.axes), random.Random(seed))
    promising: Iterator[Sequence[float]] = iter(())
    if any(len(set(standings.values())) > 1 for standings in known.values()):
        from rlgrid.adaptive.surrogate import proposals  # numpy is slow to import

        promising = proposals(cube, earlier, known, seed)
    taken = set(map(identity, earlier))
    for trial in itertools.count(len(earlier)):
        attempts = itertools.islice(promising, ATTEMPTS if trial % UNGUIDED else 0)
        offered = map(cube.params, itertools.chain(attempts, spread))
        params = next(params for params in offered if identity(params) not in taken)
        taken.add(identity(params))
        yield params


def _spread(axes: int, chance: random.Random) -> Iterator[Sequence[float]]:
    """A scrambled Halton sequence: however soon it is cut, it has covered the cube evenly."""
    primes = (n for n in itertools.count(2) if all(n % factor for factor in range(2, n)))
    scrambles = [
        [chance.sample(range(base), base) for _ in range(math.ceil(math.log(2**30, base)))]
        for base in itertools.islice(primes, axes)
    ]
    for index in itertools.count():
        yield [_mirrored(index, scramble) for scramble in scrambles]


def _mirrored(index: int, scramble: Sequence[Sequence[int]]) -> float:
    """The index's digits, each swapped for another, in reverse behind the point."""
    place, unit = 0.0, 1.0
    for swaps in scramble:
        index, digit = divmod(index, len(swaps))
        unit /= len(swaps)
        place += swaps[digit] * unit
    return place
