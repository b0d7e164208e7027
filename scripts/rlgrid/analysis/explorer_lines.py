"""The lines that the explorer draws for each env × model, packed small and kept between calls."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import orjson

from rlgrid import analysis
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.curves import before_diverging, finite, thin
from rlgrid.analysis.estimates import Array
from rlgrid.analysis.evidence import Trace
from rlgrid.analysis.learning_curves import MAX_ENVS
from rlgrid.files import fingerprint, source_digest, writing

CACHE = ".explorer.json"
POINTS = (240, 120, 60, 40, 20, 12)  # of a line: the most that the page has room for
NUMBERS = 2_200_000  # in all lines, at four bytes each
NUMBERS_PER_ENV = 8000  # the room that its figures take from those
NONE = np.empty(0)


def points_that_fit(curves: int, cells: int, envs: int) -> int:
    """A cell has a mean and the two edges of its band, by steps and by time."""
    room = NUMBERS - NUMBERS_PER_ENV * min(envs, MAX_ENVS)
    return next((n for n in POINTS if n * (curves + 6 * cells) <= room), POINTS[-1])


class Lines:
    def __init__(self, report: Path, points: int) -> None:
        self._path, self._points = report / CACHE, points
        self._stored: dict[str, str] = {}
        self._used: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            self._stored = dict(orjson.loads(self._path.read_bytes()))

    def of_cell(
        self, comparison: Comparison, env: str, model: str, seeds: list[tuple[Trace, bool]]
    ) -> str:
        """Packed: x, mean, low and high by steps, then by time; then steps, seconds and values
        of each of `seeds`, which come with whether they diverged.

        An x with fewer entries than its values is to be stretched over them.
        """
        evidence = comparison.evidence
        cell = evidence.cell(env, model)
        if not any(len(trace.curve) for trace in cell.traces + cell.diverged):
            return ""
        key = fingerprint(
            *(cell.digest, [(len(trace.curve), diverged) for trace, diverged in seeds]),
            *(comparison.method.NAME, evidence.ranges[env], evidence.signs[env]),
            cell.diverged and evidence.worst[env],
            not cell.traces and [other.last_step for other in evidence.cells[env].values()],
            *(self._points, source_digest(analysis)),
        )
        if key not in self._stored:
            parts = [
                *self._mean(comparison, env, evidence.curves(env, model)),
                *self._mean(comparison, env, evidence.curves(env, model, timed=True)),
                *(part for seed in seeds for part in self._seed(*seed)),
            ]
            self._stored[key] = pack(parts)
        return self._used.setdefault(key, self._stored[key])

    def save(self) -> None:
        with writing(self._path, durable=False) as file:
            file.write(orjson.dumps(self._used))

    def _mean(self, comparison: Comparison, env: str, curves: list[Array]) -> list[Array]:
        if not curves:
            return [NONE] * 4
        x, *columns = comparison.mean_curve(env, curves, self._points).T
        return [x[[0, -1]] if len(x) > 2 and np.allclose(np.diff(x, 2), 0) else x, *columns]

    def _seed(self, trace: Trace, diverged: bool) -> list[Array]:
        curve = thin((before_diverging if diverged else finite)(trace.curve), self._points)
        steps, values = curve.T
        knots = steps
        if len(curve) > self._points // 2:  # there is no room for each point's own x
            even = np.linspace(steps[0], steps[-1], len(curve))
            values, steps = np.interp(even, steps, values), even[[0, -1]]
            knots = np.linspace(even[0], even[-1], self._points // 6 + 1)
        if len(trace.pace) < 2:
            return [steps, NONE, values]
        seconds, reached = np.array(trace.pace).T
        return [steps, np.interp(knots, reached, seconds), values]


@np.errstate(over="ignore")
def pack(parts: Sequence[Array]) -> str:
    """Each part after its length, as float32 rounded to three bytes: nearly five digits."""
    numbers = np.concatenate([piece for part in parts for piece in ([len(part)], part)])
    bits = (numbers.astype("<f4").view("<u4") + 0x80).astype("<u4")
    return base64.b64encode(bits.view(np.uint8).reshape(-1, 4)[:, 1:].tobytes()).decode()
