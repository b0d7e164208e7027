"""The code as one call sees it. Each file is read once, so that no edit gets in half way."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from rlgrid import UserError
from rlgrid.code import folders, reading
from rlgrid.code.editable import Editable, editable
from rlgrid.code.outputs import Outputs
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.trainer import TrainerSpec

MOST_BYTES = 50 * 2**20
MOST_BELOW = 20_000  # entries; a folder with more in all holds data
OURS = (RESULTS, *map(Path, ["study.schema.json", "profiles"]))
# The keys by which a study file or a conda environment is known.
NO_CODE = [("envs", "models", "(?:seeds|trainers?|steps)"), ("channels", "dependencies")]


class Files:
    def __init__(self, root: Path, leave_out: Collection[Path], outputs: Outputs) -> None:
        self.root, self.outputs = root, outputs
        self._left_out = {root / path for path in [*OURS, *leave_out]}
        self._editable: dict[str, Editable] = {}
        # The words that name anything that has been looked at. No others can make a difference.
        self.words, self.file_words = set[str](), set[str]()
        self.matching = cache(self._matching)
        self.content, self.read = cache(self._content), cache(self._read)
        self.sha256 = cache(lambda path: reading.sha256(self.content(path) or b""))
        self.entries, self.below = cache(self._entries), cache(self._below)
        self.listing, self.is_left_out = cache(self._listing), cache(self._is_left_out)

    def editable(self, trainer: TrainerSpec) -> Editable:
        if trainer["name"] not in self._editable:
            self._editable[trainer["name"]] = editable(trainer, self.root)
            self.words.update(self._editable[trainer["name"]].aliases)
        return self._editable[trainer["name"]]

    def _matching(self, pattern: str) -> list[Path]:
        path = self.root / pattern
        found = [path] if path.exists() else sorted(Path("/").glob(str(path).lstrip("/")))
        if not found:
            raise UserError(f"`code`: nothing in the study folder matches {pattern!r}")
        return [path.resolve() if ".." in path.parts else path for path in found]

    def _content(self, path: Path) -> bytes | None:
        """No more than shows that a file is too large."""
        with suppress(OSError), path.open("rb") as file:
            return file.read(MOST_BYTES + 1)
        return None

    def _read(self, path: Path) -> reading.Reading | None:
        content = self.content(path)
        if content is not None and len(content) > 4 * folders.LARGEST_SETTINGS:
            return reading.Reading(reading.sha256(content), reading.Names())
        return None if content is None else reading.read(content, path.suffix)

    def _listing(self, folder: Path) -> folders.Listing:
        found = folders.listing(folder, None if folder == self.root else folders.MOST_ENTRIES)
        for path, stem in found.files.items():
            self.file_words.update([stem, path.name, *path.stem.split("_")])
        self.words.update([folder.name], (path.name for path in found.folders))
        return found

    def _entries(self, folder: Path) -> dict[Path, str]:
        """Each with the word that names it."""
        found = {}
        with suppress(OSError):
            found = {path: folders.stem(path.name) for path in folder.iterdir()}
        self.words.update(found.values())
        return found

    def _below(self, top: Path, whole: bool) -> tuple[list[Path], list[Path]]:
        """The files that count with a folder, and the folders where only named ones do."""
        waiting, found, mixed, size = [top], list[Path](), list[Path](), 0
        for folder in (folder for folder in waiting if not self.is_left_out(folder)):
            files, subfolders, holds_data, entries = self.listing(folder)
            size += entries
            if size > MOST_BELOW or len(found) > folders.MOST_ENTRIES:
                return [], [top]
            if whole or folder / "__init__.py" in files or not holds_data:
                waiting += (sub for sub in subfolders if sub.name != "__pycache__")
                found += files
            elif files or folder == top:
                mixed.append(folder)
        return found, mixed

    def holds_outputs(self, folder: Path) -> bool:
        return folder.name in folders.OUTPUT_FOLDERS and not (folder / "__init__.py").exists()

    def _is_left_out(self, path: Path) -> bool:
        if not self._left_out.isdisjoint([path, *path.parents]):
            return True
        text = (path.suffix in (".yaml", ".yml") and self.content(path)) or b""
        return any(
            all(re.search(rf'(?m)^(?: ?"{key}"|{key}):'.encode(), text) for key in keys)
            for keys in NO_CODE
        )
