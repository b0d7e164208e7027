"""Tables of learning curves for every config of a grid, on which a tuner can be replayed."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

SEEDS = 5


@dataclass(frozen=True)
class Table:
    lists: dict[str, list[float]]  # the grid
    space: dict[str, object]  # what the tuner is told: those lists, or ranges that span them
    curves: np.ndarray  # the grid's axes × seeds × 100 percents; NaN from a crash on

    def curve(self, params: dict[str, float], seed: int) -> np.ndarray:
        return self.curves[self._nearest(params)][seed]

    def quality(self, params: dict[str, float] | None) -> float:
        """The mean final score over all seeds: 0 for the average config, and 1 for the best."""
        return 0.0 if params is None else float(self._qualities[self._nearest(params)])

    def any_config(self, random: np.random.Generator) -> dict[str, float]:
        return {name: float(random.choice(values)) for name, values in self.lists.items()}

    def as_lists(self) -> "Table":
        return replace(self, space=self.lists)

    @cached_property
    def _qualities(self) -> np.ndarray:
        finals = np.nan_to_num(self.curves[..., -10:]).mean(axis=(-1, -2))
        return (finals - finals.mean()) / (finals.max() - finals.mean())

    def _nearest(self, params: dict[str, float]) -> tuple[int, ...]:
        def index(name: str) -> int:
            scale = np.log if "log" in self.space[name] else np.asarray
            return int(np.abs(scale(self.lists[name]) - scale(params[name])).argmin())

        return tuple(map(index, self.lists))


@dataclass(frozen=True)
class Scattered:
    """A table of ARLBench, whose configs lie at random. A draw is played by the nearest one."""

    places: np.ndarray  # configs × params, as ranks from 0 to 1
    curves: np.ndarray  # configs × seeds × 10 tenths

    @staticmethod
    def read(path: Path) -> "Scattered":
        """An empty cell counts as the table's worst value."""
        rows = pd.read_csv(path).sort_values(["config", "seed"])
        returns = rows.iloc[:, -10:].to_numpy()
        params = rows.drop_duplicates("config").iloc[:, 1:-11]
        places = (params.rank(na_option="top").to_numpy() - 0.5) / len(params)
        curves = np.nan_to_num(returns, nan=np.nanmin(returns)).reshape(len(params), -1, 10)
        return Scattered(places, curves)

    @cached_property
    def space(self) -> dict[str, object]:
        return {f"x{index:02}": {"uniform": [0, 1]} for index in range(self.places.shape[1])}

    def curve(self, params: dict[str, float], seed: int) -> np.ndarray:
        return self.curves[self._nearest(params), seed]

    def quality(self, params: dict[str, float] | None) -> float:
        finals = self.curves[..., -1].mean(axis=1)
        own = finals[self._nearest(params)] if params else finals.mean()
        return float((own - finals.mean()) / (finals.max() - finals.mean()))

    def any_config(self, random: np.random.Generator) -> dict[str, float]:
        return dict(zip(self.space, random.choice(self.places).tolist(), strict=True))

    def _nearest(self, params: dict[str, float]) -> int:
        return int(((self.places - [params[name] for name in self.space]) ** 2).sum(1).argmin())


def published(path: Path) -> Table:
    """A table of HPO-RL-Bench: log10_lr, gamma, clip, seed, and the return at each percent."""
    rows = pd.read_csv(path)
    rows["log10_lr"] = 10.0 ** rows["log10_lr"]
    rows = rows.rename(columns={"log10_lr": "lr"}).sort_values(["lr", "gamma", "clip", "seed"])
    lists = {name: sorted(set(rows[name])) for name in ("lr", "gamma", "clip")}
    space = {
        name: {"log" if name == "lr" else "uniform": [values[0], values[-1]]}
        for name, values in lists.items()
    }
    shape = [*map(len, lists.values()), SEEDS, 100]
    return Table(lists, space, rows.iloc[:, 4:].to_numpy().reshape(shape))


def noisier(table: Table, number: int) -> Table:
    random = np.random.default_rng(number)
    return replace(table, curves=_with_noise(table.curves, random, by_seed=0.3, by_point=0.3))


def delayed(table: Table, percent: int, number: int) -> Table:
    """The same curves, squeezed in behind a start that is mere noise."""
    since = np.arange(100) - percent
    curves = table.curves[..., since.clip(0) * 99 // since[-1]] * (since >= 0)
    random = np.random.default_rng(number)
    return replace(table, curves=_with_noise(curves, random, by_seed=0.2, by_point=0.2))


def synthetic(
    number: int,
    shape: tuple[int, ...] = (8, 6, 4),
    lateness: float = 0.0,
    flat: float = 0.0,
    noise: float = 0.1,
    crashes: float = 0.0,
) -> Table:
    """One hill of final scores, at a random place; each axis matters less than the one before.

    The first axis is like a learning rate: with `lateness`, configs beyond the best one rise
    sooner and end lower. `flat` is the share of a run before anything is learnt.
    """
    random = np.random.default_rng(number)
    axes = [np.linspace(0, 1, size) for size in shape]
    places = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    offsets = places - random.uniform(0.15, 0.85, len(shape))
    offsets[..., 1] += random.uniform(-0.5, 0.5) * offsets[..., 0]
    widths = 0.2 + 0.15 * np.arange(len(shape))
    level = np.exp(-0.5 * ((offsets / widths) ** 2).sum(axis=-1))
    level *= np.exp(0.05 * random.normal(size=shape))
    halfway = (0.2 + 0.2 * lateness) * np.exp(-(0.5 + 2.5 * lateness) * offsets[..., 0])
    halfway = halfway[..., None] * np.exp(0.2 * random.normal(size=(*shape, SEEDS)))
    time = np.maximum(np.arange(1, 101) / 100 - flat, 0) / (1 - flat)
    rise = (time / halfway[..., None]) ** (1.5 + lateness)
    curves = _with_noise(level[..., None, None] * rise / (1 + rise), random, noise, noise)
    curves[..., time == 0] = 0
    doomed = random.random((*shape, SEEDS)) < 2 * crashes * places[..., :1] ** 2 + crashes / 10
    curves[doomed[..., None] & (time > random.random((*shape, SEEDS, 1)) ** 2)] = np.nan
    lists = {f"x{index}": list(map(float, axis)) for index, axis in enumerate(axes)}
    return Table(lists, {name: {"uniform": [0.0, 1.0]} for name in lists}, curves)


def _with_noise(
    curves: np.ndarray, random: np.random.Generator, by_seed: float, by_point: float
) -> np.ndarray:
    """A seed's luck, half of which holds from start to end, and the noise of each evaluation."""
    start, end, lasting = random.normal(size=(3, *curves.shape[:-1], 1))
    turn = np.linspace(0, np.pi / 2, 100)
    luck = (lasting + start * np.cos(turn) + end * np.sin(turn)) / np.sqrt(2)
    jitter = by_point * random.normal(size=curves.shape) * (np.abs(curves) + 0.15 * curves.max())
    return curves * np.exp(by_seed * luck) + jitter
