"""Tuning and added seeds in words: the plan, what is spent, and what has just been decided."""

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
from rlgrid.study import Study
from rlgrid.study.tunings import Params, TrialRun, Tuned
from rlgrid.terminal.text import number

SECONDS_TO_NOTICE = 10
LATE = " It could have stopped far sooner, if the trainer logged and flushed more often."


def overview(study: Study) -> Iterator[Text]:
    for tuned in study.tuned:
        yield from _tuning(tuned)
    if study.seeding:
        yield Text(study.seeding.describe())


def news(before: Study, study: Study, status_of: Callable[[Run], Status]) -> Iterator[Text]:
    for earlier, tuned in zip(before.tuned, study.tuned, strict=True):
        for entry in (entry for entry in earlier.runs if entry.run.hold):
            if (entry.run.id, entry.steps) in tuned.scores:
                yield _trial(tuned, entry, status_of(entry.run))
        if tuned.done and not earlier.done:
            yield from _tuning(tuned)
    if study.seeding and study.seeding != before.seeding:
        yield Text(study.seeding.describe())


def replacements(study: Study, report: Path) -> Iterator[Text]:
    """A warning for each winner in the latest report that this call may replace."""
    standing = _reported_winners(report / "trials.csv") if study.tuned else {}
    for tuned in study.tuned:
        tuning, winner = tuned.tuning, tuned.winner
        for run in tuning.templates:
            if (params := standing.get((run.label, run.env))) is None:
                continue
            if winner is None or assign_all(run.params, winner) != params:
                given = param_values(params)
                old = {k: given[f"params.{k}"] for k in tuning.space if f"params.{k}" in given}
                verb = "may replace" if winner is None else "replaces"
                yield Text(
                    f"This call {verb} the standing winner of {tuning.name} ({_values(old)}), as "
                    "its search has changed. A new winner trains anew, beside the old one's runs.",
                    "yellow",
                )
            break


def _reported_winners(table: Path) -> dict[tuple[str, str], Params]:
    """All their params, by model and env."""
    with suppress(OSError, ValueError, KeyError, csv.Error), table.open(newline="") as file:
        chosen = (row for row in csv.DictReader(file) if row["chosen"] == "True")
        return {(row["model"], row["env"]): json.loads(row["params"]) for row in chosen}
    return {}


def _values(params: Params) -> str:
    return ", ".join(f"{key}={as_text(value)}" for key, value in params.items()) or "the defaults"


def _tuning(tuned: Tuned) -> Iterator[Text]:
    tuning, trials = tuned.tuning, len({entry.trial for entry in tuned.runs})
    each = f" on each of {len(tuning.templates):,} envs" * (len(tuning.templates) > 1)
    lost = f", {len(tuned.lost):,} of them lost" * bool(tuned.lost)
    spent = (
        f"{tuned.spent:.1f} of {tuning.budget:g} full runs spent{each}; "
        f"{trials:,} trial{'s' * (trials > 1)}{lost}"
    )
    if tuned.has_winner:
        values = _values(tuned.winner or {})
        yield Text(f"Tuned {tuning.name}: trial {tuned.ranking[0]} won, with {values} ({spent}).")
        yield Text(f"  {tuned.grounds()}")
        for doubt in [*tuned.doubts(), *tuned.edges()]:
            yield Text(f"  {doubt}", "yellow")
    elif tuned.done:
        problem = "every trial has crashed or diverged, so there is no winner"
        yield Text(f"Tuning {tuning.name}: {problem}.", "red")
    else:
        yield Text(f"Tuning {tuning.name}: {spent} so far.")
        yield Text(f"  The plan: {tuned.plan}.", "dim")


def _trial(tuned: Tuned, entry: TrialRun, status: Status) -> Text:
    spent = f"[{tuned.spent:.1f}/{tuned.tuning.budget:g}] {entry.run}"
    if (score := tuned.scores[entry.run.id, entry.steps]) is not None:
        is_late = status.seconds > SECONDS_TO_NOTICE and status.step > 2 * entry.steps
        return Text(f"{spent}: {number(score)} after {entry.steps:,} steps.{LATE * is_late}")
    cause = status.error or f"its {tuned.metric} is no number at step {entry.steps:,}"
    return Text(f"{spent} has lost: {cause.rstrip('.')}.", "yellow")
