"""The files that count for an attempt although none of its Pythons was seen to read them.

Three things read unseen, and each makes more of the snapshot count: a compiled library, another
program, and a Python that did not report.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rlgrid.runs.file_kinds import FOR_LIBRARIES, PROGRAMS, SETTINGS
from rlgrid.runs.snapshot import Snapshot, locate
from rlgrid.watch.journal import Seen, Start
from rlgrid.watch.naming import declared_paths, named_paths
from rlgrid.watch.site.rlgrid_hook.journal import SYSTEM
from rlgrid.watch.walking import files_below, is_prose

PYTHON = re.compile(r"(.*/)?(python|pypy)[\d.]*")
# What keeps a Python from loading our sitecustomize.
HIDES_PYTHON = re.compile(
    r"(?i:python)\S*( +-\w+)* +-[a-zA-Z]*[SIE]\b|\benv +-|\bunset\b.*PYTHONPATH"
    r"|PYTHONPATH *:?= *(?!\S*\$[{(]*PYTHONPATH)|\b(docker|podman|apptainer|singularity|ssh|sudo) "
)
# Libraries start these, to learn about the machine or to send logs.
HARMLESS = {"git", "uname", "lscpu", "nvidia-smi", "ldconfig", "fc-list", "file", "wandb-core"}
HARMLESS |= {"hostname", "nproc", "sysctl", "which", "date", "pip", "ffmpeg", "Xvfb", "gpu_stats"}
INSTALLED = re.compile(rf"^/({SYSTEM.replace(' ', '|')})/(?!src/)|-packages/")
FILE_NAME = re.compile(r"(%\w|\$\w+|[\w-]*)(\.\w+)(?![\w(.])")
LARGEST_TEXT = 2**20


class Unseen:
    """Paths are absolute. That of a folder which counts as a whole ends in a slash."""

    def __init__(self, seen: Seen, snapshot: Snapshot, root: Path, texts: list[str]) -> None:
        """`texts` are the run's env and params, which may name files as its command does."""
        self._seen, self._snapshot, self._root, self._texts = seen, snapshot, root, texts
        self._opaque = [start for start in seen.starts if self._is_opaque(start)]
        self.has_program = bool(self._opaque) or "own library" in seen.libraries
        self.has_program |= not seen.is_complete

    @cached_property
    def files(self) -> set[str]:
        if self.has_program:
            found = {*self._project, *self._below(self._named_folders), *self._named_files}
            if not self.has_hidden_python:
                found = {path for path in found if not path.endswith(".py")}
        elif self._seen.libraries:
            found = self._for_libraries()
        else:  # a launcher may have read one, as with `uv run --env-file .env`
            found = {str(path) for start in self._seen.starts for path in self._launchers(start)}
        return found - self._seen.paths["read"]

    @cached_property
    def named(self) -> set[str]:
        """The files that the commands name."""
        return self.files & self._named_files

    @cached_property
    def has_hidden_python(self) -> bool:
        """Whether one may have run that did not report."""
        return self.has_program and self._hides_python(self._project | self._named_files)

    def listings(self) -> set[str]:
        """A program may look through any subfolder for more files of the kinds that it holds."""
        kinds = {os.path.split(path)[0] + "/*" + _suffix(path) for path in self.files}
        return {
            kind
            for kind in kinds
            if self.has_program
            and _suffix(kind) not in {"", ".py", *self._opened_kinds}
            and not self._root.is_relative_to(Path(kind).parent)
        }

    def _is_opaque(self, start: Start) -> bool:
        """Whether it may read the project's files, and is not just a Python that reported."""
        if (count := self._launcher_words(start)) is not None:
            return any(os.access(p, os.X_OK) or p.name.endswith(PROGRAMS)
                       for p in self._launchers(start, count))  # fmt: skip
        program = start.words[2].split() if start.words[1:2] == ("-c",) else start.words
        if start.by_runner or not program or PYTHON.fullmatch(start.words[0]):
            return True
        named = [start.cwd, *named_paths(start.words, start.cwd)]
        return Path(program[0]).name not in HARMLESS and any(map(self._is_of_project, named))

    def _launcher_words(self, start: Start) -> int | None:
        """How many words come before the script of a Python that reported, as `uv run` does."""
        for script, *arguments in self._seen.pythons:
            at = len(start.words) - len(arguments) - 1 - (script in ("-m", "-c"))
            ends_alike = (
                at >= 0 and list(start.words[len(start.words) - len(arguments) :]) == arguments
            )
            if ends_alike and Path(start.words[at]).name == Path(script).name:
                return at
        return None

    def _launchers(self, start: Start, count: int | None = None) -> list[Path]:
        words = start.words[: count or self._launcher_words(start) or 0]
        named = named_paths((word for word in words if not PYTHON.fullmatch(word)), start.cwd)
        return [path for path in named if path.is_file() and self._is_of_project(path)]

    def _hides_python(self, files: Iterable[str]) -> bool:
        if not (self._seen.pythons and self._seen.is_complete):
            return True
        if any(PYTHON.fullmatch(start.words[0]) for start in self._opaque):
            return True
        lines = [" ".join(start.words) for start in self._opaque]
        return any(map(HIDES_PYTHON.search, self._scripts(lines, files)))

    def _scripts(self, lines: list[str], files: Iterable[str]) -> list[str]:
        """With the text of each script that they name, and so on."""
        waiting = {path for path in files if not path.endswith((".py", "/"))}
        for text in lines:
            is_make = re.search(r"\bmake\b", text)
            named = {p for p in waiting if Path(p).name in text or (is_make and "akefile" in p)}
            waiting -= named
            lines += map(_text, named)
        return lines

    def _for_libraries(self) -> set[str]:
        """To hand a file to a library, the trainer must have its name, or build it, or find it."""
        seen, folders = self._seen, {folder for folder, _ in self._seen.listings}
        near = {*self._below(self._named_folders), *seen.paths["found"]}
        near |= {
            f"{folder}/{name}" for (folder, _), names in seen.listings.items() for name in names
        }
        near = {path for path in near if not path.endswith("/") or path[:-1] not in folders}
        candidates = {
            path
            for path in {*self._project, *near}
            if path.endswith(FOR_LIBRARIES)
            or not (_suffix(path) in {".py", *self._opened_kinds} or is_prose(path))
        }
        found = {path for path in candidates if path in near or path.endswith(FOR_LIBRARIES)}
        found |= self._named_files
        if candidates - found:
            texts = [*self._texts, *(word for start in seen.starts for word in start.words)]
            sources = (p for p in {*seen.inputs, *found} if p.endswith((".py", *SETTINGS)))
            text = "\n".join([*texts, *map(_text, sources)])
            # With no stem, the name is built, as in f"{level}.png".
            names = {(s if s[:1] not in "%$" else "") + x for s, x in FILE_NAME.findall(text)}
            for path in candidates - found:
                name = Path(path).name
                is_named = f"{name}" in text if path.endswith("/") else name in names
                found.update([path] * (is_named or _suffix(path) in names))
        return found

    @cached_property
    def _opened_kinds(self) -> set[str]:
        """If Python has opened one file of a kind, it would have opened the others too."""
        return {_suffix(path) for path in self._seen.paths["read"]} - {""}

    @cached_property
    def _project(self) -> set[str]:
        snapshot = self._snapshot
        return {
            str(locate(name, snapshot.root, self._root)) + "/" * name.endswith("/")
            if name.startswith("/")
            else f"{self._root}/{name}"
            for name in [*snapshot.files, *snapshot.others]
        }

    @cached_property
    def _named(self) -> set[Path]:
        starts = (s for s in self._seen.starts if s.by_runner or s in self._opaque)
        words = (([w for w in s.words if not PYTHON.fullmatch(w)], s.cwd) for s in starts)
        found = {path for own, cwd in words for path in named_paths([*own, *self._texts], cwd)}
        return {path for path in found if not self._is_foreign(path)}

    @cached_property
    def _named_files(self) -> set[str]:
        return {str(path) for path in self._named if path.is_file()}

    @property
    def _named_folders(self) -> list[Path]:
        return [
            path for path in self._named if path.is_dir() and not self._root.is_relative_to(path)
        ]

    def _below(self, folders: list[Path]) -> Iterator[str]:
        written = {*self._seen.outputs, *self._seen.paths["mkdir"]}
        for folder in folders:
            if not any(f"{path}/".startswith(f"{folder}/") for path in written):
                yield from files_below(folder)

    def _is_of_project(self, path: Path) -> bool:
        is_inside = path.is_relative_to(self._root) or str(path) in self._project
        return is_inside and not self._is_foreign(path)

    def _is_foreign(self, path: Path) -> bool:
        """Whether it is the job's own, or installed."""
        if f"{path}/".startswith(self._seen.own):
            return True
        prefix = path.parent.parent
        if path.parent.name == "bin" and any(
            (prefix / m).exists() for m in ("pyvenv.cfg", "conda-meta")
        ):
            return True
        return bool(INSTALLED.search(f"{path}/")) and not path.is_relative_to(self._root)


def declared(patterns: list[str], root: Path) -> tuple[set[str], set[str]]:
    """The files that a trainer's `code` adds, and the listings that would show new ones."""
    files, listings = set[str](), set[str]()
    for pattern in (pattern for pattern in patterns if not pattern.startswith("!")):
        for path in declared_paths(pattern, root):
            below = files_below(path) if path.is_dir() else [str(path)]
            files.update(below)
            if path.is_dir():
                listings.update(f"{Path(file).parent}/*" for file in below)
            elif "*" in Path(pattern).name:
                listings.add(f"{path.parent}/{Path(pattern).name}")
    return files, listings


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1]  # noqa: PTH122 (a Path for each is slow)


def _text(path: str) -> str:
    with suppress(OSError), Path(path).open(errors="replace") as file:
        return file.read(LARGEST_TEXT)
    return ""
