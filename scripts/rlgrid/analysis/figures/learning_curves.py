"""Learning curves, one panel per env, by steps or by wall time."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rlgrid.analysis.cells import CellRuns, RunCount
from rlgrid.analysis.curves import by_time as by_pace
from rlgrid.analysis.evidence import Evidence
from rlgrid.analysis.figures.canvas import Canvas
from rlgrid.analysis.figures.plotter import Picture, Plotter
from rlgrid.analysis.figures.sizes import WIDTH, columns_that_fit, points, sizes
from rlgrid.analysis.stats.estimates import Array
from rlgrid.analysis.text import env_titles, time_unit
from rlgrid.runs.run import folder_name

GRID_POINTS = 60
MOST_COLUMNS, MOST_ROWS = 4, 6  # what fits on a page
MAX_ENVS = 120

Cells = dict[str, dict[str, CellRuns]]  # by env and model


def draw(plotter: Plotter, by_time: bool) -> list[Picture]:
    evidence = plotter.comparison.evidence
    models = [m for m in plotter.comparison.shown if not (by_time and m in evidence.published)]
    pictures = []
    for suite, suffix, envs in _pages(evidence):
        cells = {
            env: {m: cell for m in models if (cell := evidence.cell(env, m)).expected}
            for env in envs
        }
        every = [cell for panel in cells.values() for cell in panel.values()]
        traces = (trace for cell in every for trace in cell.traces + cell.diverged)
        if not any(len(by_pace(*trace) if by_time else trace.curve) for trace in traces):
            continue
        path = plotter.path(("curves_by_time" if by_time else "curves") + suffix)
        caption = (
            f"The mean across seeds by {'time spent training' if by_time else 'env steps'}, "
            f"with pointwise {plotter.method_name}. A line spans what all its seeds cover."
        )
        if suite:
            caption = f"{plotter.style.label(suite)}: {caption}"
        if any(cell.diverged for cell in every):
            caption += " From where it diverged, a run counts as the worst outcome on its env."
        make = partial(_draw, plotter, cells, by_time)
        pictures.append(plotter.gallery.add_cached(path, caption, _inputs(plotter, cells), make))
    return pictures


def _pages(evidence: Evidence) -> Iterator[tuple[str, str, list[str]]]:
    """Split the envs among figures, and yield each one's suite, suffix of its name, and envs."""
    in_suites = {env for envs in evidence.suites.values() for env in envs}
    groups = {"": [env for env in evidence.envs if env not in in_suites], **evidence.suites}
    drawn = set(evidence.envs[:MAX_ENVS])
    for suite, members in groups.items():
        envs = [env for env in members if env in drawn]
        suffix = f"-{folder_name(suite)}" if suite else ""
        pages = math.ceil(len(envs) / (MOST_ROWS * columns_that_fit(MOST_COLUMNS)))
        for page in range(pages):
            size = math.ceil(len(envs) / pages)
            number = f".{page + 1}" if pages > 1 else ""
            yield suite, suffix + number, envs[page * size : (page + 1) * size]


def _inputs(plotter: Plotter, cells: Cells) -> list[object]:
    """Return all that the figure of these cells depends on, for the key of its cache."""
    evidence, label = plotter.comparison.evidence, plotter.style.label
    models = [(label(m), plotter.line_style(m)) for m in plotter.comparison.shown]
    scales = {env: evidence.scales[env] for env in cells}
    envs = [(label(env), s.ends, s.worst, evidence.logged_as[env]) for env, s in scales.items()]
    # Include the models that are not drawn: their last step may set where a diverged line ends.
    digests = [[(m, cell.digest) for m, cell in evidence.cells[env].items()] for env in cells]
    return [plotter.method_name, label(evidence.name), models, envs, digests]


def _draw(plotter: Plotter, cells: Cells, by_time: bool) -> Canvas:
    evidence, label = plotter.comparison.evidence, plotter.style.label
    panels = {env: {m: evidence.curves(env, m, by_time) for m in cells[env]} for env in cells}
    counts = {
        env: {m: RunCount(len(panels[env][m]), c.expected, len(c.diverged)) for m, c in own.items()}
        for env, own in cells.items()
    }
    totals = {
        model: RunCount.total(parts)
        for model in plotter.comparison.shown
        if (parts := [panel[model] for panel in counts.values() if model in panel])
    }
    legend = [(name, plotter.line_style(model)) for model, name in plotter.labels(totals).items()]
    columns = columns_that_fit({1: 1, 2: 2, 4: 2, 3: 3, 5: 3, 6: 3, 9: 3}.get(len(panels), 4))
    across = round(columns * WIDTH / sizes().width)  # such panels would span a whole page
    height = {0: 2.0, 1: 2.0, 2: 1.8, 3: 1.25}.get(across, 0.92) if len(panels) > 1 else 2.0
    heights = [min(height, 0.6 * sizes().width)] * math.ceil(len(panels) / columns)
    width = 4.6 if columns == 1 else WIDTH
    titles = env_titles(map(label, panels))
    canvas = Canvas(
        heights, columns, width, gap=(0.42, 0.55), legend=legend, title_lines=2, titles=titles
    )
    ends = (c[-1, 0] for panel in panels.values() for seeds in panel.values() for c in seeds)
    unit, size = time_unit(max(ends)) if by_time else ("", 1)
    for index, (env, panel) in enumerate(panels.items()):
        axes = canvas.panel(index)
        if any(panel.values()):
            _draw_means(plotter, axes, env, panel, size)
        else:
            axes.set(xticks=[], yticks=[])
        axes.margins(x=0.02)
        axes.set_title(canvas.titles[index], pad=points(12))
        _draw_counts(plotter, axes, counts[env])
        if index % columns == 0:
            axes.set_ylabel(plotter.style.curve_axis(evidence, env))
        if index + columns >= len(panels):
            axes.set_xlabel(f"Wall time ({unit})" if by_time else "Env steps")
    return canvas


def _draw_means(
    plotter: Plotter, axes: Axes, env: str, panel: dict[str, list[Array]], unit: float
) -> None:
    lines = {
        model: plotter.comparison.mean_curve(env, curves, GRID_POINTS) / (unit, 1, 1, 1)
        for model, curves in panel.items()
        if curves
    }
    for model, rows in lines.items():
        plotter.draw_line(axes, model, rows)
    # Limit the y axis to near the means, since a very wide band would flatten every line.
    _, means, lows, highs = np.concatenate(list(lines.values())).T
    room = max(np.ptp(means) / 3, np.median(np.nan_to_num(highs - lows)) / 2)
    bottom, top = axes.get_ylim()
    if room > (top - bottom) / 100:
        axes.set_ylim(max(bottom, means.min() - room), min(top, means.max() + room))


def _draw_counts(plotter: Plotter, axes: Axes, counts: dict[str, RunCount]) -> None:
    """Write n below the title: once if all models have the same, or else each in its colour."""
    texts = [f"{count.n}/{count.expected}" for count in counts.values()]
    entries = [(f"n = {text}", "#555555") for text in texts[:1]]
    if len(set(texts)) > 1:
        colours = [plotter.line_style(model)["color"] for model in counts]
        entries = [("n =", "#555555"), *zip(texts, colours, strict=True)]
    letters = sum(len(text) + 1 for text, _ in entries)
    letter = 0.5 * sizes().inch / sizes().point  # its width, for each point of its size
    size = min(points(7), axes.bbox.width / axes.figure.dpi * 72 * 1.2 / (letter * letters or 1))
    place = -letters / 2
    for text, colour in entries:
        offset = ((place + (len(text) + 1) / 2) * size * letter, points(3))
        style: dict[str, Any] = {"color": colour, "fontsize": size, "ha": "center"}
        axes.annotate(text, (0.5, 1), offset, "axes fraction", "offset points", **style)
        place += len(text) + 1
