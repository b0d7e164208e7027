"""The log of what runs have written outside their folders, to which their hooks append."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.watch.site.rlgrid_hook.journal import decode

LOG = SNAPSHOTS / "written.log"


class Write(NamedTuple):
    """An entry of the log. There is one before a file is written, and one after."""

    path: str
    jobs: str  # the ids of those that share the process
    began: str  # when their attempt began, in nanoseconds
    content: str  # afterwards a checksum; before, "new" if there was no such file, or else ""


def writes(root: Path) -> list[Write]:
    with suppress(OSError):
        return [Write(*entry) for entry in decode((root / LOG).read_bytes()) if len(entry) == 4]
    return []


def paths(root: Path) -> set[str]:
    return {write.path for write in writes(root)}
