"""The files of the study folder that a command can reach. In doubt, a file counts."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from rlgrid.code import reading
from rlgrid.files import fingerprint
from rlgrid.runs.command import fill, param_values
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run

SUFFIXES = {
    *(".py", ".pyx", ".sh", ".bash", ".jl", ".R", ".lua", ".js", ".ts", ".rs"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp"),
    *(".yaml", ".yml", ".toml", ".json", ".gin", ".cfg", ".ini", ".xml", ".urdf"),
}
LARGEST_FILE = 2**20  # anything larger is data
MOST_ENTRIES = 2000  # and so is a folder with more


class Code:
    """Each file and folder is read once, however many runs ask."""

    def __init__(self, root: Path, leave_out: Collection[Path] = ()) -> None:
        self.root = root
        self._left_out = {root / path for path in [RESULTS, *leave_out]}
        self._read, self._entries = cache(reading.read), cache(self._list)
        self._reached = cache(self._follow)

    def digest(self, run: Run, command: list[str]) -> str:
        values = defaultdict(str, param_values(run.params), env=run.env, algo=run.algo)
        values |= {"model": run.model, "root": "{root}"}
        texts = [*command, *run.trainer["environ"].values(), run.trainer["cwd"] or ""]
        settings = [*(fill(text, values) for text in texts), run.env, json.dumps(run.params)]
        files = sorted(self._reached(tuple(settings)))
        return fingerprint([(str(f.relative_to(self.root)), self._read(f).digest) for f in files])

    def _follow(self, settings: tuple[str, ...]) -> set[Path]:
        """From the paths in the settings, by every name that they and the code so far hold."""
        below_root = re.compile(r"\{root\}/?([^:,]*)")
        named = {self.root / path for text in settings for path in below_root.findall(text)}
        given = reading.words(" ".join(below_root.sub(" ", text) for text in settings))
        imported, mentioned = set[str](), set(given)
        folders = {self.root, *(path if path.is_dir() else path.parent for path in named)}
        reached: set[Path] = set()
        new = {path for path in named if path.is_file() and path.stat().st_size <= LARGEST_FILE}
        while True:
            for path in new - reached:
                found = self._read(path)
                imported, mentioned = imported | found.imported, mentioned | found.mentioned
                if found.finds_modules and path.parent != self.root:
                    new = new | set(self._all_in(path.parent))
                reached.add(path)
            searched = set(folders)
            for path in (entry for folder in searched for entry in self._entries(folder)):
                if path.is_file():
                    is_package = path.stem == "__init__" and path.parent.name in imported
                    if is_package or path.stem in imported or path.stem in mentioned:
                        new.add(path)
                elif path.name in mentioned:
                    new.update(self._all_in(path))
                elif path.name in imported:
                    folders.add(path)
            if new <= reached and folders == searched:
                return reached

    def _all_in(self, folder: Path) -> Iterator[Path]:
        for path in self._entries(folder):
            yield from [path] if path.is_file() else self._all_in(path)

    def _list(self, folder: Path) -> list[Path]:
        """The files of code and the folders that may hold more."""
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return []
        names = {entry.name for entry in entries}
        is_environment = bool(names & {"pyvenv.cfg", "conda-meta"})
        if folder != self.root and (is_environment or len(entries) > MOST_ENTRIES):
            return []
        paths = (Path(entry) for entry in entries if _may_be_code(entry))
        return [path for path in paths if path not in self._left_out]


def _may_be_code(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith("."):
        return False
    is_text = Path(entry.name).suffix in SUFFIXES and entry.is_file()
    return entry.is_dir(follow_symlinks=False) or (is_text and entry.stat().st_size <= LARGEST_FILE)
