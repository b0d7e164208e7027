"""What a trainer logged with W&B's client, read from the files that it keeps, online or not."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rlgrid.metrics import jsonl
from rlgrid.metrics.files import FileLog, Span
from rlgrid.metrics.log import Marks, MetricsError, Record, Settings
from rlgrid.metrics.wandb_records import EXIT, HISTORY, fields, history_row, read_records

CLIENT_FOLDER = "../tracking"  # not in work/, where the client's chatter would pass for life
# What the server has, if the client's files are not all: of an adopted run, or after a kill.
FETCHED = "wandb-history.jsonl"
AWAITED = "wandb-history.awaited"  # in the client's folder, if the run began elsewhere
SUPERSEDED = ".superseded"  # beside each file of a training that was begun again


def begun(path: Path) -> str:
    """Sorts the client's files by time. They lie in `[offline-]run-DATE_TIME-ID/`."""
    return path.parent.name.partition("run-")[2]


def is_closed(path: Path) -> bool:
    """The client writes in blocks, so a file without an end may lack its last rows."""
    return any(EXIT in fields(record) for record, _ in read_records(path))


class Reader(FileLog):
    patterns = ("run-*.wandb",)
    is_by_time = True

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        super().__init__(work, settings, resumes)
        self._closed: set[str] = set()
        self._notes: list[str] = []

    def client_files(self) -> dict[str, Path]:
        """Oldest first."""
        found = sorted((self.work / CLIENT_FOLDER).glob("wandb/*run-*/run-*.wandb"), key=begun)
        named = {str(path.relative_to(self.work)): path for path in found}
        ours = {
            name: path
            for name, path in named.items()
            if not Path(f"{path}{SUPERSEDED}").exists()
            # Each restart has an id of its own.
            and (path.name == found[-1].name or any(name in marks for marks in self.resumes))
        }
        elsewhere = {name: p for name, p in super().files().items() if p.suffix == ".wandb"}
        return dict(sorted((ours | elsewhere).items(), key=lambda item: begun(item[1])))

    def files(self) -> dict[str, Path]:
        fetched = self.work / FETCHED
        return self.client_files() | ({FETCHED: fetched} if fetched.exists() else {})

    def marks(self) -> dict[str, list[int]]:
        return {name: self.mark(path) for name, path in self.client_files().items()}

    def keep(self, marks: Marks) -> None:
        """The client begins a new file each time."""

    def writer(self, source: str) -> str:
        return "its W&B run"

    def notes(self) -> list[str]:
        return super().notes() + self._notes

    def read(self, span: Span) -> Iterator[Record]:
        if span.name == FETCHED:
            yield from jsonl.Reader(self.work, self.settings, []).read(span)
            return
        # Old clients write their last row after the exit record, so reading goes on past that.
        for record, end in read_records(span.path, span.start):
            if end > span.stop:
                return
            span.start = end
            content = fields(record) if end > span.wanted else {}
            if EXIT in content:
                self._closed.add(span.name)
            if HISTORY in content:
                yield span.name, history_row(content[HISTORY][0])

    def merge(self, spans: list[Span]) -> Iterator[Record]:
        """In order of time. Of the fetched rows, only those that no file holds."""
        held, fetched = set[float](), any(span.name == FETCHED for span in spans)
        for record in heapq.merge(*map(self.read, spans), key=_time):
            if record[0] != FETCHED and fetched:
                held.add(_time(record))
            if record[0] != FETCHED or _time(record) not in held:
                yield record

    def attempts(self) -> Iterator[Iterable[Record]]:
        files = self.files()
        awaited = FETCHED not in files and (self.work / CLIENT_FOLDER / AWAITED).exists()
        if not files or (awaited and not self.live):
            raise MetricsError(
                "its folder lacks what the trainer logged to W&B. If the server has it, "
                "`snakemake sync` fetches it; or else leave `dir` and `mode` out of `wandb.init`."
            )
        scored: list[str] = []
        rows = self._by_attempt(files, scored)
        for _, group in groupby(rows, key=lambda row: row[0]):
            yield (record for _, record in group)
        if not self.live:
            self._check_ends([name for name in files if name != FETCHED], scored, FETCHED in files)

    def _by_attempt(
        self, files: dict[str, Path], scored: list[str]
    ) -> Iterator[tuple[tuple[int, int], Record]]:
        """Adds the sources of returns to `scored`. The server keeps no seams but steps back."""
        numbers = {
            name: sum(name not in marks for marks in self.resumes) if self.resumes else index
            for index, name in enumerate(files)
        }
        attempt = setbacks = previous = 0
        for name, values in self.merge([Span(*file) for file in files.items()]):
            step = self.step(name, values)
            if name != FETCHED:
                attempt = max(attempt, numbers[name])
            if step is not None and self.number(name, values, "return") is not None:
                setbacks += step < previous and FETCHED in (name, *scored)
                previous, scored[:] = step, [name]
            yield (attempt, setbacks), (Path(name).name, values)

    def _check_ends(self, names: list[str], scored: list[str], fetched: bool) -> None:
        cut_off = [name for name in names if name not in self._closed]
        at_the_end = [name for name in cut_off if name in (names[-1], *scored)]
        if at_the_end and not fetched and self.settings["gaps"] != "ignore":
            raise MetricsError(
                f"{at_the_end[0].removeprefix('../')} is cut off or damaged, so its last rows may "
                "be missing. The trainer must exit normally, or call `wandb.finish()` first. To "
                "score it on the rest, set `metrics.gaps: ignore`."
            )
        if at_the_end or (cut_off and not fetched):
            self._notes = ["W&B's client was cut off, and its last rows before that are missing."]


def _time(record: Record) -> float:
    time = record[1].get("_timestamp")
    return time if isinstance(time, int | float) else -math.inf
