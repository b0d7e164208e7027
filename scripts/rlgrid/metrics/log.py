"""The interface of every log format, and the types and errors that the package shares."""

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError
from rlgrid.metrics.formats import FORMATS

# The keys of `metrics` that a run folder of format 1 lacks, with their defaults.
LATER_KEYS: dict[str, Any] = {
    "columns": [],
    "where": {},
    "phases": "one",
    "resumed_count": "check",
    "merge": "check",
}

# What text files hold in place of a number: a success, or a gap.
WORDS = {"true": 1.0, "false": 0.0, "none": None, "null": None, "na": None, "n/a": None}
NO_NUMBER = (TypeError, ValueError, OverflowError)  # what `float` raises

NUMBERED_PHASE = re.compile(r"(?:phase|stage)[-_=]?\d+", re.I)

Settings = Mapping[str, Any]  # a trainer's `metrics`, with the format's defaults filled in
Marks = Mapping[str, list[int]]  # where each source ended when an attempt began
# Values that were logged together, unparsed, with their source: a file, as messages name it.
Record = tuple[str, Mapping[str, Any]]


class MetricsError(UserError):
    """The metrics cannot be read as the study describes them."""


class BeganAgain(MetricsError):
    """A resumed attempt counted from the start, so its steps may hide earlier training."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"the resumed trainer's count began again, at step {step:,}, though it may have "
            "loaded earlier training. If it always counts so, set `metrics.resumed_count: "
            "from_zero`; if it really started over, `as_logged`."
        )


class LinePosition(NamedTuple):
    """A line of a file. Its number is counted only for a message."""

    name: str
    path: Path
    offset: int

    def __str__(self) -> str:
        number = 1
        start = 0
        with self.path.open(encoding="latin-1", newline="") as file:
            while start < self.offset and (line := file.readline(self.offset - start)):
                start += len(line)
                if line.endswith(("\n", "\r")):
                    number += 1
        return f"line {number} of {self.name}"


class Log(ABC):
    """All that one run has logged. Reading changes none of it."""

    has_count_per_tag = False  # whether each metric may count something else as its step
    is_ordered_by_time = False  # whether the records of all sources come in the order of their time
    has_file_per_env = False  # whether several files are known to make one curve
    missing_step_hint = ""  # for the message that no row has a step

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        self.work = work
        self.settings = settings
        self.resumes = [marks for marks in resumes if marks]
        # The sources that the present read found written anew, and so takes from their start.
        self.rewritten: set[str] = set()
        self.start = 0  # the logged step that counts as 0
        self.live = False  # whether the trainer may be writing, or was cut off
        self.position: LinePosition | None = None  # of the latest record, in a format with lines
        self.nul_runs: Counter[str] = Counter()  # by source, the stretches of NUL bytes passed over
        # Where a record may join the values of several sources: the latest source of each name.
        self.sources: dict[str, str] = {}
        self._first_phases: dict[str, str] = {}

    @abstractmethod
    def attempts(self) -> Iterable[Iterable[Record]]:
        """Return all the records of a run that has ended, attempt by attempt."""

    @abstractmethod
    def new_records(self, skim: bool = False) -> Iterator[Record]:
        """Yield the records since the last call. With `skim`, all but the newest may be skipped."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def marks(self) -> dict[str, list[int]]:
        """Return where each source ends now. Marks taken before a resume come back in `resumes`."""

    @abstractmethod
    def save_copies(self, marks: Marks) -> None:
        """Before a resume, copy what the next attempt might overwrite."""

    @abstractmethod
    def drop_copies(self, marks: Marks) -> None:
        """After a resume, delete the copies of what has only grown."""

    def writer(self, source: str) -> str:
        """Return the first of the sources that were written in turn by the writer of `source`."""
        return self._first_phases.setdefault(_without_phase(source), source)

    def notes(self) -> list[str]:
        """Return what the user must know of the reading so far, such as skipped damage."""
        return [
            f"Skipped NUL bytes in {source}, as a crash of the machine leaves them, and the rows "
            f"that they replaced ({count} {'position' if count == 1 else 'places'})."
            for source, count in self.nul_runs.items()
        ]

    def step(self, source: str, values: Mapping[str, Any]) -> int | None:
        """Return a record's step in env steps, or None if it has none."""
        step = self.number(source, values, "step")
        if step is None or not math.isfinite(step):
            return None
        scaled: float = step * self.settings["scale"]
        if abs(scaled) >= 2**63:
            raise MetricsError(f"{source}: {scaled:g} is too large for a step (`metrics.step`)")
        return round(scaled) - self.start

    def number(self, source: str, values: Mapping[str, Any], key: str) -> float | None:
        """Return the value of the metric that the setting `key` names, or None at a gap."""
        value = values.get(self.settings[key])
        if value is None or value == "":
            return None
        try:
            return float(value)
        except NO_NUMBER:
            if (word := str(value).strip().lower()) in WORDS:
                return WORDS[word]
            raise MetricsError(
                f"{source}: {self.settings[key]!r} (`metrics.{key}`) holds {value!r:.60}, "
                "which is no number"
            ) from None


@lru_cache(maxsize=4096)
def _without_phase(source: str) -> str:
    return NUMBERED_PHASE.sub("\0", source)


def open_log(work: Path, settings: Settings, resumes: Sequence[Marks] = ()) -> Log:
    """Return the reader for the format that `settings` name."""
    reader: type[Log] = import_module(FORMATS[settings["format"]].module).Reader
    return reader(work, {**LATER_KEYS, **settings}, resumes)


def listed(names: Iterable[str]) -> str:
    """Return up to 100 of the names, sorted and joined for a message."""
    ordered = sorted(names)
    rest = f" and {len(ordered) - 100} more" if len(ordered) > 100 else ""
    return ", ".join(f"{name:.80}" for name in ordered[:100]) + rest or "nothing"
