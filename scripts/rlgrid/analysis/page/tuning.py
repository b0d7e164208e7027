"""What the page says of tuning: the trials, their figure, what each model got, and the caveats."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from rlgrid.analysis import trials
from rlgrid.analysis.figures.canvas import Canvas
from rlgrid.analysis.figures.labels import fitted
from rlgrid.analysis.figures.plotter import MAX_PANELS, Gallery, Picture
from rlgrid.analysis.figures.sizes import columns_that_fit
from rlgrid.analysis.page.caveats import Finding
from rlgrid.analysis.style import Style
from rlgrid.analysis.text import param_ticks
from rlgrid.analysis.trials import TrialSummary
from rlgrid.credentials import hide_obvious_secrets
from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run, folder_name
from rlgrid.study import ResolvedStudy
from rlgrid.study.tunings import TuningState
from rlgrid.words import counted, listed

MAX_FIGURES = 12
SHADES = LinearSegmentedColormap.from_list("trials", ["#dddddd", "#56b4e9", "#0072b2", "#003350"])
WINNER = {"color": "#e69f00", "marker": "*", "markersize": 9, "linestyle": ""}
LOST = {"color": "#d55e00", "marker": "x", "markersize": 4, "linestyle": ""}


@dataclass(frozen=True)
class TuningSection:
    tuned: TuningState
    name: str
    measure: str  # what a trial's score is
    trials: list[TrialSummary]
    pictures: list[Picture]


def sections(study: ResolvedStudy, style: Style, gallery: Gallery) -> list[TuningSection]:
    made = []
    for index, tuned in enumerate(study.tuned):
        name = _name(tuned, style)
        ranked = trials.ranked(tuned)
        measure, on_one_env = style.label(tuned.metric), len(tuned.tuning.templates) == 1
        if not on_one_env:
            measure = f"relative rank by {measure}"
        pictures = []
        if index < MAX_FIGURES and any(trial.score is not None for trial in ranked):
            caption = (
                f"The {counted(len(ranked), 'trial')} of {name}, against each tuned param. "
                "Darker dots trained for more of the steps, so compare dots of one shade."
            )
            if not on_one_env:
                caption += " The relative rank across envs is from 0 to 1, and higher is better."
            files = _draw(tuned, ranked, measure, style).render()
            pictures = [gallery.add(f"tuning-{folder_name(tuned.tuning.name)}", caption, files)]
        made.append(TuningSection(tuned, name, measure, ranked, pictures))
    return made


def caveats(study: ResolvedStudy, style: Style) -> Iterator[Finding]:
    if waiting := [_name(t, style) for t in study.tuned if not t.done]:
        yield Finding("Still tuning", f"{listed(waiting)}: only the winner's runs will count.")
    if all_lost := [_name(t, style) for t in study.tuned if t.done and not t.has_winner]:
        yield Finding("No winner", f"Every trial of {listed(all_lost)} crashed or diverged.")
    if edges := [f"{_name(t, style)}: {edge}" for t in study.tuned for edge in t.edges()]:
        yield Finding("A winner at the edge", _first_few(edges))
    ended = [tuned for tuned in study.tuned if tuned.has_winner]
    if doubts := [f"{_name(t, style)}: {doubt}" for t in ended for doubt in t.doubts()]:
        yield Finding("A hampered tuning", _first_few(doubts))
    models = defaultdict(list)
    for model, effort in efforts(study, style).items():
        models[effort].append(style.label(model))
    if len(models) > 1:
        detail = "; ".join(f"{listed(names)} got {got}" for got, names in models.items())
        yield Finding("Unequal tuning", f"{detail}. Part of a lead may come from that.")


def untuned(study: ResolvedStudy, style: Style) -> dict[str, str]:
    """Say what each model got where it was not tuned, such as a sweep. Empty without tunings."""
    served = {(env, t.tuning.model) for t in study.tuned for env in t.tuning.envs}
    if not served:
        return {}
    tuned_models = {model for _, model in served}
    cells: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in study.runs:
        if (run.env, run.model) not in served:
            cells[run.model][run.env].append(run)
    got = {}
    for model, by_env in cells.items():
        envs = defaultdict(list)
        for env, runs in by_env.items():
            efforts = []
            if study.grid and (donor := study.grid.winner_taken_from.get((env, model))):
                efforts.append(f"the winner of {style.label(donor)}")
            if (variants := len({run.label for run in runs})) > 1:
                efforts.append(f"a sweep of {variants:,} variants in {len(runs):,} full runs")
            envs[" and ".join(efforts) or "none"].append(env)
        has_nothing = list(envs) == ["none"] and model not in tuned_models
        got[model] = "none" if has_nothing else _on_envs(envs, style)
    return got


def efforts(study: ResolvedStudy, style: Style) -> dict[str, str]:
    """Say how much tuning each model got, as in "20 full runs on each of Hopper and Ant"."""
    budgets: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for tuning in (tuned.tuning for tuned in study.tuned):
        for run in tuning.templates:
            budgets[tuning.model][run.env] += tuning.budget
    tunings = Counter(tuned.tuning.model for tuned in study.tuned)
    got = {}
    for model, by_env in budgets.items():
        envs = defaultdict(list)
        for env, budget in by_env.items():
            envs["1 full run" if budget == 1 else f"{budget:g} full runs"].append(env)
        got[model] = _on_envs(envs, style)
        if tunings[model] > 1:
            got[model] += f" in {tunings[model]} tunings"
    for model, rest in untuned(study, style).items():
        got[model] = f"{got[model]}, and {rest}" if model in got else rest
    return got


def _on_envs(envs_by_effort: dict[str, list[str]], style: Style) -> str:
    return ", and ".join(
        f"{effort} {'on each of' if len(envs) > 1 else 'on'} {listed(map(style.label, envs))}"
        for effort, envs in envs_by_effort.items()
    )


def _first_few(sentences: list[str]) -> str:
    if len(sentences) > 4:
        sentences = [*sentences[:4], f"See `rlgrid best` for {len(sentences) - 4:,} more."]
    return " ".join(sentences)


def _name(tuned: TuningState, style: Style) -> str:
    label = tuned.tuning.templates[0].label
    return style.label(label) + tuned.tuning.name.removeprefix(label)


def _draw(tuned: TuningState, ranked: list[TrialSummary], measure: str, style: Style) -> Canvas:
    """Draw a panel for each param. `ranked` has the trials, and `measure` names their score."""
    space = list(tuned.tuning.space.items())[:MAX_PANELS]
    # The legend is only for dots that show: not for one without an x, or below the winner's star.
    ranked = [t for t in ranked if any(_x_of(t, *param) is not None for param in space)]
    scored = [trial for trial in ranked if trial.score is not None]
    dots = [trial for trial in scored if not trial.chosen]
    groups = [
        (f"to {percent}%", _dot_style(percent), [t for t in dots if t.percent == percent])
        for percent in sorted({trial.percent for trial in dots})
    ]
    groups.append(("winner", WINNER, [trial for trial in scored if trial.chosen]))
    groups.append(("crashed or diverged", LOST, [trial for trial in ranked if trial.culprit]))
    groups = [group for group in groups if group[2]]
    choices = {p: list(map(as_text, v)) if isinstance(v, list) else [] for p, v in space}
    columns = columns_that_fit(2 if len(space) == 4 else min(len(space), 3), least_width=2)
    canvas = Canvas(
        [1.4] * math.ceil(len(space) / columns),
        columns,
        width=1.3 + 2.7 * columns,
        legend=[(label, marks) for label, marks, _ in groups],
        title_lines=0,
        ticks=[param_ticks(param, names, hide_obvious_secrets) for param, names in choices.items()],
    )
    labels = fitted(map(style.label, choices), canvas.panel_width, 1)
    for index, (param, values) in enumerate(space):
        axes = canvas.panel(index)
        placed = {t.number: x for t in ranked if (x := _x_of(t, param, values)) is not None}
        if choices[param]:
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
        axes.set_xlabel(labels[index])
        if index % columns == 0:
            axes.set_ylabel(measure[0].upper() + measure[1:])
    return canvas


def _x_of(trial: TrialSummary, param: str, values: Any) -> float | None:
    """Return the trial's x for this param. None if it is unset, or outside `values`."""
    if param not in trial.params:
        return None
    value = trial.params[param]
    if isinstance(values, list):
        names = list(map(as_text, values))
        return names.index(as_text(value)) if as_text(value) in names else None
    [(low, high)] = values.values()
    return value if type(value) in (int, float) and low <= value <= high else None


def _dot_style(percent: int) -> dict[str, Any]:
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
