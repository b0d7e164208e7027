"""Tunings and rounds of seeds in words: the plan, what is spent, and what has been decided."""

import csv
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rich.text import Text

from rlgrid.nested import assign_all
from rlgrid.runs.command import as_text, param_values
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.study import ResolvedStudy
from rlgrid.study.tunings import Params, TrialRun, TuningState
from rlgrid.words import counted, number

SECONDS_WORTH_SAVING = 10


def overview(study: ResolvedStudy) -> Iterator[Text]:
    """Say how far each tuning and the rounds of seeds have come."""
    for tuned in study.tuned:
        yield from _describe_tuning(tuned)
    if study.seed_rounds:
        yield Text(study.seed_rounds.describe())


def news(
    before: ResolvedStudy, study: ResolvedStudy, status_of: Callable[[Run], Status]
) -> Iterator[Text]:
    """Say which trials have been scored, and what has been decided, since `before`."""
    for earlier, tuned in zip(before.tuned, study.tuned, strict=True):
        for trial in earlier.runs:
            if trial.run.hold and (trial.run.id, trial.steps) in tuned.scores:
                yield _describe_trial(tuned, trial, status_of(trial.run))
        if tuned.done and not earlier.done:
            yield from _describe_tuning(tuned)
    if study.seed_rounds and study.seed_rounds != before.seed_rounds:
        yield Text(study.seed_rounds.describe())


def replacements(study: ResolvedStudy, report: Path) -> Iterator[Text]:
    """Warn of each tuning's winner in the folder `report` that this call may replace."""
    reported = _reported_winners(report / "trials.csv") if study.tuned else {}
    for tuned in study.tuned:
        tuning, winner = tuned.tuning, tuned.winner
        run = next((run for run in tuning.templates if (run.label, run.env) in reported), None)
        if run is None:
            continue
        params = reported[run.label, run.env]
        if winner is None or assign_all(run.params, winner) != params:
            given = param_values(params)
            old = {k: given[f"params.{k}"] for k in tuning.space if f"params.{k}" in given}
            verb = "may replace" if winner is None else "replaces"
            yield Text(
                f"This call {verb} the last winner of {tuning.name} ({_assignments(old)}), as "
                "its search has changed. A new winner trains anew, beside the old one's runs.",
                "yellow",
            )


def _reported_winners(trials_csv: Path) -> dict[tuple[str, str], Params]:
    """Return all params of each winner in a report's table, by model and env."""
    with suppress(OSError, ValueError, KeyError, csv.Error), trials_csv.open(newline="") as file:
        chosen = (row for row in csv.DictReader(file) if row["chosen"] == "True")
        return {(row["model"], row["env"]): json.loads(row["params"]) for row in chosen}
    return {}


def _assignments(params: Params) -> str:
    return ", ".join(f"{key}={as_text(value)}" for key, value in params.items()) or "the defaults"


def _describe_tuning(tuned: TuningState) -> Iterator[Text]:
    tuning, name = tuned.tuning, tuned.tuning.name
    spent = f"{tuned.spent:.1f} of {tuning.budget:g} full runs spent"
    if len(tuning.templates) > 1:
        spent += f" on each of {len(tuning.templates):,} envs"
    spent += f"; {counted(len({each.trial for each in tuned.runs}), 'trial')}"
    if tuned.lost:
        spent += f", {len(tuned.lost):,} of them lost"
    if tuned.has_winner:
        values = _assignments(tuned.winner or {})
        yield Text(f"Tuned {name}: trial {tuned.ranking[0]} won, with {values} ({spent}).")
        yield Text(f"  {tuned.grounds()}")
        for doubt in [*tuned.doubts(), *tuned.edges()]:
            yield Text(f"  {doubt}", "yellow")
    elif tuned.done:
        problem = "every trial has crashed or diverged, so there is no winner"
        yield Text(f"Tuning {name}: {problem}.", "red")
    else:
        yield Text(f"Tuning {name}: {spent} so far.")
        yield Text(f"  The plan: {tuned.plan}.", "dim")
        if tuned.starts_anew:
            why = "The search that an earlier release of rlgrid left cannot go on"
            yield Text(f"  {why}, so it starts anew. Trials that fit are reused.", "yellow")


def _describe_trial(tuned: TuningState, trial: TrialRun, status: Status) -> Text:
    start = f"[{tuned.spent:.1f}/{tuned.tuning.budget:g}] {trial.run}"
    score = tuned.scores[trial.run.id, trial.steps]
    if score is None:
        cause = status.error or f"its {tuned.metric} is no number at step {trial.steps:,}"
        return Text(f"{start} has lost: {cause.rstrip('.')}.", "yellow")
    line = f"{start}: {number(score)} after {trial.steps:,} steps."
    if (trial.run.id, trial.steps) in tuned.unreached:
        line = f"{start}: never reached the threshold of {tuned.metric} in {trial.steps:,} steps."
    if status.seconds > SECONDS_WORTH_SAVING and status.step > 2 * trial.steps:
        line += " It could have stopped far sooner, if the trainer logged and flushed more often."
    return Text(line)
