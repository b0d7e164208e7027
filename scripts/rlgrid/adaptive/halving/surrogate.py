"""What earlier trials say of untried params: a kernel regression of their ranks."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rlgrid.adaptive.halving.ranks import RanksByPercent
from rlgrid.adaptive.space import Choices, Cube
from rlgrid.study.tunings import Params

Array = NDArray[np.float64]

BANDWIDTH = 0.15  # of the kernel, as a share of each param's range
NOISE = 0.3  # added to the kernel's diagonal, so that the fit smooths over the ranks
LATEST = 500  # trials of each check that are fitted, at a cubic cost
CANDIDATES = 10


def proposals(
    cube: Cube, earlier: Sequence[Params], by_percent: RanksByPercent, seed: int
) -> Iterator[list[float]]:
    """Yield promising points: each the best of a random sample that grows with the trials.

    Each check has a fit of its own, weighted by its percent. One fit of how far trials got would
    only confirm the first check's choices, which may be all noise.
    """
    places = {t: found for t, params in enumerate(earlier) if (found := cube.point_of(params))}
    known = np.empty((0, len(cube.axes)))
    weights = np.empty(0)
    for stage, (percent, ranks) in enumerate(by_percent.items()):
        if trials := sorted(places.keys() & ranks.keys())[-LATEST:]:
            at = np.array([places[trial] for trial in trials])
            # Squared, since it matters little how the poor trials differ.
            worth = np.array([ranks[trial] for trial in trials]).clip(0) ** 2
            # Centred on 0 at the first check. Later ones lie higher, to reward getting there.
            worth = 2 * worth - worth.mean() if stage else worth - worth.mean()
            fit = np.linalg.solve(_kernel(cube, at, at) + NOISE * np.eye(len(at)), worth)
            known = np.r_[known, at]
            weights = np.r_[weights, percent * fit]
    random = np.random.default_rng([seed, len(earlier)])
    while True:
        candidates = random.random((max(CANDIDATES, len(known) // 10), len(cube.axes)))
        for index, axis in enumerate(cube.axes.values()):
            if isinstance(axis, Choices):  # move each place to the middle of its choice
                candidates[:, index] = (candidates[:, index] * axis.size // 1 + 0.5) / axis.size
        yield candidates[(_kernel(cube, candidates, known) @ weights).argmax()].tolist()


def _kernel(cube: Cube, these: Array, those: Array) -> Array:
    """Return the Gaussian kernel of two sets of points. Unordered choices are all equally far."""
    gaps = np.abs(these[:, None] - those)
    unordered = [not axis.ordered for axis in cube.axes.values()]
    gaps[..., unordered] = 0.5 * (gaps[..., unordered] > 1e-9)
    return np.asarray(np.exp(-0.5 * ((gaps / BANDWIDTH) ** 2).mean(axis=-1)))
