"""A copy of the code that some runs can reach, in results/code/ID/. It never changes."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlgrid.files import Damaged, read_json
from rlgrid.runs.job_folder import RESULTS, read_record

SNAPSHOTS = RESULTS / "code"
MANIFEST = "snapshot.json"


@dataclass(frozen=True)
class Snapshot:
    """Paths are relative to the study folder, or absolute if they lie outside it."""

    id: str
    files: dict[str, str]  # with a digest of what each means
    imports: list[str]  # the folders from which editable packages are imported
    neighbours: list[str]  # what the code names outside the study folder, and is no code

    @staticmethod
    def read(root: Path, id: str) -> "Snapshot | None":
        with suppress(Damaged):
            if stored := read_json(path := root / SNAPSHOTS / id / MANIFEST):
                return read_record(Snapshot, stored, path)
        return None

    def copy_of(self, name: str) -> Path:
        """Relative to the study folder."""
        return SNAPSHOTS / self.id / (f"outside{name}" if name.startswith("/") else f"study/{name}")


def name_of(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def paths_in(text: str, counts: Callable[[Path], bool]) -> Iterator[tuple[int, int, Path]]:
    """Where absolute paths stand in an argument. They may hold spaces, so the longest is taken."""
    ends, done = [found.start() for found in re.finditer(r"""[\s:,;='"\]}]|$""", text)], 0
    for start in (found.start() for found in re.finditer(r"(?<![\w./~-])/", text)):
        for end in reversed(ends) if start >= done else ():
            if end > start and counts(path := Path(os.path.normpath(text[start:end]))):
                yield start, (done := end), path
                break
