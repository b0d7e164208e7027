"""Logs that are files in work/: finding them, and telling which attempt wrote which bytes."""

import glob
import hashlib
import json
import re
import shutil
import sys
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rlgrid.files import writing
from rlgrid.metrics.log import Log, Marks, MetricsError, Record, Settings, listed

END = sys.maxsize
TAIL_BYTES = 65536


def earlier_logs(work: Path) -> Path:
    """Return the folder for the logs that resumes overwrite, out of the trainer's reach."""
    return work.with_name(f"{work.name}.earlier")


def _by_number(name: Path) -> Path:
    """Return a sort key by which `phase2` comes before `phase10`."""
    return Path(re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)))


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


class FileLog(Log):
    """The base of formats that are files. It brings globs, resumes and polling."""

    patterns: tuple[str, ...]  # the files to take from a folder that `path` matches

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        super().__init__(work, settings, resumes)
        self._cursors: Marks | None = None  # how far `new_records` has read each file

    @abstractmethod
    def read(self, span: Span) -> Iterator[Record]:
        """Yield the records of a span, and move its `start` past each."""

    def merge(self, spans: list[Span]) -> Iterator[Record]:
        """Yield the records of several files. Their order matters only to some formats."""
        return chain.from_iterable(map(self.read, spans))

    def begin_attempt(self) -> None:
        """Forget what must not carry over from one attempt to the next."""

    def size(self, path: Path) -> int:
        return path.stat().st_size

    def mark(self, path: Path) -> list[int]:
        """Return `mark_at` the file's end. A format may add `mark_at` its last whole record."""
        return self.mark_at(path, self.size(path))

    def mark_at(self, path: Path, offset: int) -> list[int]:
        """Return `offset` and a checksum, which shows later whether the file has only grown."""
        with path.open("rb") as file:
            start = file.seek(max(0, offset - 4096))
            return [offset, zlib.crc32(file.read(offset - start))]

    def new_records(self, skim: bool = False) -> Iterator[Record]:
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
                    span.skip_before = self.size(span.path) - TAIL_BYTES if skim else 0
                yield from self.merge(spans)
        finally:
            self._cursors = {
                s.name: self.mark_at(s.path, s.start) + self.mark_at(s.path, s.start - s.torn)
                for s in attempts[-1]
            }

    def marks(self) -> dict[str, list[int]]:
        return {name: self.mark(path) for name, path in self.files().items()}

    def companion_files(self, path: Path) -> list[Path]:
        """Return the other files without which a log cannot be read."""
        return []

    def save_copies(self, marks: Marks) -> None:
        copies = self._copies_folder(marks)
        for name in marks:
            for path in (self.work / name, *self.companion_files(self.work / name)):
                with path.open("rb") as log, writing(copies / path.relative_to(self.work)) as copy:
                    shutil.copyfileobj(log, copy)

    def drop_copies(self, marks: Marks) -> None:
        copies = self._copies_folder(marks)
        grown = [name for name in marks if self._intact_offsets(marks[name], self.work / name)]
        for name in grown:
            (copies / name).unlink(missing_ok=True)
        if len(grown) == len(marks):
            shutil.rmtree(copies, ignore_errors=True)
            with suppress(OSError):  # unless it holds those of another resume
                copies.parent.rmdir()

    def exists(self) -> bool:
        return bool(self.files())

    def attempts(self) -> Iterator[Iterable[Record]]:
        files = self.files()
        if not files:
            found = (str(p.relative_to(self.work)) for p in self.work.rglob("*") if p.is_file())
            path = self.settings["path"]
            sought = " or ".join(self.patterns) if path == "." else path
            raise MetricsError(
                f"the trainer wrote no {sought} in work/ (`metrics.path`, `metrics.format`). "
                f"It wrote: {listed(found)}"
            )
        for spans in self._spans_by_attempt(files, self.resumes):
            self.begin_attempt()
            self.rewritten = {span.name for span in spans if span.rewritten}
            yield self.merge(spans)

    def files(self) -> dict[str, Path]:
        """Return the logs that `metrics.path` matches, by their names within work/."""
        names = []
        for name in glob.glob(self.settings["path"], root_dir=self.work, recursive=True):  # noqa: PTH207
            match = self.work / name
            if match.is_dir():
                inside = (path for pattern in self.patterns for path in match.rglob(pattern))
                names += [path.relative_to(self.work) for path in inside]
            elif self._is_log_file(name):
                names.append(match.relative_to(self.work))
        # W&B, for one, links to the event files that it uploads; they must not count twice.
        names.sort(key=lambda name: ((self.work / name).is_symlink(), _by_number(name)))
        distinct: dict[Path, Path] = {}
        for relative in names:
            distinct.setdefault((self.work / relative).resolve(), relative)
        return {str(name): self.work / name for path, name in distinct.items() if path.is_file()}

    def _is_log_file(self, name: str) -> bool:
        """Return whether a file that `metrics.path` matches is a log.

        `*.log` or a full name says what it wants, whereas `runs/*` may match checkpoints too.
        """
        return Path(self.settings["path"]).name.strip("*") != "" or any(
            Path(name).match(pattern) for pattern in self.patterns
        )

    def _spans_by_attempt(
        self, files: dict[str, Path], resumes: Sequence[Marks]
    ) -> list[list[Span]]:
        """Return what each attempt wrote of each file."""
        left = [files]  # the files as each attempt left them
        for marks in reversed(resumes):
            left.insert(0, left[0] | self._overwritten_files(marks, left[0]))
        attempts: list[dict[str, Span]] = [{}]
        for marks, paths in zip([{}, *resumes], left, strict=True):
            attempts.append(
                {name: self._span_after(marks, name, path) for name, path in paths.items()}
            )
            for name, earlier in attempts[-2].items():
                later = attempts[-1].get(name)
                if later and later.path == earlier.path:
                    earlier.stop = later.start = max(later.start, earlier.start)
                else:
                    earlier.stop = marks[name][0]
        return [list(spans.values()) for spans in attempts[1:]]

    def _span_after(self, marks: Marks, name: str, path: Path) -> Span:
        """Return the part of a file that was written after `marks` were taken."""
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
