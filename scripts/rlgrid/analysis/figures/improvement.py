"""The figure of the probability of improvement, for pairs of models."""

from rlgrid.analysis.figures.canvas import WIDTH, Canvas, text_width
from rlgrid.analysis.figures.plotter import MAX_PANELS, ROW, Picture, Plotter


def draw(plotter: Plotter) -> list[Picture]:
    pairs, overall = plotter.comparison.improvements, plotter.comparison.overall
    if not pairs:
        return []
    if len(pairs) > MAX_PANELS:  # too many, so keep only the leader's
        pairs = {pair: value for pair, value in pairs.items() if pair[0] == overall.ranking[0]}
    names = {model: plotter.label(model, row.count) for model, row in overall.rows.items()}
    firsts, seconds = ([names[pair[side]] for pair in pairs] for side in (0, 1))
    left, right = (min(2.6, 0.15 + max(map(text_width, side))) for side in (firsts, seconds))
    canvas = Canvas([ROW * len(pairs) + 0.12], width=min(WIDTH, left + right + 3), left=left)
    canvas.panel_width -= right - 0.15
    axes = canvas.panel()
    plotter.draw_bars(axes, [pair[0] for pair in pairs], list(pairs.values()), firsts)
    beside = axes.get_yaxis_transform()
    for row, label in enumerate(seconds):
        axes.text(1.03, row, label, transform=beside, va="center")
    axes.axvline(0.5, color="#555555", linewidth=0.7, linestyle="--")
    axes.set(xlim=(-0.02, 1.02), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="P(left > right)")
    axes.set_title("Probability of improvement")
    caption = (
        "The chance that a run of the model on the left beats one of the model on the right, "
        f"on an env picked at random, with {plotter.method_name}. It does not say by how much."
    )
    return [plotter.save(canvas, "improvement", caption)]
