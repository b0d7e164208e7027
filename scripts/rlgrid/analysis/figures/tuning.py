"""What the report shows of tuning: who got how much, the trials, and the score by each param."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from rlgrid.analysis import trials
from rlgrid.analysis.figures.canvas import WIDTH, Canvas
from rlgrid.analysis.figures.gallery import Gallery, Picture
from rlgrid.analysis.figures.short_names import of_param
from rlgrid.analysis.figures.style import Style
from rlgrid.analysis.page.findings import Finding
from rlgrid.analysis.text import counted, listing, shorten
from rlgrid.analysis.trials import Trial
from rlgrid.credentials import without_evident
from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run, folder_name
from rlgrid.study import Study
from rlgrid.study.tunings import Tuned

MOST_FIGURES = MOST_PANELS = 12
SHADES = LinearSegmentedColormap.from_list("trials", ["#dddddd", "#56b4e9", "#0072b2", "#003350"])
WINNER = {"color": "#e69f00", "marker": "*", "markersize": 9, "linestyle": ""}
LOST = {"color": "#d55e00", "marker": "x", "markersize": 4, "linestyle": ""}


@dataclass(frozen=True)
class Section:
    tuned: Tuned
    name: str
    measure: str  # what a trial's score is
    trials: list[Trial]
    pictures: list[Picture]


def sections(study: Study, style: Style, gallery: Gallery) -> list[Section]:
    made = []
    for index, tuned in enumerate(study.tuned):
        ranked, measure, name = trials.ranked(tuned), _measure(tuned, style), _name(tuned, style)
        pictures = []
        if index < MOST_FIGURES and any(trial.score is not None for trial in ranked):
            caption = (
                f"The {counted(len(ranked), 'trial')} of {name}, against each tuned param. "
                "Darker dots trained for more of the steps, so compare dots of one shade."
            )
            file = f"tuning-{folder_name(tuned.tuning.name)}"
            pictures.append(gallery.add(file, caption, _draw(tuned, ranked, measure, style)))
        made.append(Section(tuned, name, measure, ranked, pictures))
    return made


def untuned(study: Study, style: Style) -> dict[str, str]:
    """In a study that has a search: what each model got on the envs that have none."""
    served = {(env, t.tuning.model) for t in study.tuned for env in t.tuning.envs}
    searched = {model for _, model in served}
    cells: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in study.runs if served else []:
        if (run.env, run.model) not in served:
            cells[run.model][run.env].append(run)
    got = {}
    for model, by_env in cells.items():
        envs = defaultdict(list)
        for env, runs in by_env.items():
            variants = len({run.label for run in runs})
            sweep = f"a sweep of {variants:,} variants in {len(runs):,} full runs"
            efforts = [sweep] * (variants > 1)
            if study.grid and (donor := study.grid.donors.get((env, model))):
                efforts.insert(0, f"the winner of {style.label(donor)}")
            envs[" and ".join(efforts) or "none"].append(env)
        has_nothing = list(envs) == ["none"] and model not in searched
        got[model] = "none" if has_nothing else _where(envs, style)
    return got


def _efforts(study: Study, style: Style) -> dict[str, str]:
    """What each model got, in words."""
    budgets: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for tuning in (tuned.tuning for tuned in study.tuned):
        for run in tuning.templates:
            budgets[tuning.model][run.env] += tuning.budget
    searches, got = Counter(tuned.tuning.model for tuned in study.tuned), {}
    for model, by_env in budgets.items():
        envs = defaultdict(list)
        for env, budget in by_env.items():
            envs[f"{budget:g} full run{'s' * (budget != 1)}"].append(env)
        got[model] = _where(envs, style) + f" in {searches[model]} searches" * (searches[model] > 1)
    for model, rest in untuned(study, style).items():
        got[model] = f"{got[model]}, and {rest}" if model in got else rest
    return got


def _where(envs: dict[str, list[str]], style: Style) -> str:
    """`envs` are by what was spent on each."""
    return ", and ".join(
        f"{effort} on {'each of ' * (len(names) > 1)}{listing(map(style.label, names), 4)}"
        for effort, names in envs.items()
    )


def findings(study: Study, style: Style) -> Iterator[Finding]:
    if waiting := [_name(t, style) for t in study.tuned if not t.done]:
        yield Finding("Still tuning", f"{listing(waiting, 4)}: only the winner's runs will count.")
    if unwon := [_name(t, style) for t in study.tuned if t.done and not t.has_winner]:
        yield Finding("No winner", f"Every trial of {listing(unwon, 4)} crashed or diverged.")
    if edges := [f"{_name(t, style)}: {edge}" for t in study.tuned for edge in t.edges()]:
        rest = f" See `rlgrid best` for {len(edges) - 4:,} more." * (len(edges) > 4)
        yield Finding("A winner at the edge", " ".join(edges[:4]) + rest)
    ended = [tuned for tuned in study.tuned if tuned.has_winner]
    if doubts := [f"{_name(t, style)}: {doubt}" for t in ended for doubt in t.doubts()]:
        rest = f" See `rlgrid best` for {len(doubts) - 4:,} more." * (len(doubts) > 4)
        yield Finding("A hampered tuning", " ".join(doubts[:4]) + rest)
    models = defaultdict(list)
    for model, effort in _efforts(study, style).items():
        models[effort].append(style.label(model))
    if len(models) > 1:
        detail = "; ".join(f"{listing(names, 4)} got {got}" for got, names in models.items())
        yield Finding("Unequal tuning", f"{detail}. Part of a lead may come from that.")


def _name(tuned: Tuned, style: Style) -> str:
    label = tuned.tuning.templates[0].label
    return style.label(label) + tuned.tuning.name.removeprefix(label)


def _measure(tuned: Tuned, style: Style) -> str:
    metric = shorten(style.label(tuned.metric), 24)
    return metric if len(tuned.tuning.templates) == 1 else f"standing by {metric}"


def _draw(tuned: Tuned, ranked: list[Trial], measure: str, style: Style) -> Canvas:
    scored = [trial for trial in ranked if trial.score is not None]
    percents = sorted({trial.percent for trial in scored})
    groups = [
        (f"to {percent}%", _dot(percent), members)
        for percent in percents
        for members in [[trial for trial in scored if trial.percent == percent]]
    ]
    groups.append(("winner", WINNER, [trial for trial in scored if trial.chosen]))
    groups.append(("crashed or diverged", LOST, [trial for trial in ranked if trial.lost]))
    groups = [group for group in groups if group[2]]
    space = list(tuned.tuning.space.items())[:MOST_PANELS]
    choices = [list(map(as_text, v)) if isinstance(v, list) else [] for _, v in space]
    columns = 2 if len(space) == 4 else min(len(space), 3)
    canvas = Canvas(
        [1.4] * math.ceil(len(space) / columns),
        columns,
        width=min(WIDTH, 1.3 + 2.7 * columns),
        legend=[(label, look) for label, look, _ in groups],
        title_lines=0,
        ticks=[of_param(p, v, without_evident) for (p, _), v in zip(space, choices, strict=True)],
    )
    labels = style.cut(tuned.tuning.space, 30)
    for index, (param, values) in enumerate(space):
        axes, names = canvas.panel(index), choices[index]
        placed = {t.number: x for t in ranked if (x := _place(t, param, values)) is not None}
        if names:
            canvas.name_ticks(axes, index, int(next(iter(placed.values()), 0)))
        else:
            _lay_out(axes, values)
        for _, look, group in groups:
            members = [trial for trial in group if trial.number in placed]
            xs = [placed[trial.number] for trial in members]
            if look is LOST:  # along the bottom
                axes.plot(xs, [0.03] * len(xs), transform=axes.get_xaxis_transform(), **look)
            else:
                axes.plot(xs, [trial.score or 0 for trial in members], **look)
        axes.margins(y=0.12)
        axes.set_xlabel(labels[param])
        if index % columns == 0:
            axes.set_ylabel(measure[0].upper() + measure[1:])
    return canvas


def _place(trial: Trial, param: str, values: Any) -> float | None:
    """Along the param's axis. The model's own value may be unknown, or lie outside the space."""
    if param not in trial.params:
        return None
    value = trial.params[param]
    if isinstance(values, list):
        names = list(map(as_text, values))
        return names.index(as_text(value)) if as_text(value) in names else None
    [(low, high)] = values.values()
    return value if type(value) in (int, float) and low <= value <= high else None


def _dot(percent: int) -> dict[str, Any]:
    """The further a trial went, the darker and larger."""
    share = percent / 100
    return {"color": SHADES(share), "marker": "o", "markersize": 2.3 + 2.5 * share, "linestyle": ""}


def _lay_out(axes: Axes, values: Any) -> None:
    """The axis spans the whole range, so that an edge shows."""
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
