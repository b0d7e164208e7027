"""What earlier trials say of untried params: a kernel regression of their standings."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rlgrid.adaptive.space import Choices, Cube, Params
from rlgrid.adaptive.standings import ByPercent

Array = NDArray[np.float64]

REACH = 0.15  # of a trial's lesson, as a share of each param's range
NOISE = 0.3
LATEST = 500  # trials of each stage that are fitted, at a cubic cost
CANDIDATES = 10


def proposals(
    cube: Cube, earlier: Sequence[Params], by_stage: ByPercent, seed: int
) -> Iterator[list[float]]:
    """Each is the best of a few random places, and of more as more is known.

    Each stage has a fit of its own, which weighs as much as the stage is long. One fit of how far
    trials got would only confirm the first stage's choices, which may be all noise.
    """
    places = {t: found for t, params in enumerate(earlier) if (found := cube.places(params))}
    known, weights = np.empty((0, len(cube.axes))), np.empty(0)
    for stage, (percent, standings) in enumerate(by_stage.items()):
        if trials := sorted(places.keys() & standings.keys())[-LATEST:]:
            at = np.array([places[trial] for trial in trials])
            # Squared, since it matters little how the poor trials differ.
            worth = np.array([standings[trial] for trial in trials]).clip(0) ** 2
            # To have been promoted counts for something.
            worth = 2 * worth - worth.mean() if stage else worth - worth.mean()
            fit = np.linalg.solve(_likeness(cube, at, at) + NOISE * np.eye(len(at)), worth)
            known, weights = np.r_[known, at], np.r_[weights, percent * fit]
    random = np.random.default_rng([seed, len(earlier)])
    while True:
        candidates = random.random((max(CANDIDATES, len(known) // 10), len(cube.axes)))
        for index, axis in enumerate(cube.axes.values()):
            if isinstance(axis, Choices):
                candidates[:, index] = (candidates[:, index] * axis.size // 1 + 0.5) / axis.size
        yield candidates[(_likeness(cube, candidates, known) @ weights).argmax()].tolist()


def _likeness(cube: Cube, these: Array, those: Array) -> Array:
    gaps = np.abs(these[:, None] - those)
    unordered = [not axis.ordered for axis in cube.axes.values()]
    gaps[..., unordered] = 0.5 * (gaps[..., unordered] > 1e-9)
    return np.asarray(np.exp(-0.5 * ((gaps / REACH) ** 2).mean(axis=-1)))
