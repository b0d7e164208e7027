"""What all figures share: size, type and legend.

Layout is by arithmetic, in inches: matplotlib's layout engines draw each figure once more.
"""

import io
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import Formatter, MaxNLocator

from rlgrid.analysis.text import compact

WIDTH = 6.75  # both columns of a paper
DPI = 200
FONT_SIZE, TICK_SIZE = 9, 7.5
LINE = 0.17  # the height of a line of text
DRAWING = threading.Lock()  # matplotlib has one style for all threads
STYLE: dict[Any, Any] = {
    "text.usetex": False,
    "text.parse_math": False,  # a name with dollar signs is text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    # Both come with matplotlib. The first suits a paper set in Times, and is quick to embed.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.titley": 1.0,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.3,
    "lines.markersize": 3,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": None,
    **{f"{axis}tick.labelsize": TICK_SIZE for axis in "xy"},
    **{f"{axis}tick.major.size": 2 for axis in "xy"},
    **{f"{axis}tick.major.pad": 2 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}


@contextmanager
def paper_style() -> Iterator[None]:
    with DRAWING, mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def text_width(text: str) -> float:
    font = FontProperties(size=FONT_SIZE)
    return float(text_to_path.get_text_width_height_descent(text, font, False)[0]) / 72


class Canvas:
    """A figure with panels in rows, below a legend.

    `heights` has that of each row. `gap` lies between columns and between rows. `legend` has each
    label with its line's style. `ticks` has the names along each panel's x axis, if it has names.
    """

    def __init__(
        self,
        heights: list[float],
        columns: int = 1,
        width: float = WIDTH,
        left: float = 0.55,
        gap: tuple[float, float] = (0.45, 0.5),
        legend: Sequence[tuple[str, dict[str, Any]]] = (),
        title_lines: int = 1,
        ticks: Sequence[Sequence[str]] = (),
    ) -> None:
        self.panel_width = (width - left - 0.15 - gap[0] * (columns - 1)) / columns
        self._ticks = ticks
        slant = max(map(self._slant, ticks), default=0)
        gap = gap[0], gap[1] + slant
        self.heights, self.columns, self.left, self.gap = heights, columns, left, gap
        labels = [label for label, _ in legend]
        entry = max(map(text_width, labels), default=0) + 0.45
        per_row = max(1, min(len(legend), int(width / entry)))
        legend_height = math.ceil(len(legend) / per_row) * LINE
        self.top = 0.4 + slant + sum(heights) + gap[1] * (len(heights) - 1)
        height = self.top + 0.08 + title_lines * LINE + legend_height
        self.figure = Figure(figsize=(width, height), dpi=DPI)
        if legend:
            handles = [Line2D([], [], **style) for _, style in legend]
            box = self.figure.legend(
                handles,
                ["model"] * len(legend),
                loc="upper center",
                ncols=per_row,
                frameon=False,
                borderaxespad=0.1,
                columnspacing=1.2,
                handletextpad=0.5,
            )
            # Set afterwards, since matplotlib may drop a label that starts with an underscore.
            for text, label in zip(box.get_texts(), labels, strict=True):
                text.set_text(label)

    def panel(self, index: int = 0) -> Axes:
        """Add the panel with this index, counting row by row."""
        row, column = divmod(index, self.columns)
        width, height = self.figure.get_size_inches()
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
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return [png.getvalue(), pdf.getvalue()]


class _CompactTicks(Formatter):
    """Writes 50000 as 50k, on an axis that goes beyond 10,000."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        short = [compact(value) for value in values]
        if max(map(abs, values), default=0) <= 10_000 or len(set(short)) < len(short):
            short = [f"{round(value, 12):z.7g}" for value in values]
        return [self.fix_minus(text) for text in short]
