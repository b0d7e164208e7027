"""The learning curves of one repository's seeds, as a picture for its card."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rlgrid.analysis.curves import as_curve, before_diverging, finite, thin
from rlgrid.runs import scoring
from rlgrid.runs.status import Status

POINTS = 200


def draw(statuses: list[Status], published: Status, path: Path) -> None:
    figure = Figure(figsize=(7, 3.2), dpi=120)
    axes = figure.add_axes((0.11, 0.15, 0.86, 0.75), xlabel="env steps", ylabel="return")
    lines = {}
    for status in statuses:
        points = as_curve(scoring.points(status.run, status.folder))
        diverged = bool(status.result and status.result.score is None)
        curve = thin(before_diverging(points) if diverged else finite(points), POINTS)
        chosen = status is published
        label = f"seed {status.run.seed} (published)" if chosen else "other seeds"
        [lines[label]] = axes.plot(
            *curve.T,
            color="#0072B2" if chosen else "#aaaaaa",
            linewidth=2 if chosen else 1,
            marker="o" if len(curve) == 1 else "",
            zorder=3 if chosen else 2,
        )
        if diverged:
            [lines["diverged here"]] = axes.plot(*curve[-1:].T, "x", color="#D55E00", zorder=4)
    axes.legend(
        lines.values(), lines, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    figure.savefig(path, metadata={"Software": None})
