"""What figures have in common, and the folder that they are saved in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from rlgrid import analysis
from rlgrid.analysis.cache import Cache
from rlgrid.analysis.cells import RunCount
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.figures.canvas import DPI, Canvas
from rlgrid.analysis.figures.labels import LINE_SPACING, fitting
from rlgrid.analysis.figures.sizes import WIDTH, points, sizes
from rlgrid.analysis.stats.estimates import Array, Estimate
from rlgrid.analysis.style import Style
from rlgrid.files import fingerprint, source_digest
from rlgrid.runs.run import folder_name
from rlgrid.runs.scale import RETURN
from rlgrid.study import Study

ROW = 0.2  # inches for each model in a figure of intervals
FURTHER_LINE = 0.14  # for each line of its label after the first
MAX_PANELS = 12
AXIS_LABELS = {
    "references": "Normalised score",
    "own range": "Score (study's own range)",
    "mixed": "Score (partly own range)",
}
CACHE = ".figures.npz"  # outside figures/, which Snakemake deletes before each job
FORMATS = ("png", "pdf")  # as `Canvas.render` returns them


@dataclass(frozen=True)
class Picture:
    name: str
    png: bytes
    caption: str

    @property
    def share(self) -> float:
        """Its width as a share of the full one, read from the PNG's header."""
        return min(1, int.from_bytes(self.png[16:20]) / (WIDTH * DPI))


def row_heights(*sides: Sequence[str]) -> list[float]:
    """Return the height of each row of bars, given the labels on one or both sides."""
    rows = zip(*sides, strict=True)
    return [ROW + FURTHER_LINE * max(label.count("\n") for label in row) for row in rows]


class Gallery:
    """Writes each figure in every format. Call `cache.save()` after the last."""

    def __init__(self, report: Path) -> None:
        self._folder = report / "figures"
        self._folder.mkdir(parents=True, exist_ok=True)
        self.cache = Cache(report / CACHE)

    def add_cached(
        self, name: str, caption: str, inputs: object, draw: Callable[[], Canvas]
    ) -> Picture:
        """Add a slow figure, drawing it only if the `repr` of its `inputs` has changed."""
        digest = fingerprint(name, inputs, sizes(), source_digest(analysis), mpl.__version__)
        keys = [f"{digest}.{suffix}" for suffix in FORMATS]
        if not all(key in self.cache for key in keys):
            for key, content in zip(keys, draw().render(), strict=True):
                self.cache[key] = np.frombuffer(content, np.uint8)
        return self.add(name, caption, [self.cache[key].tobytes() for key in keys])

    def add(self, name: str, caption: str, contents: list[bytes]) -> Picture:
        (self._folder / name).parent.mkdir(exist_ok=True)
        for suffix, content in zip(FORMATS, contents, strict=True):
            (self._folder / f"{name}.{suffix}").write_bytes(content)
        return Picture(name, contents[0], caption)


class Plotter:
    """What a figure of one metric draws on: its numbers, the style, and shared parts."""

    def __init__(
        self, study: Study, comparison: Comparison, style: Style, gallery: Gallery
    ) -> None:
        self.study, self.comparison, self.style, self.gallery = study, comparison, style, gallery
        self.method_name = comparison.method.NAME

    def path(self, name: str) -> str:
        """Return a figure's path in the gallery. Each metric but the return has a folder."""
        metric = self.comparison.evidence.name
        if metric == RETURN:
            return name
        if metric.endswith((".png", ".pdf")):  # its folder must not take a figure's name
            metric += "/"
        return f"{folder_name(metric)}/{name}"

    def save(self, canvas: Canvas, name: str, caption: str) -> Picture:
        return self.gallery.add(self.path(name), caption, canvas.render())

    def line_style(self, model: str) -> dict[str, Any]:
        return {"color": self.style.colour(model), "marker": self.style.marker(model)}

    def labels(self, counts: dict[str, RunCount]) -> dict[str, str]:
        """Label each model with its n, unless all have all their runs, and equally many."""
        whole = {model: count == (count.n, count.n, 0, 0) for model, count in counts.items()}
        if all(whole.values()) and len(set(counts.values())) == 1:
            return {model: self.style.label(model) for model in counts}
        return {
            m: f"{self.style.label(m)}, n = {c.n if whole[m] else c}" for m, c in counts.items()
        }

    def axis_label(self, statistic: str = "", envs: list[str] | None = None) -> str:
        """Return an axis title such as "IQM normalised score", by default for the compared envs."""
        evidence = self.comparison.evidence
        label = AXIS_LABELS[evidence.scaled_by(envs or self.comparison.overall.envs)]
        name = self.style.label(evidence.name)
        if name != RETURN:
            return f"{name}: {statistic}{label.lower()}"
        return statistic + label.lower() if statistic else label

    def draw_line(self, axes: Axes, model: str, rows: Array) -> None:
        style = self.line_style(model)
        x, value, low, high = rows.T
        axes.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)
        # Markers tell the models apart without colour. Each model has them at other places.
        every = max(1, len(x) // 5)
        marked = range((len(x) - 1 - 2 * self.comparison.shown.index(model)) % every, len(x), every)
        axes.plot(x, value, markevery=list(marked), **style)

    def draw_bars(
        self,
        axes: Axes,
        models: list[str],
        estimates: Sequence[Estimate | None],
        labels: list[str],
        room: float,
        heights: list[float],
    ) -> Array:
        """Draw each model's estimate as a tick on a horizontal bar, from the top down.

        `room` is the width that the labels have. Return the y of each row.
        """
        axes.use_sticky_edges = False
        rows: Array = np.cumsum(heights) - np.divide(heights, 2)
        for row, model, estimate in zip(rows, models, estimates, strict=True):
            if estimate is None:
                continue
            colour = self.style.colour(model)
            if estimate.has_interval:
                bar: dict[str, Any] = {
                    "linewidth": points(8),
                    "alpha": 0.55,
                    "solid_capstyle": "butt",
                }
                axes.plot(estimate[1:], [row, row], color=colour, **bar)
            tick: dict[str, Any] = {"markersize": points(11), "markeredgewidth": points(1.6)}
            axes.plot(estimate.value, row, "|", color=colour, **tick)
        fitted = [fitting(label, room) for label in labels]
        size = min((size for _, size in fitted), default=None)
        axes.set_yticks(
            rows[: len(labels)],
            [label for label, _ in fitted],
            fontsize=size,
            linespacing=LINE_SPACING,
        )
        axes.set_ylim(sum(heights) + 0.02, -0.02)
        axes.margins(x=0.1)
        axes.yaxis.grid(False)
        axes.tick_params(axis="y", length=0, pad=points(4))
        axes.spines["left"].set_visible(False)
        return rows

    def line_figure(
        self, name: str, curves: dict[str, Array], labels: tuple[str, str], caption: str
    ) -> list[Picture]:
        """Draw and save one panel with a line for each model. `labels` are those of x and y."""
        if not curves:
            return []
        table = self.comparison.overall.rows
        names = self.labels({model: table[model].count for model in curves})
        legend = [(name, self.line_style(model)) for model, name in names.items()]
        width = WIDTH if len(legend) > 4 else 4.6
        canvas = Canvas([2.0], width=width, legend=legend, title_lines=0)
        axes = canvas.panel()
        for model, rows in curves.items():
            self.draw_line(axes, model, rows)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        axes.margins(x=0.01)
        return [self.save(canvas, name, caption)]
