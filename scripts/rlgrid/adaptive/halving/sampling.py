"""Which params a new trial gets."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from rlgrid.adaptive.halving.ranks import RanksByPercent
from rlgrid.adaptive.space import Cube, identity
from rlgrid.study.tunings import Params

UNGUIDED_EVERY = 3  # one draw in so many ignores the scores, so that no local optimum is a trap
MAX_PROPOSALS = 20  # tries to find promising params that no trial has, before any others will do


def draws(
    cube: Cube, earlier: Sequence[Params], known: RanksByPercent, seed: int
) -> Iterator[Params]:
    """Yield untried params, mostly led by the `known` ranks. Stop asking once none are left."""
    # Every wave begins the sequence anew, and so goes on from the first point that is not taken.
    evenly = _halton(len(cube.axes), random.Random(seed))
    promising: Iterator[Sequence[float]] = iter(())
    if any(len(set(ranks.values())) > 1 for ranks in known.values()):  # not all are tied
        from rlgrid.adaptive.halving.surrogate import proposals  # numpy is slow to import

        promising = proposals(cube, earlier, known, seed)
    taken = set(map(identity, earlier))
    for trial in itertools.count(len(earlier)):
        attempts = itertools.islice(promising, MAX_PROPOSALS if trial % UNGUIDED_EVERY else 0)
        offered = map(cube.params_at, itertools.chain(attempts, evenly))
        params = next(params for params in offered if identity(params) not in taken)
        taken.add(identity(params))
        yield params


def _halton(axes: int, chance: random.Random) -> Iterator[Sequence[float]]:
    """Yield a scrambled Halton sequence, of which any first part covers the cube evenly."""
    primes = (n for n in itertools.count(2) if all(n % factor for factor in range(2, n)))
    scrambles = [
        [chance.sample(range(base), base) for _ in range(math.ceil(math.log(2**30, base)))]
        for base in itertools.islice(primes, axes)
    ]
    for index in itertools.count():
        yield [_radical_inverse(index, scramble) for scramble in scrambles]


def _radical_inverse(index: int, scramble: Sequence[Sequence[int]]) -> float:
    """Return the index's digits, each swapped for another, in reverse behind the point."""
    place = 0.0
    unit = 1.0
    for swaps in scramble:
        index, digit = divmod(index, len(swaps))
        unit /= len(swaps)
        place += swaps[digit] * unit
    return place
