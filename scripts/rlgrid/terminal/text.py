"""Runs, errors, times and numbers in words."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice

from rich.text import Text

from rlgrid.runs.alerts import alerts
from rlgrid.runs.records import Result
from rlgrid.runs.run import Run
from rlgrid.runs.scale import Scales
from rlgrid.runs.status import ADVICE, State, Status
from rlgrid.words import and_more, counted, listed, number

MOST_ERRORS = 15
MOST_NOTES = 10
DIVERGED = "NaN (diverged)"
COLOURS: dict[State, str] = {
    "finished": "green",
    "held": "green",
    "running": "cyan",
    "queued": "blue",
    "pending": "dim",
    "interrupted": "yellow",
    "failed": "red",
}


def outdated(runs: dict[str, list[str]], evaluations: dict[str, list[str]] | None = None) -> str:
    """Return "a.py has changed since 3 runs began.", or "". Both give the changed files by id."""
    sentences = []
    for noun, changes in [("run", runs), ("evaluation", evaluations)]:
        if changes:
            files = sorted({name for names in changes.values() for name in names})
            has = "have" if len(files) > 1 else "has"
            count = counted(len(changes), noun)
            sentences.append(f"{listed(files)} {has} changed since {count} began.")
    return " ".join(sentences)


def describe(status: Status) -> str:
    """Say how a run's job ended: its score, its error, or else that it did not start."""
    if result := status.result:
        return f"{status.run}: score {score(result)} in {duration(result.seconds)}"
    if not status.error:
        return f"{status.run} did not start."
    return f"{status.run} {status.state}: {status.error.partition(ADVICE)[0].rstrip('.')}."


def names(runs: list[Run]) -> str:
    """Name the first run, and count the others."""
    return f"{runs[0]}{and_more(len(runs) - 1)}"


def state_counts(statuses: Iterable[Status]) -> Text:
    """Return "3 finished, 2 running", in the states' colours."""
    tally = Counter(status.state for status in statuses)
    parts = (Text(f"{tally[state]:,} {state}", COLOURS[state]) for state in COLOURS if tally[state])
    return Text(", ").join(parts)


def notes(statuses: Iterable[Status]) -> Text:
    by_note = defaultdict(list)
    for status in statuses:
        for note in status.notes:
            by_note[note].append(status.run)
    lines = [f"{names(runs)}: {note}" for note, runs in islice(by_note.items(), MOST_NOTES)]
    if len(by_note) > MOST_NOTES:
        lines.append(f"and {counted(len(by_note) - MOST_NOTES, 'more note')}: see `rlgrid show`")
    return Text("\n".join(lines), "yellow", no_wrap=True, overflow="ignore")


def reasons_to_wait(statuses: Iterable[Status]) -> Text:
    reasons = Counter(status.waits for status in statuses if status.waits).most_common(5)
    lines = (f"{n:,} {'run waits' if n == 1 else 'runs wait'}: {why}" for why, n in reasons)
    return Text("\n".join(lines), COLOURS["queued"])


def alert_list(statuses: list[Status], scales: Scales, most: int | None = MOST_ERRORS) -> Text:
    found = alerts(statuses, scales)
    flagged = [status.run for status in statuses if status.run.id in found] if found else []
    lines = [f"! {run}: {' '.join(found[run.id])}" for run in flagged[:most]]
    if rest := len(flagged) - len(lines):
        lines.append(f"and {counted(rest, 'more run')}: see `rlgrid status --all`")
    return Text("\n".join(lines), "bold red")


def run_errors(statuses: list[Status], most: int | None = MOST_ERRORS) -> Text:
    by_error = defaultdict(list)
    for status in statuses:
        if status.error:
            place = status.log or status.folder.relative
            by_error[status.error, COLOURS[status.state]].append(f"{status.run}: {place}")
    return error_list(by_error, most)


def error_list(by_error: Mapping[tuple[str, str], list[str]], most: int | None) -> Text:
    """List each (error, colour), and below it the line of each run or evaluation that it hit.

    `most` limits both the errors and the lines below them. None shows all.
    """
    lines = []
    for (error, colour), hit in islice(by_error.items(), most):
        shown = hit if most is None else hit[: max(1, most // len(by_error))]
        lines.append(Text(error, colour))
        lines += [Text(f"  {line}") for line in shown]
        if len(hit) > len(shown):
            lines.append(Text(f"  and {counted(len(hit) - len(shown), 'more run')}"))
    if most is not None and len(by_error) > most:
        rest = counted(len(by_error) - most, "more error")
        lines.append(Text(f"and {rest}: see `rlgrid status --all`"))
    return Text("\n", no_wrap=True, overflow="ignore").join(lines)


def score(result: Result) -> str:
    return DIVERGED if result.score is None else number(result.score)


def duration(seconds: float) -> str:
    """Return the two largest units of a time, such as "2h 05m"."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
