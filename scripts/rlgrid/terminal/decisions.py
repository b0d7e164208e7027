"""Tuning and added seeds in words: the plan, what is spent, and what has just been decided."""

from collections.abc import Callable, Iterator

from rich.text import Text

from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run
from rlgrid.runs.status import Status
from rlgrid.runs.trials import SECONDS_TO_NOTICE
from rlgrid.study import Study
from rlgrid.study.tunings import TrialRun, Tuned
from rlgrid.terminal.text import number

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


def _tuning(tuned: Tuned) -> Iterator[Text]:
    tuning, trials = tuned.tuning, len({entry.run.trial for entry in tuned.runs})
    each = f" on each of {len(tuning.templates):,} envs" * (len(tuning.templates) > 1)
    lost = f", {len(tuned.lost):,} of them lost" * bool(tuned.lost)
    spent = (
        f"{tuned.spent:.1f} of {tuning.budget:g} full runs spent{each}; "
        f"{trials:,} trial{'s' * (trials > 1)}{lost}"
    )
    if winner := tuned.winner:
        values = ", ".join(f"{key}={as_text(value)}" for key, value in winner.items())
        yield Text(f"Tuned {tuning.name}: trial {tuned.ranking[0]} won, with {values} ({spent}).")
        for edge in tuned.edges():
            yield Text(f"  {edge}", "yellow")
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
        return Text(f"{spent}: {number(score)} after {status.step:,} steps.{LATE * is_late}")
    cause = status.error or f"its {tuned.metric} is no number at step {entry.steps:,}"
    return Text(f"{spent} has lost: {cause.rstrip('.')}.", "yellow")
