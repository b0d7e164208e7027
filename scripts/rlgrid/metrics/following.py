"""Reading a log row by row, as while the trainer runs. Each look reads only what is new."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlgrid.metrics.log import open_log
from rlgrid.metrics.records import NO_NUMBER, Marks, MetricsError, Settings
from rlgrid.metrics.step_ranges import TagProgress


class LoggedRow(NamedTuple):
    step: int  # in env steps
    values: dict[str, float]  # every number logged with it, NaN included, but the step itself


class Follower:
    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks] = ()) -> None:
        """`resumes` are the `offsets` of the attempts: they show where kills have cut lines."""
        self._log = open_log(work, settings, resumes)
        self._reached: dict[str, int] = {}
        self._tags = TagProgress(settings) if self._log.has_count_per_tag else None

    def new_rows(self, skim: bool = False, chosen_only: bool = False) -> Iterator[LoggedRow]:
        """Yield the rows since the last call; at first, those of all attempts. Read to the end.

        `skim` may skip all but the newest. Steps can go back, after a resume or between writers.
        `chosen_only` leaves out the returns that `metrics.where` does not choose.
        Damaged rows are left out; an unopenable log raises MetricsError or OSError.
        """
        log = self._log
        known = dict(self._reached)
        for source, values in log.new_records(skim):
            try:
                step = log.step(source, values)
            except MetricsError:
                continue
            # A file that was written anew repeats rows that earlier calls have yielded.
            if step is None or (source in log.rewritten and step <= known.get(source, -1)):
                continue
            self._reached[source] = max(step, self._reached.get(source, step))
            if self._tags:
                self._tags.add(step, values)
            numbers = {}
            for name, value in values.items():
                with suppress(*NO_NUMBER):
                    numbers[name] = float(value)
            del numbers[log.settings["step"]]
            if chosen_only and not log.is_chosen(values):
                numbers.pop(log.settings["return"], None)
            yield LoggedRow(step, numbers)

    def skip_to_end(self) -> None:
        """Ignore the rows so far in `furthest_step`, for a resume that counts from 0 again."""
        self.furthest_step()
        self._reached.clear()
        if self._tags:
            self._tags = TagProgress(self._log.settings)

    def furthest_step(self, on_row: Callable[[LoggedRow], None] = lambda _: None) -> int:
        """Read what is new, and return the furthest step so far."""
        # No error in the log may stop a run that is training. Scoring will report it later.
        with suppress(Exception):
            for row in self.new_rows(skim=True, chosen_only=True):
                on_row(row)
        return self._tags.furthest() if self._tags else max(self._reached.values(), default=0)


def find_broken_metric(work: Path, settings: Settings, resumes: Sequence[Marks] = ()) -> str | None:
    """Return a metric, such as a loss, that had always been finite but is not at the log's end.

    This tells why a trainer stopped early. `has_turned_nan` decides whether a curve has diverged.
    """
    finite: set[str] = set()
    recovered: set[str] = set()  # finite again after a value that was not
    broken_at: dict[str, int] = {}
    last_step = step_before = 0
    for step, values in Follower(work, settings, resumes).new_rows():
        if step != last_step:
            step_before, last_step = last_step, step
        for name, value in values.items():
            if not math.isfinite(value):
                broken_at[name] = step
            else:
                (recovered if name in broken_at else finite).add(name)
    late = (name for name, step in broken_at.items() if step in (step_before, last_step))
    return next((name for name in late if name in finite and name not in recovered), None)


def count_that_ends_in(
    steps: range, work: Path, settings: Settings, resumes: Sequence[Marks] = ()
) -> str | None:
    """Suggest a `metrics.step`: the first metric that counts up in integers to end in `steps`."""
    latest: dict[str, float] = {}
    others: set[str] = set()
    for _, values in Follower(work, settings, resumes).new_rows():
        for name, value in values.items():
            if not value.is_integer() or value < latest.get(name, 0):
                others.add(name)
            latest[name] = value
    counts = (name for name in latest if name not in others and name != settings["return"])
    return next((name for name in counts if int(latest[name]) in steps), None)
