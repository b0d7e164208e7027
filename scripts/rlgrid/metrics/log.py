"""What every format offers. Each has a module with a subclass of `Log` called `Reader`."""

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

# Imported on use: the runner starts once per job, and must not load every format's library.
MODULES = {
    "jsonl": "jsonl",
    "csv": "csv_table",
    "monitor": "sb3_monitor",
    "evaluations": "sb3_evaluations",
    "tensorboard": "tensorboard_events",
    "mlflow": "mlflow_store",
    "wandb": "wandb_files",
}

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

NUMBERED_PHASE = re.compile(r"(?:phase|stage)[-_=]?\d+", re.I)

Settings = Mapping[str, Any]  # a trainer's `metrics`, with the format's defaults filled in
Marks = Mapping[str, list[int]]  # where each source ended when an attempt began
# A source, named as messages should name it, and values that were logged together, as it has them.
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


class Place(NamedTuple):
    """A line of a file. Its number is counted only for a message."""

    name: str
    path: Path
    offset: int

    def __str__(self) -> str:
        number, start = 1, 0
        with self.path.open(encoding="latin-1", newline="") as file:
            while start < self.offset and (line := file.readline(self.offset - start)):
                number, start = number + line.endswith(("\n", "\r")), start + len(line)
        return f"line {number} of {self.name}"


class Log(ABC):
    """All that one run has logged. Reading changes none of it."""

    has_many_counts = False  # whether each metric may count something else as its step
    is_by_time = False  # whether the records of all sources come in the order of their time

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        self.work, self.settings = work, settings
        self.resumes = [marks for marks in resumes if marks]
        # The sources that the present read found written anew, and so takes from their start.
        self.rewritten: set[str] = set()
        self.start = 0  # the logged step that counts as 0
        self.live = False  # whether the trainer may be writing, or was cut off
        self.place: Place | None = None  # of the latest record, in a format with lines
        self.holes: Counter[str] = Counter()  # by source, the stretches of NUL bytes passed over
        # Where a record may join the values of several sources: the latest source of each name.
        self.sources: dict[str, str] = {}
        self._first_phases: dict[str, str] = {}

    @abstractmethod
    def news(self, skim: bool = False) -> Iterator[Record]:
        """The records since the last call. With `skim`, all but the newest may be left out."""

    def marks(self) -> dict[str, list[int]]:
        """Taken before a resume, and given back in `resumes`."""
        return {}

    def keep(self, marks: Marks) -> None:
        """Before a resume: save what the next attempt might overwrite."""
        return

    def release(self, marks: Marks) -> None:
        """After it: drop what was saved needlessly."""
        return

    def exists(self) -> bool:
        return True

    def writer(self, source: str) -> str:
        """The first of the sources that one process wrote, one after the other."""
        return self._first_phases.setdefault(_without_phase(source), source)

    def notes(self) -> list[str]:
        return [
            f"Skipped NUL bytes in {source}, as a crash of the machine leaves them, and the rows "
            f"that they replaced ({count} {'place' if count == 1 else 'places'})."
            for source, count in self.holes.items()
        ]

    def attempts(self) -> Iterable[Iterable[Record]]:
        """All the records of a run that has ended, attempt by attempt."""
        return [self.news()]

    def step(self, source: str, values: Mapping[str, Any]) -> int | None:
        step = self.number(source, values, "step")
        if step is None or not math.isfinite(step):
            return None
        scaled: float = step * self.settings["scale"]
        if abs(scaled) >= 2**63:
            raise MetricsError(f"{source}: {scaled:g} is too large for a step (`metrics.step`)")
        return round(scaled) - self.start

    def number(self, source: str, values: Mapping[str, Any], key: str) -> float | None:
        """The value of the metric that the settings name under `key`, or None at a gap."""
        value = values.get(self.settings[key])
        if value is None or value == "":
            return None
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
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
    reader: type[Log] = import_module(f"{__package__}.{MODULES[settings['format']]}").Reader
    return reader(work, {**LATER_KEYS, **settings}, resumes)


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = f" and {len(ordered) - 100} more" if len(ordered) > 100 else ""
    return ", ".join(f"{name:.80}" for name in ordered[:100]) + rest or "nothing"
