"""The lines that the explorer draws for each env × model, packed small for the page."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from rlgrid import analysis
from rlgrid.analysis.cache import Cache
from rlgrid.analysis.cells import Trace
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.curves import before_diverging, finite, spikes, thin
from rlgrid.analysis.figures.learning_curves import MAX_ENVS
from rlgrid.analysis.stats.estimates import Array
from rlgrid.files import fingerprint, source_digest

CACHE = ".explorer.npz"
POINTS = (240, 120, 60, 40, 20, 12)  # of a line: the most that the page has room for
MAX_NUMBERS = 2_200_000  # in all lines, at four bytes each
NUMBERS_PER_ENV = 8000  # the room that an env's figures take from those
NUMBERS_FOR_LOGGED = 250_000  # within this many, seeds' lines keep up to 2,000 logged points
EMPTY = np.empty(0)


@dataclass
class SeedCurve:
    trace: Trace
    diverged: bool
    known_spikes: Array | None = None  # given if the curve is averaged, which hides its spikes

    @property
    def key(self) -> object:
        """The part of a cache's key that the digest of its cell does not cover."""
        known = None if self.known_spikes is None else self.known_spikes.tolist()
        return len(self.trace.curve), self.diverged, known

    @cached_property
    def curve(self) -> Array:
        return (before_diverging if self.diverged else finite)(self.trace.curve)

    @cached_property
    def spikes(self) -> Array:
        return spikes(self.curve) if self.known_spikes is None else self.known_spikes


class LinePacker:
    """Packs lines with as many points as the page has room for. Call `cache.save()` after.

    `curves`, `cells` and `envs` count all that the page will hold.
    """

    def __init__(self, report: Path, curves: int, cells: int, envs: int) -> None:
        # A cell has a mean and the two edges of its band, by steps and by time.
        room = MAX_NUMBERS - NUMBERS_PER_ENV * min(envs, MAX_ENVS)
        self._points = next((n for n in POINTS if n * (curves + 6 * cells) <= room), POINTS[-1])
        fitting = (n for n in (2000, 1000, 500) if n * curves <= NUMBERS_FOR_LOGGED)
        self._numbers = next(fitting, self._points)  # for one seed's logged points
        self.cache = Cache(report / CACHE)

    def pack(self, comparison: Comparison, env: str, model: str, seeds: list[SeedCurve]) -> str:
        """Return the lines of one model on one env, as base64. Empty if it has no curves.

        The parts are: x, mean, low and high by steps; the same by time; the mean's spikes; and for
        each seed, its steps, its values, the seconds at even steps between its ends, and its
        spikes. An x with fewer entries than its values is to be stretched over them. The part of
        the spikes is empty for a line of logged points.
        """
        evidence = comparison.evidence
        cell = evidence.cell(env, model)
        if not any(len(trace.curve) for trace in cell.traces + cell.diverged):
            return ""
        key = fingerprint(
            *(cell.digest, [seed.key for seed in seeds]),
            *(comparison.method.NAME, evidence.scales[env].ends, evidence.scales[env].sign),
            cell.diverged and evidence.scales[env].worst,
            not cell.traces and [other.last_step for other in evidence.cells[env].values()],
            *(self._points, self._numbers, source_digest(analysis)),
        )
        if key not in self.cache:
            curves = evidence.curves(env, model)
            mean = self._mean(comparison, env, curves)
            timed = self._mean(comparison, env, evidence.curves(env, model, in_seconds=True))
            parts = [
                *(part for x, *rest in (mean.T, timed.T) for part in [_ends_if_even(x), *rest]),
                self._spikes_of_mean(mean, curves, seeds),
                *(part for seed in seeds for part in self._seed_parts(seed)),
            ]
            self.cache[key] = pack(parts)
        return base64.b64encode(self.cache[key].tobytes()).decode()

    def _mean(self, comparison: Comparison, env: str, curves: list[Array]) -> Array:
        return comparison.mean_curve(env, curves, self._points) if curves else np.empty((0, 4))

    def _spikes_of_mean(self, mean: Array, curves: list[Array], seeds: list[SeedCurve]) -> Array:
        """Pack the spikes that move the mean by a tenth of its range. Empty if not averaged."""
        steps, values = mean[:, :2].T
        is_whole = all(seed.known_spikes is None for seed in seeds)
        if not curves or (is_whole and all(np.array_equal(steps, c[:, 0]) for c in curves)):
            return EMPTY
        at = np.unique(np.concatenate([seed.spikes[:, 0] for seed in seeds]))
        sums = np.sum([np.interp(at, *curve.T) for curve in curves], axis=0)
        for seed in (seed for seed in seeds if len(seed.spikes)):
            x, logged = seed.spikes.T
            sums[np.searchsorted(at, x)] += logged - np.interp(x, *seed.curve.T)
        heights = np.abs(sums / len(curves) - np.interp(at, steps, values))
        tall = (heights > np.ptp(values) / 10) & (steps[0] <= at) & (at <= steps[-1])
        found = np.column_stack([at, sums / len(curves)])[tall]
        return self._pack_spikes(found[np.argsort(-heights[tall])])

    def _pack_spikes(self, tallest_first: Array) -> Array:
        """Return a 1, which marks a line as averaged, then the step and value of each spike."""
        return np.append(1, tallest_first[: self._points // 12])

    def _seed_parts(self, seed: SeedCurve) -> list[Array]:
        """Return a seed's four parts for `pack`. A curve that does not fit is averaged down."""
        curve, pace = seed.curve, seed.trace.pace
        averaged = seconds = EMPTY
        steps, values = _ends_if_even(curve[:, 0]), curve[:, 1]
        fits = seed.known_spikes is None and len(steps) + len(values) <= self._numbers + 2
        if len(curve) and not fits:
            steps, values = thin(curve, self._points).T
            even = np.linspace(steps[0], steps[-1], len(steps))
            steps, values = even[[0, -1]], np.interp(even, steps, values)
            averaged = self._pack_spikes(seed.spikes)
        if len(curve) and len(pace) > 1:
            even = np.linspace(steps[0], steps[-1], min(4 * len(pace), self._points // 6 + 1))
            seconds = np.interp(even, *np.array(pace).T[::-1])
        return [steps, values, seconds, averaged]


def _ends_if_even(x: Array) -> Array:
    return x[[0, -1]] if len(x) > 2 and np.ptp(np.diff(x)) <= 1e-12 * x[-1] else x


@np.errstate(over="ignore")
def pack(parts: Sequence[Array]) -> Array:
    """Pack each part after its length, as float32 rounded to three bytes: nearly five digits."""
    numbers = np.concatenate([piece for part in parts for piece in ([len(part)], part)])
    bits = (numbers.astype("<f4").view("<u4") + 0x80).astype("<u4")
    return np.ravel(bits.view(np.uint8).reshape(-1, 4)[:, 1:])
