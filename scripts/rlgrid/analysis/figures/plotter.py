"""What figures have in common, and the folder that they are saved in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from rlgrid import analysis
from rlgrid.analysis.cache import Cache
from rlgrid.analysis.cells import RunCount
from rlgrid.analysis.comparison import Comparison
from rlgrid.analysis.figures.canvas import DPI, Canvas, fitting
from rlgrid.analysis.figures.sizes import WIDTH, points, sizes
from rlgrid.analysis.stats.estimates import Array, Estimate
from rlgrid.analysis.style import Style
from rlgrid.analysis.text import shorten
from rlgrid.files import fingerprint, source_digest
from rlgrid.runs.run import folder_name
from rlgrid.runs.scale import RETURN
from rlgrid.study import Study

ROW = 0.2  # inches for each model in a figure of intervals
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

    def name(self, model: str) -> str:
        return self._names[model]

    @cached_property
    def _names(self) -> dict[str, str]:
        return self.style.short_labels(self.style.family, min(32, int(7 * sizes().width)))

    def label(self, model: str, count: RunCount) -> str:
        return f"{self.name(model)} (n = {count})"

    def axis_label(self, statistic: str = "", envs: list[str] | None = None) -> str:
        """Return an axis title such as "IQM normalised score", by default for the compared envs."""
        evidence = self.comparison.evidence
        label = AXIS_LABELS[evidence.scaled_by(envs or self.comparison.overall.envs)]
        name = self.style.label(evidence.name)
        if name != RETURN:
            return f"{shorten(name, 24)}: {statistic}{label.lower()}"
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
    ) -> None:
        """Draw each model's estimate as a tick on a horizontal bar, from the top down.

        `room` is the width that the labels have.
        """
        axes.use_sticky_edges = False
        for row, (model, estimate) in enumerate(zip(models, estimates, strict=True)):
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
        axes.set_yticks(range(len(labels)), [label for label, _ in fitted], fontsize=size)
        axes.set_ylim(len(models) - 0.4, -0.6)
        axes.margins(x=0.1)
        axes.yaxis.grid(False)
        axes.tick_params(axis="y", length=0, pad=points(4))
        axes.spines["left"].set_visible(False)

    def line_figure(
        self, name: str, curves: dict[str, Array], labels: tuple[str, str], caption: str
    ) -> list[Picture]:
        """Draw and save one panel with a line for each model. `labels` are those of x and y."""
        if not curves:
            return []
        table = self.comparison.overall.rows
        legend = [(self.label(m, table[m].count), self.line_style(m)) for m in curves]
        width = WIDTH if len(legend) > 4 else 4.6
        canvas = Canvas([2.0], width=width, legend=legend, title_lines=0)
        axes = canvas.panel()
        for model, rows in curves.items():
            self.draw_line(axes, model, rows)
        axes.set(xlabel=labels[0], ylabel=labels[1])
        axes.margins(x=0.01)
        return [self.save(canvas, name, caption)]
