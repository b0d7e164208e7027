"""What the page says of tuning: the trials, what each model got, and the caveats."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from rlgrid.analysis import trials
from rlgrid.analysis.figures import tuning as tuning_figure
from rlgrid.analysis.figures.gallery import Gallery, Picture
from rlgrid.analysis.page.caveats import Finding
from rlgrid.analysis.style import Style
from rlgrid.analysis.text import listing, shorten
from rlgrid.analysis.trials import TrialSummary
from rlgrid.runs.run import Run, folder_name
from rlgrid.study import Study
from rlgrid.study.tunings import TuningState
from rlgrid.words import counted

MAX_FIGURES = 12


@dataclass(frozen=True)
class TuningSection:
    tuned: TuningState
    name: str
    measure: str  # what a trial's score is
    trials: list[TrialSummary]
    pictures: list[Picture]


def sections(study: Study, style: Style, gallery: Gallery) -> list[TuningSection]:
    """Return a section for each tuning, and draw the figures of the first few."""
    made = []
    for index, tuned in enumerate(study.tuned):
        name = _name(tuned, style)
        ranked = trials.ranked(tuned)
        measure = shorten(style.label(tuned.metric), 24)
        if len(tuned.tuning.templates) != 1:
            measure = f"standing by {measure}"
        pictures = []
        if index < MAX_FIGURES and any(trial.score is not None for trial in ranked):
            caption = (
                f"The {counted(len(ranked), 'trial')} of {name}, against each tuned param. "
                "Darker dots trained for more of the steps, so compare dots of one shade."
            )
            canvas = tuning_figure.draw(tuned, ranked, measure, style)
            file = f"tuning-{folder_name(tuned.tuning.name)}"
            pictures.append(gallery.add(file, caption, canvas))
        made.append(TuningSection(tuned, name, measure, ranked, pictures))
    return made


def caveats(study: Study, style: Style) -> Iterator[Finding]:
    if waiting := [_name(t, style) for t in study.tuned if not t.done]:
        yield Finding("Still tuning", f"{listing(waiting, 4)}: only the winner's runs will count.")
    if all_lost := [_name(t, style) for t in study.tuned if t.done and not t.has_winner]:
        yield Finding("No winner", f"Every trial of {listing(all_lost, 4)} crashed or diverged.")
    if edges := [f"{_name(t, style)}: {edge}" for t in study.tuned for edge in t.edges()]:
        yield Finding("A winner at the edge", _first_few(edges))
    ended = [tuned for tuned in study.tuned if tuned.has_winner]
    if doubts := [f"{_name(t, style)}: {doubt}" for t in ended for doubt in t.doubts()]:
        yield Finding("A hampered tuning", _first_few(doubts))
    models = defaultdict(list)
    for model, effort in _efforts(study, style).items():
        models[effort].append(style.label(model))
    if len(models) > 1:
        detail = "; ".join(f"{listing(names, 4)} got {got}" for got, names in models.items())
        yield Finding("Unequal tuning", f"{detail}. Part of a lead may come from that.")


def untuned(study: Study, style: Style) -> dict[str, str]:
    """Say what each model got on the envs where it was not tuned. Empty if none was tuned."""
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


def _efforts(study: Study, style: Style) -> dict[str, str]:
    """Say how much tuning each model got, and on which envs."""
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
        f"{effort} {'on each of' if len(envs) > 1 else 'on'} {listing(map(style.label, envs), 4)}"
        for effort, envs in envs_by_effort.items()
    )


def _first_few(sentences: list[str]) -> str:
    if len(sentences) > 4:
        sentences = [*sentences[:4], f"See `rlgrid best` for {len(sentences) - 4:,} more."]
    return " ".join(sentences)


def _name(tuned: TuningState, style: Style) -> str:
    label = tuned.tuning.templates[0].label
    return style.label(label) + tuned.tuning.name.removeprefix(label)
