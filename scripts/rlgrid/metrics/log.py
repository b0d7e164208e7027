"""The base of every log format: finding its files, and telling which attempt wrote which bytes."""

import glob
import hashlib
import json
import math
import re
import shutil
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from rlgrid.files import writing
from rlgrid.metrics.formats import FORMATS
from rlgrid.metrics.records import (
    MOST_CHOICES,
    NO_NUMBER,
    NUMBERED_PHASE,
    SKIMMED_BYTES,
    WORDS,
    LinePosition,
    Marks,
    MetricsError,
    NoReturn,
    Record,
    Settings,
    Span,
    Values,
    label,
)
from rlgrid.words import counted, listed

# The keys of `metrics` that a run folder of format 1 lacks, with their defaults.
LATER_KEYS: dict[str, Any] = {
    "columns": [],
    "where": {},
    "phases": "one",
    "resumed_count": "check",
    "merge": "check",
}


class Log(ABC):
    """All that one run has logged. Reading changes none of it."""

    patterns: tuple[str, ...]  # the files to take from a folder that `path` matches
    has_count_per_tag = False  # whether each metric may count something else as its step
    is_ordered_by_time = False  # whether the records of all sources come in the order of their time
    has_file_per_env = False  # whether several files are known to make one curve
    missing_step_hint = ""  # is added to the error that no row has a step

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
        self._cursors: Marks | None = None  # how far `new_records` has read each file

    def writer(self, source: str) -> str:
        """Name the writer of `source` by its first file, so `phase2.csv` gives `phase1.csv`."""
        return self._first_phases.setdefault(NUMBERED_PHASE.sub("\0", source), source)

    def notes(self) -> list[str]:
        return [
            f"Skipped NUL bytes in {source}, as a crash of the machine leaves them, and the rows "
            f"that they replaced ({counted(count, 'place')})."
            for source, count in self.nul_runs.items()
        ]

    def is_chosen(self, values: Values) -> bool:
        """Return whether `metrics.where` lets a record hold a return."""
        where = self.settings["where"]
        return not where or all(label(values.get(key)) == label(where[key]) for key in where)

    def why_no_rows(self) -> str:
        return "the trainer's metrics hold no rows (`metrics.path`)"

    def step(self, source: str, values: Values) -> int | None:
        """Return a record's step in env steps, or None if it has none."""
        step = self.number(source, values, "step")
        if step is None or not math.isfinite(step):
            return None
        scaled: float = step * self.settings["scale"]
        if abs(scaled) >= 2**63:
            raise MetricsError(f"{source}: {scaled:g} is too large for a step (`metrics.step`)")
        return round(scaled) - self.start

    def number(self, source: str, values: Values, key: str) -> float | None:
        """Return a record's "step" or "return" (`key`), by its name in the settings, or None."""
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

    @abstractmethod
    def read(self, span: Span) -> Iterator[Record]:
        """Yield the records of a span, and move its `start` past each."""

    def merge(self, spans: list[Span]) -> Iterator[Record]:
        """Yield the records of several files. Their order matters only to some formats."""
        return chain.from_iterable(map(self.read, spans))

    def begin_attempt(self) -> None:  # noqa: B027
        """Forget what must not carry over from one attempt to the next."""

    def size(self, path: Path) -> int:
        return path.stat().st_size

    def mark(self, path: Path) -> list[int]:
        """Return [size, checksum] of a file. A format may add a pair for its last whole record."""
        return self.mark_at(path, self.size(path))

    def mark_at(self, path: Path, offset: int) -> list[int]:
        """Return `offset` and a checksum, which shows later whether the file has only grown."""
        with path.open("rb") as file:
            start = file.seek(max(0, offset - 4096))
            return [offset, zlib.crc32(file.read(offset - start))]

    def new_records(self, skim: bool = False) -> Iterator[Record]:
        """Yield the records since the last call. With `skim`, all but the newest may be skipped."""
        if self._cursors is None:
            attempts = self._spans_by_attempt(self.files(), self.resumes)
        else:  # the last look counts as a resume, and only what follows it is read
            attempts = self._spans_by_attempt(self.files(), [self._cursors])[1:]
        self.rewritten = {span.name for spans in attempts for span in spans if span.rewritten}
        try:
            for index, spans in enumerate(attempts):
                if index:
                    self.begin_attempt()
                for span in spans:
                    span.live = True
                    span.skip_before = self.size(span.path) - SKIMMED_BYTES if skim else 0
                yield from self.merge(spans)
        finally:  # mark each file where reading stopped, and before any record cut off there
            self._cursors = {
                s.name: self.mark_at(s.path, s.start) + self.mark_at(s.path, s.start - s.torn)
                for s in attempts[-1]
            }

    def marks(self) -> dict[str, list[int]]:
        """Return the `mark` of each log file. Those from before a resume come back in `resumes`."""
        return {name: self.mark(path) for name, path in self.files().items()}

    def companion_files(self, path: Path) -> list[Path]:
        """Return the other files without which a log cannot be read."""
        return []

    def save_copies(self, marks: Marks) -> None:
        """Before a resume, copy what the next attempt might overwrite."""
        copies = self._copies_folder(marks)
        for name in marks:
            for path in (self.work / name, *self.companion_files(self.work / name)):
                with path.open("rb") as log, writing(copies / path.relative_to(self.work)) as copy:
                    shutil.copyfileobj(log, copy)

    def drop_copies(self, marks: Marks) -> None:
        """After a resume, delete the copies of what has only grown."""
        copies = self._copies_folder(marks)
        grown = [name for name in marks if self._intact_offsets(marks[name], self.work / name)]
        for name in grown:
            (copies / name).unlink(missing_ok=True)
        if len(grown) == len(marks):
            shutil.rmtree(copies, ignore_errors=True)
            with suppress(OSError):  # unless it holds those of another resume
                copies.parent.rmdir()

    def attempts(self) -> Iterator[Iterable[Record]]:
        """Yield all the records of a run that has ended, attempt by attempt."""
        files = self.files()
        if not files:
            found = (str(p.relative_to(self.work)) for p in self.work.rglob("*") if p.is_file())
            path = self.settings["path"]
            sought = " or ".join(self.patterns) if path == "." else path
            raise NoReturn(
                f"the trainer wrote no {sought} in work/ (`metrics.path`, `metrics.format`). "
                f"It wrote: {listed(sorted(found), MOST_CHOICES) or 'nothing'}"
            )
        for spans in self._spans_by_attempt(files, self.resumes):
            self.begin_attempt()
            self.rewritten = {span.name for span in spans if span.rewritten}
            yield self.merge(spans)

    def files(self) -> dict[str, Path]:
        """Return the logs that `metrics.path` matches, by their names within work/."""
        # `*.log` or a full name says what it wants, whereas `runs/*` may match checkpoints too.
        is_specific = Path(self.settings["path"]).name.strip("*") != ""
        names = []
        for name in glob.glob(self.settings["path"], root_dir=self.work, recursive=True):  # noqa: PTH207
            match = self.work / name
            if match.is_dir():
                inside = (path for pattern in self.patterns for path in match.rglob(pattern))
                names += [path.relative_to(self.work) for path in inside]
            elif is_specific or any(map(Path(name).match, self.patterns)):
                names.append(match.relative_to(self.work))
        # W&B, for one, links to the event files that it uploads; they must not count twice.
        names.sort(key=lambda name: ((self.work / name).is_symlink(), _by_number(name)))
        distinct: dict[Path, Path] = {}
        for relative in names:
            distinct.setdefault((self.work / relative).resolve(), relative)
        return {str(name): self.work / name for path, name in distinct.items() if path.is_file()}

    def _spans_by_attempt(
        self, files: dict[str, Path], resumes: Sequence[Marks]
    ) -> list[list[Span]]:
        """Return what each attempt wrote of each file."""
        left = [files]  # the files as each attempt left them
        for marks in reversed(resumes):
            left.insert(0, left[0] | self._overwritten_files(marks, left[0]))
        attempts: list[dict[str, Span]] = [{}]
        for marks, paths in zip([{}, *resumes], left, strict=True):
            spans = {name: self._span_after(marks, name, path) for name, path in paths.items()}
            for name, earlier in attempts[-1].items():
                later = spans.get(name)
                if later and later.path == earlier.path:  # the next attempt went on in this file
                    earlier.stop = later.start = max(later.start, earlier.start)
                else:
                    earlier.stop = marks[name][0]
            attempts.append(spans)
        return [list(spans.values()) for spans in attempts[1:]]

    def _span_after(self, marks: Marks, name: str, path: Path) -> Span:
        """Return what follows a file's mark, or all of it if the file is new or rewritten."""
        if intact := self._intact_offsets(marks.get(name, []), path):
            return Span(name, path, intact[0], torn=intact[0] - intact[-1], live=self.live)
        return Span(name, path, live=self.live, rewritten=name in marks)

    def _intact_offsets(self, mark: list[int], path: Path | None) -> list[int]:
        """Return those of a mark's offsets up to which the file is as it was."""
        return [
            offset
            for offset, checksum in zip(mark[::2], mark[1::2], strict=True)
            if path and path.exists() and self.mark_at(path, offset) == [offset, checksum]
        ]

    def _overwritten_files(self, marks: Marks, later: dict[str, Path]) -> dict[str, Path]:
        """Return the copies of the files that were emptied or deleted after `marks` were taken."""
        if not (copies := self._copies_folder(marks)).is_dir():
            return {}
        return {
            name: copy
            for name, copy in type(self)(copies, self.settings, []).files().items()
            if name in marks and not self._intact_offsets(marks[name], later.get(name))
        }

    def _copies_folder(self, marks: Marks) -> Path:
        name = hashlib.sha256(json.dumps(marks, sort_keys=True).encode()).hexdigest()[:12]
        return earlier_logs(self.work) / name


def earlier_logs(work: Path) -> Path:
    """Return the folder for the logs that resumes overwrite, out of the trainer's reach."""
    return work.with_name(f"{work.name}.earlier")


def _by_number(name: Path) -> Path:
    """Return a sort key by which `phase2` comes before `phase10`."""
    return Path(re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)))


def open_log(work: Path, settings: Settings, resumes: Sequence[Marks] = ()) -> Log:
    reader: type[Log] = import_module(FORMATS[settings["format"]].module).Reader
    return reader(work, {**LATER_KEYS, **settings}, resumes)
