"""Run folders from before rlgrid, read as a trainer's logs are, and then cached."""

import glob
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from rlgrid.files import fingerprint, stamp, writing
from rlgrid.metrics import ExtraCurve, MetricsError, NoReturn, read_curve
from rlgrid.metrics.formats.line_log import LINE_ENDS, LineLog
from rlgrid.metrics.log import open_log
from rlgrid.runs import extra_file
from rlgrid.runs.job_folder import RESULTS

CACHE = RESULTS / ".old-runs"
SUMMARY = "rlgrid-curves.msgpack"  # which `rlgrid archive` puts in place of a folder's logs
RULES = 2  # raise it when the same logs come to give another `OldRun`
CUT_LINE = "The last line of its log is unfinished, and is left out."

Settings = dict[str, Any]


class OldCurve(msgspec.Struct):
    score: float  # NaN if it diverged
    points: list[tuple[int, float]]


class OldRun(msgspec.Struct):
    returns: OldCurve | None  # None if it has logged none
    extra: dict[str, OldCurve] = {}  # by the metric's name in the study
    notes: list[str] = []


class OldRuns:
    """Reads the folders below one study folder. `save` stores them for later calls."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._stored: dict[str, msgspec.Raw] | None = None
        self._used: dict[str, msgspec.Raw] = {}

    def key(self, path: str, settings: Settings) -> str:
        """Return a digest that changes with the run's logs."""
        work, settings = _place(self._root / path, settings)
        files = [work / SUMMARY, *open_log(work, settings).files().values()]
        return fingerprint(path, settings, list(map(stamp, files)), extra_file.RULES, RULES)

    def read(self, path: str, settings: Settings) -> OldRun:
        """Raise MetricsError if the logs cannot be read as the settings say."""
        if (key := self.key(path, settings)) not in self._used:
            self._used[key] = self._cached().get(key) or _encoded(self._root / path, settings)
        return msgspec.msgpack.decode(self._used[key], type=OldRun)

    def save(self) -> None:
        if self._used.keys() - self._cached().keys():
            with writing(self._root / CACHE, durable=False) as file:
                file.write(msgspec.msgpack.encode(self._used))

    def _cached(self) -> dict[str, msgspec.Raw]:
        if self._stored is None:
            self._stored = {}
            with suppress(OSError, msgspec.DecodeError):
                content = (self._root / CACHE).read_bytes()
                self._stored = msgspec.msgpack.decode(content, type=dict[str, msgspec.Raw])
        return self._stored


def _place(path: Path, settings: Settings) -> tuple[Path, Settings]:
    """Return the folder to read, and the settings for that. A run may be a single file."""
    if path.is_file():
        return path.parent, settings | {"path": glob.escape(path.name)}
    return path, settings


def _encoded(path: Path, settings: Settings) -> msgspec.Raw:
    if (path / SUMMARY).exists():
        return msgspec.Raw((path / SUMMARY).read_bytes())
    return msgspec.Raw(msgspec.msgpack.encode(_read_logs(*_place(path, settings))))


def _read_logs(work: Path, settings: Settings) -> OldRun:
    """Read a run as a finished one. If that fails, as after a kill, take its whole rows."""
    damage = []
    try:
        run = _scored(work, settings, live=False)
    except MetricsError as error:
        run, damage = _scored(work, settings, live=True), [f"It is read only in part: {error}"]
    # A live read never takes a line without an end, so it differs if that line has counted.
    if _lacks_line_end(work, settings) and (
        damage or _numbers(run) == _numbers(_scored(work, settings, live=True))
    ):
        run.notes.append(CUT_LINE)
    run.notes += damage
    return run


def _numbers(run: OldRun) -> bytes:
    """Return a run's scores and curves in a form in which NaN equals NaN."""
    return msgspec.msgpack.encode([run.returns, run.extra])


def _lacks_line_end(work: Path, settings: Settings) -> bool:
    log = open_log(work, settings)
    for path in log.files().values() if isinstance(log, LineLog) else ():
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read() not in (b"", *LINE_ENDS):
                return True
    return False


def _scored(work: Path, settings: Settings, live: bool) -> OldRun:
    try:
        curve = read_curve(work, settings, live=live, also=settings["also"].values())
    except NoReturn as error:
        return OldRun(None, notes=[str(error)])
    assert curve.extra
    run = OldRun(OldCurve(curve.score(settings["kind"]), curve.points()), notes=curve.notes)
    for metric, logged in settings["also"].items():
        found = curve.extra.metrics[logged]
        if isinstance(found, ExtraCurve) and not found.ceased:
            score = float("nan") if found.score is None else found.score
            run.extra[metric] = OldCurve(score, list(zip(found.steps, found.values, strict=True)))
    return run
