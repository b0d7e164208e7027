"""The figure of one tuning: each trial's score, by each tuned param."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from rlgrid.analysis.figures.canvas import WIDTH, Canvas
from rlgrid.analysis.figures.plotter import MAX_PANELS
from rlgrid.analysis.short_names import param_ticks
from rlgrid.analysis.style import Style
from rlgrid.analysis.trials import TrialSummary
from rlgrid.credentials import hide_obvious_secrets
from rlgrid.runs.command import as_text
from rlgrid.study.tunings import TuningState

SHADES = LinearSegmentedColormap.from_list("trials", ["#dddddd", "#56b4e9", "#0072b2", "#003350"])
WINNER = {"color": "#e69f00", "marker": "*", "markersize": 9, "linestyle": ""}
LOST = {"color": "#d55e00", "marker": "x", "markersize": 4, "linestyle": ""}


def draw(tuned: TuningState, ranked: list[TrialSummary], measure: str, style: Style) -> Canvas:
    """Draw a panel for each param. `ranked` has the trials, and `measure` names their score."""
    scored = [trial for trial in ranked if trial.score is not None]
    percents = sorted({trial.percent for trial in scored})
    groups = [
        (
            f"to {percent}%",
            _dot_style(percent),
            [trial for trial in scored if trial.percent == percent],
        )
        for percent in percents
    ]
    groups.append(("winner", WINNER, [trial for trial in scored if trial.chosen]))
    groups.append(("crashed or diverged", LOST, [trial for trial in ranked if trial.lost]))
    groups = [group for group in groups if group[2]]
    space = list(tuned.tuning.space.items())[:MAX_PANELS]
    choices = [list(map(as_text, v)) if isinstance(v, list) else [] for _, v in space]
    columns = 2 if len(space) == 4 else min(len(space), 3)
    canvas = Canvas(
        [1.4] * math.ceil(len(space) / columns),
        columns,
        width=min(WIDTH, 1.3 + 2.7 * columns),
        legend=[(label, marks) for label, marks, _ in groups],
        title_lines=0,
        ticks=[
            param_ticks(p, v, hide_obvious_secrets)
            for (p, _), v in zip(space, choices, strict=True)
        ],
    )
    labels = style.short_labels(tuned.tuning.space, 30)
    for index, (param, values) in enumerate(space):
        axes, names = canvas.panel(index), choices[index]
        placed = {t.number: x for t in ranked if (x := _x_of(t, param, values)) is not None}
        if names:
            canvas.name_ticks(axes, index, int(next(iter(placed.values()), 0)))
        else:
            _span_range(axes, values)
        for _, marks, group in groups:
            members = [trial for trial in group if trial.number in placed]
            xs = [placed[trial.number] for trial in members]
            if marks is LOST:  # along the bottom
                axes.plot(xs, [0.03] * len(xs), transform=axes.get_xaxis_transform(), **marks)
            else:
                axes.plot(xs, [trial.score or 0 for trial in members], **marks)
        axes.margins(y=0.12)
        axes.set_xlabel(labels[param])
        if index % columns == 0:
            axes.set_ylabel(measure[0].upper() + measure[1:])
    return canvas


def _x_of(trial: TrialSummary, param: str, values: Any) -> float | None:
    """Return the trial's place on the param's axis, or None.

    The model's own value may be unknown, or lie outside the `values` of the space.
    """
    if param not in trial.params:
        return None
    value = trial.params[param]
    if isinstance(values, list):
        names = list(map(as_text, values))
        return names.index(as_text(value)) if as_text(value) in names else None
    [(low, high)] = values.values()
    return value if type(value) in (int, float) and low <= value <= high else None


def _dot_style(percent: int) -> dict[str, Any]:
    """Return a dot that is darker and larger the further its trial trained."""
    share = percent / 100
    return {"color": SHADES(share), "marker": "o", "markersize": 2.3 + 2.5 * share, "linestyle": ""}


def _span_range(axes: Axes, values: Any) -> None:
    """Make the x axis span the param's whole range, so that a winner at its edge shows."""
    [(kind, (low, high))] = values.items()
    if "log" in kind:
        axes.set_xscale("log")
        axes.minorticks_off()
        powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
        ticks = [10.0**power for power in powers[:: math.ceil(len(powers) / 5) or 1]]
        ticks = ticks if len(ticks) > 1 else [low, high]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        margin = (high / low) ** 0.04
        axes.set_xlim(low / margin, high * margin)
    else:
        axes.locator_params(axis="x", integer=kind == "int")
        axes.set_xlim(low - 0.04 * (high - low), high + 0.04 * (high - low))
