"""The width, font and size of type of a report's figures.

Figures are laid out in the inches that they would take in 9 pt Times, and scaled when they are
made. So other type needs no other arithmetic.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path

from rlgrid.study.sections.report import Figures

WIDTH = 6.75  # both columns of a paper
FONT_SIZE, TICK_SIZE = 9, 7.5
# Both come with matplotlib. The first suits a paper set in Times, and is quick to embed.
FONTS = {"serif": "STIXGeneral", "sans-serif": "DejaVu Sans"}
SAMPLE = "Normalised score (n = 10/10) 250k"
DRAWING = threading.Lock()  # matplotlib has one style for all threads


class Sizes(NamedTuple):
    font: str
    width: float  # the most that a figure may take, in the layout's inches
    is_exact: bool  # whether every figure takes just that
    inch: float  # of the layout, in real inches
    point: float  # the same for sizes of type and lines


_sizes: ContextVar[Sizes] = ContextVar("sizes")


def sizes() -> Sizes:
    """Return the sizes of the enclosing `paper_style`."""
    return _sizes.get()


def points(size: float) -> float:
    return size * sizes().point


def text_width(text: str) -> float:
    """Return the width of a text's widest line in the usual size, in the layout's inches."""
    return (
        max(_width(line, sizes().font) for line in text.split("\n")) * sizes().point / sizes().inch
    )


def columns_that_fit(wanted: int, least_width: float = 1.3) -> int:
    """Return how many panels go side by side, if each needs that width with its ticks."""
    return max(1, min(wanted, int((sizes().width - 0.25) / least_width)))


def installed_font(name: str) -> str | None:
    known = {font.name.lower(): font.name for font in fontManager.ttflist} | FONTS
    return known.get(name.lower())


@contextmanager
def paper_style(settings: Figures) -> Iterator[None]:
    with DRAWING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        font = installed_font(settings.font) or FONTS["serif"]
        point = settings.size / FONT_SIZE
        inch = point * max(1, _width(SAMPLE, font) / _width(SAMPLE, FONTS["serif"]))
        _sizes.set(Sizes(font, (settings.width or WIDTH) / inch, bool(settings.width), inch, point))
        with mpl.rc_context(_style(font)):
            yield


@lru_cache(maxsize=4096)
def _width(text: str, font: str) -> float:
    properties = FontProperties(family=[font, FONTS["sans-serif"]], size=FONT_SIZE)
    return float(text_to_path.get_text_width_height_descent(text, properties, False)[0]) / 72


def _style(font: str) -> dict[Any, Any]:
    return {
        "text.usetex": False,
        "text.parse_math": False,  # a name with dollar signs is text
        "text.hinting": "no_hinting",  # which would make a PNG's text wider than measured
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "font.family": [font, FONTS["sans-serif"]],  # the second has the letters that it lacks
        "font.size": points(FONT_SIZE),
        "axes.titlesize": points(FONT_SIZE),
        "axes.titley": 1.0,
        "axes.titlepad": points(4),
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.grid": True,
        "grid.color": "#e8e8e8",
        "grid.linewidth": 0.5,
        "legend.labelspacing": 0.3,
        "lines.linewidth": points(1.3),
        "lines.markersize": points(3),
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "savefig.bbox": None,
        **{f"{axis}tick.labelsize": points(TICK_SIZE) for axis in "xy"},
        **{f"{axis}tick.major.size": points(2) for axis in "xy"},
        **{f"{axis}tick.major.pad": points(2) for axis in "xy"},
        **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    }
