"""The figure of sample efficiency: the IQM across envs during training."""

from rlgrid.analysis.figures.plotter import Picture, Plotter


def draw(plotter: Plotter) -> list[Picture]:
    efficiency = plotter.comparison.efficiency
    if len(plotter.comparison.overall.envs) < 2:  # the env's own curve says the same
        return []
    caption = (
        "Sample efficiency: the IQM across envs during training, with pointwise "
        f"{plotter.method_name}. A line spans the steps that all its runs cover."
    )
    x_label = "Env steps" if efficiency.in_steps else "Percent of each env's steps"
    labels = (x_label, plotter.axis_label("IQM "))
    return plotter.line_figure("efficiency", efficiency.curves, labels, caption)
