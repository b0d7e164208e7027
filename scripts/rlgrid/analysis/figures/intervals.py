"""The figures of each model's aggregate scores with their intervals: overall, and by suite."""

from rlgrid.analysis.comparison import Scope
from rlgrid.analysis.figures.canvas import Canvas, fit
from rlgrid.analysis.figures.plotter import MAX_PANELS, ROW, Picture, Plotter
from rlgrid.analysis.figures.sizes import sizes, text_width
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
    """Draw a panel for each scope and statistic: a scope's side by side, as far as they fit."""
    comparison, statistics = plotter.comparison, len(STATISTIC_TITLES)
    shown = list(dict.fromkeys([*comparison.ranked, *comparison.shown]))
    labels = [{m: plotter.label(m, s.rows[m].count) for m in shown if m in s.rows} for s in scopes]
    left = 0.15 + max((text_width(label) for row in labels for label in row.values()), default=0)
    left = min(left, sizes().width * 0.55)
    columns = next((n for n in (4, 2) if sizes().width - left >= 0.82 * n), 1)
    heights = [ROW * len(row) + 0.12 for row in labels for _ in range(statistics // columns)]
    canvas = Canvas(heights, columns, left=left, gap=(0.22, 0.45))
    suites = plotter.style.short_labels(comparison.evidence.suites, 24)
    for row, scope in enumerate(scopes):
        models = list(labels[row])
        for index, (statistic, title) in enumerate(STATISTIC_TITLES.items()):
            axes = canvas.panel(row * statistics + index)
            estimates = [scope.rows[model].normalized.get(statistic) for model in models]
            names = [] if index % columns else list(labels[row].values())
            plotter.draw_bars(axes, models, estimates, names, room=left - 0.1)
            axes.set_title(title)
            if not index and scope.kind == "suite":
                name = axes.set_title(
                    f"{suites[scope.name]}  ", loc="left", ha="right", weight="bold"
                )
                fit(name, 0.85 * left)
    envs = [env for scope in scopes for env in scope.envs]
    axis_label = plotter.axis_label(envs=envs)
    middle = min((canvas.width + left) / 2, canvas.width - text_width(axis_label) / 2 - 0.05)
    place = max(0.5, middle / canvas.width), 0.06 / canvas.height
    fit(canvas.figure.text(*place, axis_label, ha="center"), canvas.width - 0.1)

    meaning = plotter.style.score_meaning(comparison.evidence)
    subject = f"Scores{meaning}" if meaning else "Final scores"
    by_suite = ", by suite" if scopes[0].kind == "suite" else ""
    caption = (
        f"{subject} on {counted(len(envs), 'env')}{by_suite}, with {plotter.method_name}. "
        "A smaller optimality gap is better."
    )
    return plotter.save(canvas, "intervals-suites" if by_suite else "intervals", caption)
