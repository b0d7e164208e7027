"""The figures of each model's aggregate scores with their intervals: overall, and by suite."""

from rlgrid.analysis.comparison import Scope
from rlgrid.analysis.figures.canvas import WIDTH, Canvas, text_width
from rlgrid.analysis.figures.plotter import MAX_PANELS, ROW, Picture, Plotter
from rlgrid.analysis.text import STATISTIC_TITLES
from rlgrid.words import counted


def draw(plotter: Plotter) -> list[Picture]:
    comparison = plotter.comparison
    runs = sum(row.count.n for row in comparison.overall.rows.values())
    if runs == 1 and len(comparison.evidence.envs) == 1:
        return []  # it would show a single score, four times over
    scopes = [scope for scope in comparison.groups[:MAX_PANELS] if scope.ranking]
    parts = ([scope for scope in scopes if scope.kind == kind] for kind in ("all", "suite"))
    return [_figure(plotter, part) for part in parts if part]


def _figure(plotter: Plotter, scopes: list[Scope]) -> Picture:
    """Draw a row of panels for each scope, with a column for each statistic."""
    comparison, columns = plotter.comparison, len(STATISTIC_TITLES)
    shown = list(dict.fromkeys([*comparison.ranked, *comparison.shown]))
    labels = [{m: plotter.label(m, s.rows[m].count) for m in shown if m in s.rows} for s in scopes]
    left = 0.15 + max((text_width(label) for row in labels for label in row.values()), default=0)
    heights = [ROW * len(row) + 0.12 for row in labels]
    canvas = Canvas(heights, columns, left=min(left, WIDTH / 2), gap=(0.22, 0.45))
    suites = plotter.style.short_labels(comparison.evidence.suites, 24)
    for row, scope in enumerate(scopes):
        models = list(labels[row])
        for column, (statistic, title) in enumerate(STATISTIC_TITLES.items()):
            axes = canvas.panel(row * columns + column)
            estimates = [scope.rows[model].normalized.get(statistic) for model in models]
            plotter.draw_bars(axes, models, estimates, [] if column else list(labels[row].values()))
            axes.set_title(title)
            if not column and scope.kind == "suite":
                axes.set_title(f"{suites[scope.name]}  ", loc="left", ha="right", weight="bold")
    envs = [env for scope in scopes for env in scope.envs]
    middle, bottom = (1 + canvas.left / WIDTH) / 2, 0.08 / canvas.figure.get_figheight()
    canvas.figure.text(middle, bottom, plotter.axis_label(envs=envs), ha="center")

    meaning = plotter.style.score_meaning(comparison.evidence)
    subject = f"Scores{meaning}" if meaning else "Final scores"
    by_suite = ", by suite" if scopes[0].kind == "suite" else ""
    caption = (
        f"{subject} on {counted(len(envs), 'env')}{by_suite}, with {plotter.method_name}. "
        "A smaller optimality gap is better."
    )
    return plotter.save(canvas, "intervals-suites" if by_suite else "intervals", caption)
