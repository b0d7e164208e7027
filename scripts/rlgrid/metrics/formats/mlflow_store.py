"""An MLflow store in work/: an SQLite file, or the older `mlruns` folder.

MLflow's client refuses a database that another version made, as a trainer's own environment will,
and can only load a metric's whole history. The two layouts are small, so they are read directly.
"""

import math
import sqlite3
import sys
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from rlgrid.metrics.formats.line_log import LONGEST_LINE, TOO_LONG
from rlgrid.metrics.formats.scalar_log import Scalar, ScalarLog
from rlgrid.metrics.records import TAIL_BYTES, LinePosition, MetricsError, Span

BATCH = 5000  # rows; the trainer cannot write while a query runs
COLUMNS = "rowid, timestamp, step, key, value, is_nan"


class Reader(ScalarLog):
    """In a database, row numbers stand in for byte offsets."""

    patterns = ("mlflow.db", "mlruns.db", "metrics/**/*")

    def files(self) -> dict[str, Path]:
        found = super().files().items()
        return {name: path for name, path in found if _is_database(path) or _metric_name(path)}

    def size(self, path: Path) -> int:
        if not _is_database(path):
            return super().size(path)
        rows = _query(path, "SELECT rowid FROM metrics ORDER BY rowid DESC LIMIT 1")
        return int(rows[0][0]) if rows else 0

    def mark_at(self, path: Path, offset: int) -> list[int]:
        if not _is_database(path):
            return super().mark_at(path, offset)
        row = _query(path, f"SELECT {COLUMNS} FROM metrics WHERE rowid = ?", offset)
        return [offset, zlib.crc32(repr(row).encode())]

    def companion_files(self, path: Path) -> list[Path]:
        if _is_database(path):
            return list(path.parent.glob(f"{path.name}-wal"))
        return [path.parents[str(_metric_name(path)).count("/") + 1] / "meta.yaml"]

    def scalars(self, span: Span) -> Iterator[Scalar]:
        return _from_database(span) if _is_database(span.path) else self._from_file(span)

    def _from_file(self, span: Span) -> Iterator[Scalar]:
        name = str(_metric_name(span.path))
        while lines := _next_lines(span):
            for line in lines:
                if not line.endswith(b"\n") or span.start + len(line) > span.stop:
                    return
                span.start += len(line)
                if b"\0" in line:
                    self.nul_runs[span.name] += 1
                elif span.start > span.skip_before:
                    try:
                        time, value, step = line.split()[:3]
                        yield int(time) / 1000, int(step), name, float(value), span.name
                    except ValueError:
                        if not span.live:
                            problem = f"expected a time, a value and a step, not {line!r:.60}"
                            raise MetricsError(f"{span.name}: {problem}") from None


def _is_database(path: Path) -> bool:
    return path.suffix in (".db", ".sqlite", ".sqlite3")


def _metric_name(path: Path) -> str | None:
    """Return the metric that a file of a folder store holds, or None. Its name may have slashes."""
    for folder in path.parents:
        if folder.name == "metrics" and folder.with_name("meta.yaml").exists():
            # MLflow 3 repeats the metrics of a logged model in that model's folder.
            return None if folder.parts[-3] == "models" else path.relative_to(folder).as_posix()
    return None


def _from_database(span: Span) -> Iterator[Scalar]:
    query = f"SELECT {COLUMNS} FROM metrics WHERE rowid > ? AND rowid <= ? ORDER BY rowid LIMIT ?"
    span.start = max(span.start, min(span.skip_before, span.stop))
    while rows := _query(span.path, query, span.start, span.stop, BATCH):
        for number, time, step, name, value, is_nan in rows:
            span.start = number
            if abs(value) == sys.float_info.max:  # how it stores infinity
                value *= math.inf
            yield time / 1000, step, name, math.nan if is_nan else value, span.name


def _query(path: Path, query: str, *values: int) -> list[Any]:
    try:
        # Not read-only: after a kill, SQLite must roll the unfinished write back before it reads.
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.Error as error:
        if "no such" in str(error):  # MLflow is still making its tables
            return []
        raise MetricsError(f"cannot read {path.name} as an MLflow store: {error}") from None


def _next_lines(span: Span) -> list[bytes]:
    # Open it anew for each batch: with a file for each metric, not all can be kept open.
    with span.path.open("rb") as file:
        file.seek(span.start)
        first = file.readline(LONGEST_LINE + 1)
        if len(first) > LONGEST_LINE:
            raise MetricsError(f"{LinePosition(span.name, span.path, span.start)} {TOO_LONG}")
        # Leave out the last line, which may be cut. The next call begins with it.
        return [first, *file.read(TAIL_BYTES // 4).splitlines(keepends=True)[:-1]] if first else []
