"""What a trainer logged with W&B's client, read from the files that it keeps, online or not."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from rlgrid.metrics.formats import jsonl
from rlgrid.metrics.formats.wandb_records import EXIT, HISTORY, fields, history_row, read_records
from rlgrid.metrics.log import Log
from rlgrid.metrics.records import Marks, MetricsError, Record, Settings, Span

CLIENT_FOLDER = "../tracking"  # not in work/, where the client's chatter would pass for life
# The rows from the server, where the client's files lack some: for an adopted run, or after a kill.
FETCHED = "wandb-history.jsonl"
AWAITED = "wandb-history.awaited"  # in the client's folder, if the run began elsewhere
SUPERSEDED = ".superseded"  # beside each file of a training that was begun again


def start_time(path: Path) -> str:
    """Return a sort key for a client's file, which lies in `[offline-]run-DATE_TIME-ID/`."""
    return path.parent.name.partition("run-")[2]


def is_closed(path: Path) -> bool:
    """Return whether a client's file has an exit record. If not, it may lack its last rows."""
    return any(EXIT in fields(record) for record, _ in read_records(path))


class Reader(Log):
    patterns = ("run-*.wandb",)
    is_ordered_by_time = True

    def __init__(self, work: Path, settings: Settings, resumes: Sequence[Marks]) -> None:
        super().__init__(work, settings, resumes)
        self._closed: set[str] = set()
        self._notes: list[str] = []

    def client_files(self) -> dict[str, Path]:
        """Return the files that W&B's client wrote for this training, oldest first."""
        found = sorted((self.work / CLIENT_FOLDER).glob("wandb/*run-*/run-*.wandb"), key=start_time)
        named = {str(path.relative_to(self.work)): path for path in found}
        ours = {
            name: path
            for name, path in named.items()
            if not Path(f"{path}{SUPERSEDED}").exists()
            # Each restart has a run id of its own. Take the latest id's files, and marked ones.
            and (path.name == found[-1].name or any(name in marks for marks in self.resumes))
        }
        elsewhere = {name: p for name, p in super().files().items() if p.suffix == ".wandb"}
        return dict(sorted((ours | elsewhere).items(), key=lambda item: start_time(item[1])))

    def files(self) -> dict[str, Path]:
        fetched = self.work / FETCHED
        return self.client_files() | ({FETCHED: fetched} if fetched.exists() else {})

    def marks(self) -> dict[str, list[int]]:
        return {name: self.mark(path) for name, path in self.client_files().items()}

    def save_copies(self, marks: Marks) -> None:
        """Copy nothing, since the client begins a new file each time."""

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
            content = fields(record) if end > span.skip_before else {}
            if EXIT in content:
                self._closed.add(span.name)
            if HISTORY in content:
                yield span.name, history_row(content[HISTORY][0])

    def merge(self, spans: list[Span]) -> Iterator[Record]:
        """Merge by time, leaving out the server's rows that a client's file holds too."""
        held: set[float] = set()
        fetched = any(span.name == FETCHED for span in spans)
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
        for _, group in groupby(self._by_attempt(files, scored), key=lambda row: row[0]):
            yield (record for _, record in group)
        if not self.live:
            self._check_ends([name for name in files if name != FETCHED], scored, FETCHED in files)

    def _by_attempt(
        self, files: dict[str, Path], scored: list[str]
    ) -> Iterator[tuple[tuple[int, int], Record]]:
        """Yield each record with a key that changes with the attempt.

        The server's rows show a resume only by their steps going back. The list `scored` is
        updated in place, to hold just the source of the latest return.
        """
        # A file's attempt is the number of resumes that came before it, or else its position.
        numbers = {
            name: sum(name not in marks for marks in self.resumes) if self.resumes else index
            for index, name in enumerate(files)
        }
        attempt = falls = previous = 0
        for name, values in self.merge([Span(*file) for file in files.items()]):
            step = self.step(name, values)
            if name != FETCHED:
                attempt = max(attempt, numbers[name])
            if step is not None and self.number(name, values, "return") is not None:
                if step < previous and FETCHED in (name, *scored):
                    falls += 1
                previous = step
                scored[:] = [name]
            yield (attempt, falls), (Path(name).name, values)

    def _check_ends(self, names: list[str], scored: list[str], fetched: bool) -> None:
        """Refuse a cut in the last file or in `scored`, that of the last return. Note others."""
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
