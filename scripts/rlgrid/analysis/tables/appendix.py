"""The tables for a paper's appendix: the hyperparameters, and the compute."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rlgrid.analysis import text
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.compute import Spent, total
from rlgrid.analysis.style import Style
from rlgrid.analysis.tables.paper_tables import PaperTable, TableCell
from rlgrid.credentials import Secrets, masked
from rlgrid.nested import flatten
from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run
from rlgrid.words import hours, listed

RANGES = {"log": "log-uniform", "log_int": "log-uniform integers", "int": "integers"}
UNSET = "default"


def hyperparameters(analysis: Analysis, style: Style, effort: dict[str, str]) -> PaperTable:
    """Return each model's settings. `effort` says how much tuning each model got."""
    study = analysis.study
    by_model = defaultdict(list)
    for run in study.runs:
        by_model[run.model].append(run)
    hide = Secrets([study.source.values, study.source.changes]).hide
    rows = []
    for model, runs in by_model.items():
        searched = _searched(analysis, runs)
        variants = {run.label for run in runs}
        best = next((m for m in analysis.main.overall.ranking if m in variants), runs[0].label)
        lines = _settings([run for run in runs if run.label == best], searched, style)
        for index, (setting, value, space) in enumerate(lines):
            cells = ["" if index else style.label(model), setting, value, space]
            rows.append([TableCell(hide(cell)) for cell in cells])
    caption = (
        "Each model's settings. Where values were searched, the value is the winner's, or that of "
        "the best variant of a sweep. All other settings are the trainer's defaults."
    )
    if effort:
        got = "; ".join(f"{style.label(model)}: {each}" for model, each in effort.items())
        caption += f" Tuning for {got}."
    header = list(map(TableCell, ["Model", "Setting", "Value", "Searched"]))
    return PaperTable(header, rows, hide(caption), names=2)


def _searched(analysis: Analysis, runs: list[Run]) -> dict[str, str]:
    """Return the values that a model's sweep or tunings tried, by param."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for run in {run.label: run for run in runs}.values():
        for name, value in masked(run.swept).items():
            found[name][_value(value)] = None
    for tuning in (each for each in analysis.study.tunings if each.model == runs[0].model):
        for name, values in masked(tuning.space).items():
            found[name] |= dict.fromkeys(
                _range(values) if isinstance(values, dict) else map(_value, values)
            )
    return {name: ", ".join(values) for name, values in found.items()}


def _range(values: dict[str, Any]) -> list[str]:
    return [f"{RANGES.get(kind, kind)} {low:g} to {high:g}" for kind, (low, high) in values.items()]


def _settings(
    runs: list[Run], searched: dict[str, str], style: Style
) -> Iterator[tuple[str, str, str]]:
    """Yield (setting, value, searched). A setting that differs has a row for each value."""
    # Seeds mostly share their params, which are flattened only once.
    distinct = {(run.env, id(run.params), run.steps): run for run in runs}.values()
    given = [(run.env, _flat(run, searched)) for run in distinct]
    envs = {env for env, _ in given}
    for name in dict.fromkeys([*(name for _, own in given for name in own), *searched]):
        by_value: dict[str, dict[str, None]] = defaultdict(dict)
        for env, own in given:
            by_value[own.get(name, UNSET)][env] = None
        usual = max(by_value, key=lambda value: len(by_value[value]))
        for value, on in by_value.items():
            where = listed(map(style.label, on), 12)
            if on.keys() == envs or (value == usual and len(on) > 2):
                where = "otherwise" if value == usual else "some seeds"
            setting = style.label(name) + (f" ({where})" if len(by_value) > 1 else "")
            yield setting, value, searched.get(name, "")


def _flat(run: Run, searched: dict[str, str]) -> dict[str, str]:
    flat = {"algo": run.algo} | ({"steps": f"{run.steps:,}"} if run.steps else {})
    flat |= {name: _value(value) for name, value in masked(run.swept).items()}
    for name, value in flatten(masked(run.params)).items():
        flat[name if name not in ("algo", "steps") else f"params.{name}"] = _value(value)
    if run.purpose == "placeholder":
        flat |= dict.fromkeys(searched, "being tuned")
    return flat


def _value(value: Any) -> str:
    return as_text(value).replace(",", ", ") if isinstance(value, list | dict) else as_text(value)


def compute(analysis: Analysis, style: Style) -> PaperTable:
    def row(name: str, purpose: str, spent: Spent) -> list[TableCell]:
        times = map(hours, [spent.cpu_seconds, spent.gpu_seconds])
        steps = text.compact(spent.steps) if spent.steps else "–"
        return list(map(TableCell, [name, purpose, f"{spent.runs:,}", steps, *times]))

    rows = [
        row("" if index else style.label(model), purpose, spent)
        for model, purposes in analysis.spent.items()
        for index, (purpose, spent) in enumerate(purposes.items())
    ]
    whole = total(analysis.spent)
    caption = "The compute of this study. CPU hours are the threads asked for, times the wall time."
    for kind, by_model in [("CPU", whole.cpus), ("GPU", whole.gpus)]:
        used = [f"{hours(seconds)} on {name}" for name, seconds in by_model.most_common()]
        caption += f" {kind} hours: {'; '.join(used)}." if used else ""
    caption += " Earlier runs that are no longer part of the study are not included."
    header = list(
        map(TableCell, ["Model", "Purpose", "Runs", "Env steps", "CPU hours", "GPU hours"])
    )
    return PaperTable(header, [*rows, row("Total", "", whole)], caption, names=2)
