"""The report's small files, embedded in the page so that a mailed copy can save them."""

import base64
import csv
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from rlgrid.credentials import Secrets, masked

ROOM = 400_000  # bytes of the page
TABLES = ("summary", "improvement", "profiles", "efficiency", "baselines", "trials", "runs")
NUMBER = re.compile(r"[-+.e\d]*")


def deflated(content: bytes, level: int = 6) -> str:
    """Compress bytes into base64 text. `inflated` of page.js undoes it."""
    return base64.b64encode(zlib.compress(content, level)).decode()


def attachments(report: Path, secrets: Secrets) -> dict[str, str]:
    """Return as many files as fit, deflated, by their paths in the report."""
    held = {}
    room = ROOM
    for path in _candidates(report):
        # A table may be missing, or have been saved over by a spreadsheet.
        with suppress(OSError, ValueError, csv.Error):
            if path.stat().st_size > 2 * room:  # not worth deflating
                continue
            packed = deflated(_without_secrets(path, secrets))
            if len(packed) <= room:
                held[path.relative_to(report).as_posix()] = packed
                room -= len(packed)
    return held


def _candidates(report: Path) -> Iterator[Path]:
    """Yield the files that may be attached, those that a paper needs most first."""
    for name in ("table", "envs", "ablation", "hyperparameters", "compute", "numbers"):
        yield from (report / f"{name}.{kind}" for kind in ("md", "tex"))
    yield from sorted(report.glob("figures/**/*.pdf"), key=lambda path: (path.stat().st_size, path))
    yield from (report / f"{name}.csv" for name in TABLES)


def _without_secrets(path: Path, secrets: Secrets) -> bytes:
    """Return the content with secrets hidden. On disk, a CSV file has them all in the clear."""
    if path.suffix == ".pdf":
        return path.read_bytes()
    text = path.read_bytes().decode()
    if path.suffix != ".csv":
        return secrets.hide_known(text).encode()

    @cache
    def shown(column: str, cell: str) -> str:
        if column == "params":
            cell = json.dumps(masked(json.loads(cell)), ensure_ascii=False)
        return cell if NUMBER.fullmatch(cell) else secrets.hide(cell)

    header, *rows = csv.reader(io.StringIO(text, newline=""))
    cleared = io.StringIO()
    writer = csv.writer(cleared, lineterminator="\n")
    writer.writerows([header, *(map(shown, header, row) for row in rows)])
    return cleared.getvalue().encode()
