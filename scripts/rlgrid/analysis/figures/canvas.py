"""What all figures share: panels, a legend, and texts that fit.

Layout is by arithmetic, in inches: matplotlib's layout engines draw each figure once more.
"""

import io
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter, MaxNLocator

from rlgrid.analysis.figures.labels import fit, fitted
from rlgrid.analysis.figures.sizes import FONT_SIZE, TICK_SIZE, points, sizes, text_width
from rlgrid.analysis.text import compact

DPI = 200
LINE = 0.17  # the height of a line of text
Y_TICK_ROOM = 0.32


class Canvas:
    """A figure with panels in rows, below a legend.

    `heights` has that of each row. `gap` lies between columns and between rows. `legend` has each
    label with its line's style. `ticks` has the names along each panel's x axis, if it has names.
    `width` is all that the figure needs; the study may give it more or less. `titles` has
    those of the panels that may need two lines, and `self.titles` has them as they fit.
    """

    def __init__(
        self,
        heights: list[float],
        columns: int = 1,
        width: float = math.inf,
        left: float = 0.55,
        gap: tuple[float, float] = (0.45, 0.5),
        legend: Sequence[tuple[str, dict[str, Any]]] = (),
        title_lines: int = 1,
        ticks: Sequence[Sequence[str]] = (),
        titles: Sequence[str] = (),
    ) -> None:
        self.width = width = sizes().width if sizes().is_exact else min(width, sizes().width)
        self.panel_width = (width - left - 0.15 - gap[0] * (columns - 1)) / columns
        self._ticks = ticks
        slant = max(map(self._slant, ticks), default=0)
        self._title_room = self.panel_width + min(0.22, gap[0] - 0.06)
        self.titles = fitted(titles, self._title_room, 2)
        wraps = ["\n" in title for title in self.titles]
        gap = gap[0], gap[1] + slant + LINE * any(wraps[columns:])
        self.heights, self.columns, self.left, self.gap = heights, columns, left, gap
        self.top = 0.4 + slant + sum(heights) + gap[1] * (len(heights) - 1)
        self.height = self.top + 0.08 + (title_lines + any(wraps[:columns])) * LINE
        self.figure = Figure(figsize=(width * sizes().inch, self.height * sizes().inch), dpi=DPI)
        if legend:
            self.height += self._add_legend(legend)
            self.figure.set_figheight(self.height * sizes().inch)

    def _add_legend(self, legend: Sequence[tuple[str, dict[str, Any]]]) -> float:
        """Put the legend at the top, and return its height."""
        room = self.width - 0.5
        labels = fitted((label for label, _ in legend), room, 2)
        entry = max(map(text_width, labels)) + 0.45
        box = self.figure.legend(
            [Line2D([], [], **style) for _, style in legend],
            ["model"] * len(legend),
            loc="upper center",
            ncols=max(1, min(len(legend), int(self.width / entry))),
            frameon=False,
            borderaxespad=0.1,
            borderpad=0.2,
            columnspacing=1.2,
            handletextpad=0.5,
        )
        # Set afterwards, since matplotlib may drop a label that starts with an underscore.
        for text, label in zip(box.get_texts(), labels, strict=True):
            text.set_text(label)
            fit(text, room)
        return box.get_window_extent(RendererAgg(1, 1, DPI)).height / DPI / sizes().inch

    def panel(self, index: int = 0) -> Axes:
        """Add the panel with this index, counting row by row."""
        row, column = divmod(index, self.columns)
        width, height = self.width, self.height
        x = self.left + column * (self.panel_width + self.gap[0])
        y = self.top - sum(self.heights[: row + 1]) - row * self.gap[1]
        box = (x / width, y / height, self.panel_width / width, self.heights[row] / height)
        axes = self.figure.add_axes(box)
        x_ticks = max(3, int(self.panel_width * 2.4))
        y_ticks = max(4, int(self.heights[row] * 4))
        for axis, ticks in [(axes.xaxis, x_ticks), (axes.yaxis, y_ticks)]:
            axis.set_major_locator(MaxNLocator(min(6, ticks), steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(_CompactTicks())
        # With a fixed place, a label costs no measuring of the ticks beside it.
        axes.xaxis.set_label_coords(0.5, -0.2 / self.heights[row])
        axes.yaxis.set_label_coords(-0.38 / self.panel_width, 0.5)
        return axes

    def name_ticks(self, axes: Axes, index: int, best: int) -> None:
        """Put the panel's names at x = 0, 1 and so on. If too many, skip some, but not `best`."""
        names = self._ticks[index]
        every = math.ceil(len(names) * LINE / self.panel_width)
        slant = self._slant(names)
        slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        places = range(best % every, len(names), every)
        axes.set_xticks(places, [names[place] for place in places], **(slanted if slant else {}))
        axes.set_xlim(-0.5, len(names) - 0.5)
        axes.xaxis.set_label_coords(0.5, -(0.2 + slant) / self.heights[index // self.columns])

    def _slant(self, names: Sequence[str]) -> float:
        """Return the height that the names take when slanted, or 0 if they fit side by side."""
        widest = max(map(text_width, names), default=0) * TICK_SIZE / FONT_SIZE
        return 0 if (widest + 0.04) * len(names) <= self.panel_width else 0.7 * widest

    def render(self) -> list[bytes]:
        for axes in self.figure.axes:
            self._fit_texts(axes)
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return [png.getvalue(), pdf.getvalue()]

    def _fit_texts(self, axes: Axes) -> None:
        """Keep a panel's texts off its neighbours' and within the figure."""
        box = axes.get_position()
        fit(axes.title, self._title_room)
        fit(axes.xaxis.label, self._title_room)
        fit(axes.yaxis.label, box.height * self.height + 0.15)
        if isinstance(axes.xaxis.get_major_formatter(), _CompactTicks):
            for count in (3, 2, 1):
                if _ticks_fit(axes.xaxis, self.panel_width):
                    break
                axes.xaxis.set_major_locator(MaxNLocator(count, steps=[1, 2, 5, 10]))
        if isinstance(axes.yaxis.get_major_formatter(), _CompactTicks):
            widest = max((width for _, width in _ticks(axes.yaxis)), default=0)
            if widest > Y_TICK_ROOM:
                axes.tick_params(axis="y", labelsize=points(TICK_SIZE) * Y_TICK_ROOM / widest)


def _ticks(axis: Axis) -> list[tuple[float, float]]:
    """Return each visible tick's place, as a share of the axis, and its label's width."""
    low, high = axis.get_view_interval()
    values = list(axis.get_major_locator()())
    labels = zip(values, axis.get_major_formatter().format_ticks(values), strict=True)
    return [
        ((value - low) / (high - low), text_width(label) * TICK_SIZE / FONT_SIZE)
        for value, label in labels
        if low <= value <= high
    ]


def _ticks_fit(axis: Axis, length: float) -> bool:
    gaps = ((b - a) * length - (v + w) / 2 for (a, v), (b, w) in pairwise(_ticks(axis)))
    return min(gaps, default=1) > 0.04


class _CompactTicks(Formatter):
    """Writes 50000 as 50k, on an axis that goes beyond 10,000."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        short = [compact(value) for value in values]
        if max(map(abs, values), default=0) <= 10_000 or len(set(short)) < len(short):
            short = [f"{round(value, 12):z.7g}" for value in values]
        return [self.fix_minus(text) for text in short]
