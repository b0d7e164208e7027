"""What the readers take, yield and raise."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rlgrid import UserError

# What text files hold in place of a number: a success, or a gap.
WORDS = {"true": 1.0, "false": 0.0, "none": None, "null": None, "na": None, "n/a": None}
NO_NUMBER = (TypeError, ValueError, OverflowError)  # what `float` raises

END = sys.maxsize
TAIL_BYTES = 65536
SKIMMED_BYTES = 2**21  # the newest part of a file, which a poll reads even if it skips the rest
MOST_CHOICES = 100  # that an error lists, such as the names in a log
NUMBERED_PHASE = re.compile(r"(?:phase|stage)[-_=]?\d+", re.I)

Settings = Mapping[str, Any]  # a trainer's `metrics`, with the format's defaults filled in
Marks = Mapping[str, list[int]]  # by log file, its size and a checksum when an attempt began
Values = Mapping[str, Any]  # that were logged together, unparsed
Record = tuple[str, Values]  # with their source: a file, as messages name it


def label(value: Any) -> str:
    """Return a value as `metrics.where` compares it. A missing value equals an empty cell."""
    return "" if value is None else str(value).lower()


class MetricsError(UserError):
    """The metrics cannot be read as the study describes them."""


class NoReturn(MetricsError):
    """The logs that the study describes are missing, or hold no return with a step."""


class BeganAgain(MetricsError):
    """A resumed attempt counted from the start, so its steps may hide earlier training."""

    def __init__(self, step: int) -> None:
        super().__init__(
            f"the resumed trainer's count began again, at step {step:,}, though it may have "
            "loaded earlier training. If it always counts so, set `metrics.resumed_count: "
            "from_zero`; if it really started over, `as_logged`."
        )


class LinePosition(NamedTuple):
    """A line of a file. Its number is counted only when an error prints it."""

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


@dataclass
class Span:
    """A stretch of one file. Reading moves `start` past each whole record."""

    name: str
    path: Path
    start: int = 0
    stop: int = END
    torn: int = 0  # how many bytes just before `start` are a record that a kill cut off
    skip_before: int = 0  # records before this offset may be skipped
    live: bool = False  # whether the trainer may be writing; damage is then passed over
    rewritten: bool = False  # whether it took the place of what the file held before

    @property
    def closed(self) -> bool:
        """Whether the span ends where the trainer, exiting 0, left off."""
        return self.stop == END and not self.live
