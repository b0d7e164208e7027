"""Runs, times and numbers in words."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.text import Text

from rlgrid import UserError
from rlgrid.files import explain
from rlgrid.runs.records import Result
from rlgrid.runs.run import Run
from rlgrid.runs.status import State, Status


class Terminal(Console):
    """Output that nobody reads any more, or that finds the disk full, must not end a study."""

    def __init__(self, stderr: bool = False) -> None:
        # Names such as ppo[lr=0.1] are no markup, and a path must stay on one line to be copied.
        super().__init__(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=stderr)

    def print(self, *objects: Any, **options: Any) -> None:
        with suppress(OSError):
            super().print(*objects, **options)

    def on_broken_pipe(self) -> None:
        with suppress(SystemExit):
            super().on_broken_pipe()


console, errors = Terminal(), Terminal(stderr=True)

COLOURS: dict[State, str] = {
    "finished": "green",
    "held": "green",
    "running": "cyan",
    "queued": "blue",
    "pending": "dim",
    "interrupted": "yellow",
    "failed": "red",
}


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the call with the message alone, where Snakemake would print a traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        errors.print(f"Error: {explain(error)}", style="red")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def warn_unreachable(problem: Exception) -> None:
    errors.print(f"{problem} Runs with jobs there may be further along.", style="yellow")


def some(texts: list[str], most: int = 4) -> str:
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def outdated(runs: dict[str, list[str]], evaluations: dict[str, list[str]] | None = None) -> str:
    """Each has the changed files, by id. Empty if there are none."""
    sentences = []
    for kind, changes in [("run", runs), ("evaluation", evaluations)]:
        if changes:
            files = sorted({name for names in changes.values() for name in names})
            count = f"{len(changes):,} {kind}{'s' * (len(changes) > 1)}"
            has = "have" if len(files) > 1 else "has"
            sentences.append(f"{some(files)} {has} changed since {count} began.")
    return " ".join(sentences)


def describe(status: Status) -> str:
    if result := status.result:
        return f"{status.run}: score {score(result)} in {duration(result.seconds)}"
    if not status.error:
        return f"{status.run} did not start."
    return f"{status.run} {status.state}: {status.error.rstrip('.')}."


def names(runs: list[Run]) -> str:
    first, *others = runs
    return f"{first} and {len(others):,} more" if others else str(first)


def notes(statuses: Iterable[Status], most: int = 10) -> Text:
    """What a reader of the scores must know. Each note comes once."""
    runs = defaultdict(list)
    for status in statuses:
        for note in status.notes:
            runs[note].append(status.run)
    lines = [f"{names(concerned)}: {note}" for note, concerned in list(runs.items())[:most]]
    if len(runs) > most:
        lines.append(f"and {len(runs) - most:,} more notes: see `rlgrid show`")
    return Text("\n".join(lines), "yellow", no_wrap=True, overflow="ignore")


def waits(statuses: Iterable[Status]) -> Text:
    reasons = Counter(status.waits for status in statuses if status.waits).most_common(5)
    lines = (f"{n:,} {'run waits' if n == 1 else 'runs wait'}: {why}" for why, n in reasons)
    return Text("\n".join(lines), COLOURS["queued"])


def counts(statuses: Iterable[Status]) -> Text:
    tally = Counter(status.state for status in statuses)
    parts = (Text(f"{tally[state]:,} {state}", COLOURS[state]) for state in COLOURS if tally[state])
    return Text(", ").join(parts)


def score(result: Result) -> str:
    return "NaN (diverged)" if result.score is None else number(result.score)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
