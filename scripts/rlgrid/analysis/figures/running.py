"""The returns of the running runs so far, in front of the finished seeds of their models."""

import math
from collections import defaultdict

from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.curves import as_curve, thin
from rlgrid.analysis.figures.canvas import Canvas
from rlgrid.analysis.figures.plotter import Gallery, Picture
from rlgrid.analysis.figures.sizes import WIDTH, columns_that_fit
from rlgrid.analysis.style import Style
from rlgrid.analysis.text import env_titles
from rlgrid.runs.scale import RETURN
from rlgrid.runs.status import Status

MOST_ENVS = 12
MOST_FINISHED = 5  # seeds of each model
POINTS = 100
UNSHOWN = "#888888"  # for the models that have no colour


def draw(analysis: Analysis, style: Style, gallery: Gallery) -> list[Picture]:
    returns = analysis.evidence[RETURN]
    panels: dict[str, dict[str, list[Status]]] = defaultdict(lambda: defaultdict(list))
    for status in analysis.running:
        panels[status.run.env][status.run.label].append(status)
    if not (envs := list(panels)[:MOST_ENVS]):
        return []
    models = dict.fromkeys(model for env in envs for model in panels[env])
    legend = [
        (f"{style.label(model)} (running)", {"color": style.colour(model), "linestyle": "--"})
        for model in models
        if model in style.slots
    ]
    columns = columns_that_fit(min(3, len(envs)), least_width=2)
    heights = [1.6] * math.ceil(len(envs) / columns)
    titles = env_titles(map(style.label, envs))
    canvas = Canvas(heights, columns, 4.6 if columns == 1 else WIDTH, legend=legend, titles=titles)
    for index, env in enumerate(envs):
        axes = canvas.panel(index)
        for model, statuses in panels[env].items():
            colour = style.colour(model) or UNSHOWN
            for trace in returns.cell(env, model).traces[:MOST_FINISHED]:
                axes.plot(*thin(trace.curve, POINTS).T, color=colour, alpha=0.25, linewidth=0.8)
            for status in statuses:
                curve = as_curve(status.returns)
                axes.plot(*curve.T, "--o", color=colour, markevery=[-1], linewidth=1)
                if status.run.id in analysis.alerts:
                    name = f"seed {status.run.seed}"
                    axes.annotate(name, curve[-1], (0, 4), textcoords="offset points", ha="right")
        axes.set_title(canvas.titles[index])
        axes.set(xlabel="Env steps" if index + columns >= len(envs) else "")
        if index % columns == 0:
            axes.set_ylabel(style.curve_axis(returns, env))
    caption = (
        "Dashed: each running run so far, which counts in no statistic. "
        "One with an alert is named. "
        f"Faint: up to {MOST_FINISHED} finished seeds of the same model."
    )
    if len(panels) > len(envs):
        caption += f" These are the first {MOST_ENVS} envs; running.csv has them all."
    return [gallery.add("running", caption, canvas.render())]
