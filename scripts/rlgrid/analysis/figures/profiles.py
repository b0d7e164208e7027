"""The figure of performance profiles."""

from rlgrid.analysis.figures.plotter import Picture, Plotter


def draw(plotter: Plotter) -> list[Picture]:
    if all(row.count.n < 3 for row in plotter.comparison.overall.rows.values()):
        return []  # a step or two say no more than the table
    caption = (
        "Performance profiles: the share of runs that score above τ, with pointwise "
        f"{plotter.method_name}. A model whose line is higher everywhere is better at every level."
    )
    labels = (f"{plotter.axis_label()} τ", "Share of runs above τ")
    return plotter.line_figure("profiles", plotter.comparison.profiles, labels, caption)
