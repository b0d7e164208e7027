"""The figures of each model's aggregate scores with their intervals: overall, and by suite."""

from rlgrid.analysis.comparison import Scope
from rlgrid.analysis.figures.canvas import Canvas
from rlgrid.analysis.figures.labels import fit, fitted
from rlgrid.analysis.figures.plotter import MAX_PANELS, Picture, Plotter, row_heights
from rlgrid.analysis.figures.sizes import sizes, text_width
from rlgrid.analysis.text import STATISTIC_TITLES
from rlgrid.words import counted

PANEL_ROOM = 0.85  # the least width of a panel with its gap
LABEL_ROOM = {4: 2.2, 2: 1.0, 1: 0.0}  # by columns: what long labels must have left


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
    labels = [plotter.labels({m: s.rows[m].count for m in shown if m in s.rows}) for s in scopes]
    suites = [plotter.style.label(scope.name) for scope in scopes if scope.kind == "suite"]
    widths = [text_width(label) for row in labels for label in row.values()]
    wanted = 0.15 + max([0, *widths, *(text_width(suite) / 0.8 for suite in suites)])
    spare = {columns: sizes().width - PANEL_ROOM * columns for columns in LABEL_ROOM}
    columns = next(n for n, least in LABEL_ROOM.items() if spare[n] >= min(wanted, least))
    left = min(wanted, spare[columns], sizes().width * 0.55)
    names = [fitted(row.values(), left - 0.1, 3) for row in labels]
    suites = fitted(suites, 0.8 * left, 1)
    heights = [sum(row_heights(row)) + 0.12 for row in names for _ in range(statistics // columns)]
    canvas = Canvas(heights, columns, left=left, gap=(0.22, 0.45))
    for row, scope in enumerate(scopes):
        models = list(labels[row])
        for index, (statistic, title) in enumerate(STATISTIC_TITLES.items()):
            axes = canvas.panel(row * statistics + index)
            estimates = [scope.rows[model].normalized.get(statistic) for model in models]
            beside = [] if index % columns else names[row]
            plotter.draw_bars(axes, models, estimates, beside, left - 0.1, row_heights(names[row]))
            axes.set_title(title)
            if not index and scope.kind == "suite":
                name = axes.set_title(f"{suites[row]}  ", loc="left", ha="right", weight="bold")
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
