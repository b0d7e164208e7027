"""A copy of the code that some runs can reach, in results/code/ID/. It never changes."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlgrid.files import Damaged, read_json
from rlgrid.runs.job_folder import RESULTS, read_record

SNAPSHOTS = RESULTS / "code"
MANIFEST = "snapshot.json"
PROGRAMS = {
    *(".py", ".pyx", ".sh", ".bash", ".jl", ".R", ".lua", ".js", ".ts", ".rs"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp"),
}
SETTINGS = {".yaml", ".yml", ".toml", ".json", ".gin", ".cfg", ".ini", ".xml", ".urdf"}


@dataclass(frozen=True)
class Snapshot:
    """Paths are relative to the study folder, or absolute if they lie outside it."""

    id: str
    files: dict[str, str]  # with a digest of what each means
    imports: list[str]  # the folders from which editable packages are imported
    neighbours: list[str]  # what the code names outside the study folder, and is no code
    links: dict[str, str] = field(default_factory=dict)  # the files that are links to others
    beside: list[str] = field(default_factory=list)  # what looked like code there, and is left out
    root: str = ""  # the study folder, and when it was taken
    time: float = 0

    @staticmethod
    def read(root: Path, id: str) -> "Snapshot | None":
        with suppress(Damaged):
            if stored := read_json(path := root / SNAPSHOTS / id / MANIFEST):
                return read_record(Snapshot, stored, path)
        return None

    def places(self, name: str, root: Path) -> list[Path]:
        """What lay outside the study folder may have stayed, or have been moved along with it."""
        if not name.startswith("/") or self.root in ("", str(root)):
            return [root / name]
        return [Path(name), Path(os.path.normpath(root / os.path.relpath(name, self.root)))]

    def copy_of(self, name: str) -> Path:
        """Relative to the study folder."""
        return SNAPSHOTS / self.id / (f"outside{name}" if name.startswith("/") else f"study/{name}")


def looks_like_code(path: Path) -> bool:
    if path.suffix:
        return path.suffix in PROGRAMS or path.suffix in SETTINGS
    return os.path.exists(path / "__init__.py")  # noqa: PTH110 (it also answers without access)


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
