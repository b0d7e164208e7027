"""A run's snapshot, laid out for one attempt as the study folder was, with links to all the rest.

So relative paths to data hold, and no data is copied. The links last only as long as the attempt:
whoever copies results/ must not be led into the data.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import stamp
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import SNAPSHOTS, Snapshot, looks_like_code, paths_in

NEVER_LINKED = ("__pycache__", ".snakemake")
# In a shell's words, what makes the next path a `cwd` or a part of `PYTHONPATH`.
ENTERS = re.compile(r"""(\bcd +|PYTHONPATH=([^=]*:)?)['"]?$""")


class Checkout:
    def __init__(self, run: Run, root: Path, place: Path) -> None:
        """A run without a snapshot uses the study folder as it is."""
        self._root, self._place = root, place
        snapshot = Snapshot("", {}, [], [])
        if run.code:
            if not (found := Snapshot.read(root, run.code["snapshot"])):
                raise UserError(f"its code, {SNAPSHOTS / run.code['snapshot']}, is gone")
            snapshot = found
        places = partial(snapshot.places, root=root)
        self._copies = {p: root / snapshot.copy_of(n) for n in snapshot.files for p in places(n)}
        self._links = {places(a)[-1]: places(b)[-1] for a, b in snapshot.links.items()}
        self._neighbours = [path for name in snapshot.neighbours for path in places(name)]
        self._beside = {path for name in snapshot.beside for path in places(name)}
        above = [root.parent, *(path.parent for path in [*self._copies, *self._neighbours])]
        self._top = Path(os.path.commonpath(above))
        self._folders = {
            folder
            for path in self._copies
            for folder in path.parents
            if folder.is_relative_to(self._top)
        }
        self._imports = [self.folder(root / name) for name in snapshot.imports]

    def folder(self, path: Path) -> Path:
        """For one that a trainer starts in, or imports from."""
        plain = Path(os.path.normpath(path))
        return self._here(plain) if plain in self._folders else path

    def argument(self, text: str) -> str:
        """With each path to code turned to its copy. The study folder itself stays as it is."""
        spans = paths_in(text, lambda path: path in self._copies or path in self._folders)
        for start, end, path in reversed(list(spans)):
            if ENTERS.search(text[:start]) or not self._root.is_relative_to(path):
                text = f"{text[:start]}{self._here(path)}{text[end:]}"
        return text

    def python_path(self, given: str) -> str:
        """Editable packages come after it, as they do in site-packages."""
        parts = (str(self.folder(Path(part))) for part in given.split(os.pathsep) if part)
        return os.pathsep.join(dict.fromkeys([*parts, *map(str, self._imports)]))

    def original(self, path: Path) -> Path:
        """Where the file can be read as the run has it, before anything is laid out."""
        return self._copies.get(Path(os.path.normpath(path)), path)

    @contextmanager
    def laid_out(self) -> Iterator[None]:
        """What the trainer writes beside its code stays, for its next attempt and for the user."""
        self._clear()
        for path, copy in self._copies.items():
            self._here(path).parent.mkdir(parents=True, exist_ok=True)
            self._here(path).unlink(missing_ok=True)
            if path in self._links:
                self._here(path).symlink_to(self._here(self._links[path]))
            else:
                shutil.copy2(copy, self._here(path))
        holders = {path.parent for path in self._copies}
        whole = (f for f in self._folders if f in holders or f.is_relative_to(self._root))
        others = (path for folder in whole for path in _entries(folder))
        # Code that is newer than the snapshot might shadow a module, or be found by a search.
        linked = (path for path in others if path in self._beside or not looks_like_code(path))
        for path in [*linked, *filter(os.path.exists, self._neighbours)]:
            if any(self._here(f).is_symlink() for f in path.parents if f.is_relative_to(self._top)):
                continue  # it is there already, and nothing may be made through a link
            with suppress(FileExistsError):
                self._here(path).parent.mkdir(parents=True, exist_ok=True)
                self._here(path).symlink_to(path)
        try:
            yield
        finally:
            with suppress(OSError):
                self._clear()

    def _here(self, path: Path) -> Path:
        return self._place / path.relative_to(self._top)

    def _clear(self) -> None:
        ours = {self._here(path): stamp(copy) for path, copy in self._copies.items()}
        for folder, folders, files in os.walk(self._place, topdown=False):
            for path in (Path(folder, name) for name in [*folders, *files]):
                if path.is_symlink():  # the trainer may have its own, such as `latest`
                    target = path.readlink()
                    is_ours = path in ours or (target.is_absolute() and target.name == path.name)
                else:
                    is_ours = path.suffix == ".pyc" or ours.get(path, 0) == stamp(path)
                if is_ours:
                    path.unlink()
            with suppress(OSError):
                Path(folder).rmdir()


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):  # a folder outside the study is not there on AWS Batch
        return [path for path in folder.iterdir() if path.name not in NEVER_LINKED]
    return []
