"""The figures that are drawn for a metric.

To add one, write a module with `draw(plotter: Plotter) -> list[Picture]`, and list it in FIGURES.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from rlgrid.analysis.figures import (
    efficiency,
    improvement,
    intervals,
    learning_curves,
    profiles,
    sweeps,
)
from rlgrid.analysis.figures.plotter import Picture, Plotter
from rlgrid.runs.scale import RETURN


class FigureKind(NamedTuple):
    draw: Callable[[Plotter], list[Picture]]
    # Where page.html shows it. It shows "by_time", "pairs" and "profiles" only for `rank_by`.
    place: Literal["scores", "by_steps", "by_time", "overall", "pairs", "profiles", "sweeps"]
    every_metric: bool = False  # or else only the return and the metric that ranks


FIGURES = [
    FigureKind(intervals.draw, "scores", every_metric=True),
    FigureKind(partial(learning_curves.draw, by_time=False), "by_steps", every_metric=True),
    FigureKind(partial(learning_curves.draw, by_time=True), "by_time"),
    FigureKind(efficiency.draw, "overall"),
    FigureKind(improvement.draw, "pairs"),
    FigureKind(profiles.draw, "profiles"),
    FigureKind(sweeps.draw, "sweeps", every_metric=True),
]


def draw_all(plotter: Plotter) -> dict[str, list[Picture]]:
    evidence = plotter.comparison.evidence
    pictures: dict[str, list[Picture]] = defaultdict(list)
    for kind in FIGURES:
        if kind.every_metric or evidence.ranks or evidence.name == RETURN:
            pictures[kind.place] += kind.draw(plotter)
    return pictures
