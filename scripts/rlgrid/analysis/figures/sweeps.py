"""The figure of sweeps: the scores of a model's variants, by the value of each swept param."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from rlgrid.analysis.cells import RunCount
from rlgrid.analysis.comparison import Scope
from rlgrid.analysis.figures.canvas import Canvas
from rlgrid.analysis.figures.labels import fitted
from rlgrid.analysis.figures.plotter import MAX_PANELS, Picture, Plotter
from rlgrid.analysis.figures.sizes import columns_that_fit
from rlgrid.analysis.text import param_ticks
from rlgrid.credentials import hide_obvious_secrets
from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run


@dataclass(frozen=True)
class Sweep:
    """One swept param of one model."""

    model: str
    param: str
    variants: dict[str, list[str]]  # for each value, the variants with scores, best first
    count: RunCount
    best: int  # the place of the best variant's value


def find_sweeps(runs: list[Run], overall: Scope) -> list[Sweep]:
    """Return each model's swept params. Values that are numbers come in order."""
    axes: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for run in (run for run in runs if run.swept and run.label in overall.rows):
        for param, value in run.swept.items():
            axes[run.model, param][as_text(value)].add(run.label)
    sweeps = []
    for (model, param), values in axes.items():
        order = list(values)
        with suppress(ValueError):
            order = sorted(values, key=float)
        variants = {v: [label for label in overall.ranking if label in values[v]] for v in order}
        best = (i for m in overall.ranking for i, value in enumerate(order) if m in values[value])
        counts = (overall.rows[label].count for labels in values.values() for label in labels)
        sweeps.append(Sweep(model, param, variants, RunCount.total(counts), next(best, 0)))
    return sweeps


def draw(plotter: Plotter) -> list[Picture]:
    overall = plotter.comparison.overall
    sweeps = find_sweeps(plotter.study.runs, overall)
    sweeps = [sweep for sweep in sweeps if any(sweep.variants.values())][:MAX_PANELS]
    if not sweeps:
        return []
    columns = columns_that_fit(min(len(sweeps), 3), least_width=2)
    heights = [1.5] * math.ceil(len(sweeps) / columns)
    ticks = [param_ticks(sweep.param, sweep.variants, hide_obvious_secrets) for sweep in sweeps]
    titles = [f"{plotter.style.label(sweep.model)} (n = {sweep.count})" for sweep in sweeps]
    canvas = Canvas(heights, columns, 3.3 * columns, gap=(0.45, 0.65), ticks=ticks, titles=titles)
    params = fitted((plotter.style.label(sweep.param) for sweep in sweeps), canvas.panel_width, 1)
    for index, sweep in enumerate(sweeps):
        axes = canvas.panel(index)
        family = plotter.comparison.evidence.family
        best = next((m for m in plotter.comparison.ranked if family[m] == sweep.model), None)
        colour = plotter.style.colour(best) if best else "#555555"
        places = {x: models for x, models in enumerate(sweep.variants.values()) if models}
        iqm = {m: overall.rows[m].normalized["iqm"] for ms in places.values() for m in ms}
        others = [(x, iqm[m].value) for x, models in places.items() for m in models[1:]]
        axes.plot([x for x, _ in others], [y for _, y in others], ".", color="#aaaaaa")
        value, low, high = zip(*(iqm[models[0]] for models in places.values()), strict=True)
        axes.vlines(list(places), low, high, color=colour, linewidth=3, alpha=0.4)
        axes.plot(list(places), value, "o", color=colour)
        canvas.name_ticks(axes, index, sweep.best)
        axes.set(xlabel=params[index], title=canvas.titles[index])
        if index % columns == 0:
            axes.set_ylabel(plotter.axis_label("IQM "))
    caption = (
        "For each value of a swept param, the best variant, and in grey the variants that "
        f"differ from it in other params. Bars are {plotter.method_name}."
    )
    return [plotter.save(canvas, "sweeps", caption)]
