"""The figure of the probability of improvement, for pairs of models."""

from rlgrid.analysis.figures.canvas import Canvas
from rlgrid.analysis.figures.labels import fit, fitted
from rlgrid.analysis.figures.plotter import MAX_PANELS, Picture, Plotter, row_heights
from rlgrid.analysis.figures.sizes import sizes, text_width


def draw(plotter: Plotter) -> list[Picture]:
    pairs, overall = plotter.comparison.improvements, plotter.comparison.overall
    if not pairs:
        return []
    if len(pairs) > MAX_PANELS:  # too many, so keep only the leader's
        pairs = {pair: value for pair, value in pairs.items() if pair[0] == overall.ranking[0]}
    names = plotter.labels({model: overall.rows[model].count for pair in pairs for model in pair})
    if 2 * max(map(text_width, names.values())) + 1.8 > sizes().width:
        names = {model: plotter.style.label(model) for model in names}  # the other figures give n
    most = sizes().width / 2 - 0.45
    names = dict(zip(names, fitted(names.values(), most - 0.1, 3), strict=True))
    firsts, seconds = ([names[pair[side]] for pair in pairs] for side in (0, 1))
    left, right = (min(most, 0.15 + max(map(text_width, side))) for side in (firsts, seconds))
    heights = row_heights(firsts, seconds)
    canvas = Canvas([sum(heights) + 0.12], width=left + right + 3, left=left)
    canvas.panel_width -= right - 0.15
    axes, models = canvas.panel(), [first for first, _ in pairs]
    rows = plotter.draw_bars(axes, models, list(pairs.values()), firsts, left - 0.1, heights)
    beside, x = axes.get_yaxis_transform(), 1 + 0.06 / canvas.panel_width
    for row, label in zip(rows, seconds, strict=True):
        fit(axes.text(x, row, label, transform=beside, va="center"), right - 0.1)
    axes.axvline(0.5, color="#555555", linewidth=0.7, linestyle="--")
    ticks = [0, 0.25, 0.5, 0.75, 1] if canvas.panel_width > 1.5 else [0, 0.5, 1]
    axes.set(xlim=(-0.02, 1.02), xticks=ticks, xlabel="P(left > right)")
    axes.set_title("Probability of improvement" if canvas.panel_width > 1.3 else "Improvement")
    caption = (
        "The chance that a run of the model on the left beats one of the model on the right, "
        f"on an env picked at random, with {plotter.method_name}. It does not say by how much."
    )
    return [plotter.save(canvas, "improvement", caption)]
