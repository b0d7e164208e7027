"""The files that count for an attempt although none of its Pythons was seen to read them.

Three things read unseen, and each makes more of the project count: a compiled library, another
program, and a Python that did not report.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from rlgrid.runs.file_kinds import FOR_LIBRARIES, SHARDS, is_code
from rlgrid.runs.snapshot import Snapshot, locate
from rlgrid.watch.journal import Observations
from rlgrid.watch.named_files import is_installed, named_paths, text_of
from rlgrid.watch.programs import PYTHON, Programs
from rlgrid.watch.project_files import files_below, is_prose, is_within

# A file's name. Its stem is empty or a placeholder if the name is built, as in f"{level}.png".
FILE_NAME = re.compile(r"(?:%\w|\$\w+|([\w-]*))(\.\w+)(?![\w(.])")
ABSOLUTE_PATH = re.compile(r"(?<![\w.:/})-])(?:~|/[\w.-]+)(?:/[\w.-]+)+")


class UnseenReads:
    """What an attempt may have read unseen.

    Paths are absolute. That of a folder which counts as a whole ends in a slash.
    """

    def __init__(
        self, seen: Observations, snapshot: Snapshot, root: Path, settings: list[str]
    ) -> None:
        """`settings` are the run's env, params and variables, which may name files too."""
        self._seen = seen
        self._snapshot = snapshot
        self._root = root
        self._settings = settings
        self._programs = Programs(seen, root, self._is_ignored)
        has_own_library = "own library" in seen.libraries
        self._has_program = bool(self._programs.opaque) or has_own_library or not seen.is_complete

    @cached_property
    def files(self) -> set[str]:
        if self._has_program:
            found = self._for_programs()
        elif self._seen.libraries:
            found = self._for_libraries()
        else:
            launched = map(self._programs.launcher_files, self._seen.starts)
            found = {str(path) for paths in launched for path in paths}
        return found - self._seen.paths["read"]

    @property
    def named(self) -> set[str]:
        """The members of `files` that a command names."""
        return self.files & self._named_files if self.files else set()

    @cached_property
    def has_hidden_python(self) -> bool:
        """Whether a Python may have run that did not report."""
        return self._has_program and self._programs.may_hide_python(self._scripts)

    @property
    def has_unknown_packages(self) -> bool:
        """Whether a Python that did not report is likely, which may have used any package."""
        return self.has_hidden_python and any("python" in text.lower() for text in self._scripts)

    def listings(self) -> set[str]:
        """Return globs for the subfolders in which the attempt may have looked for more files."""
        found = set()
        for path in self.files:
            folder = path.rpartition("/")[0]
            suffix = _suffix(path)
            is_given = path in self._in_named_folders
            may_list = self._has_program or is_given or suffix in SHARDS
            is_subfolder = not is_within(self._root, folder)
            if may_list and is_subfolder and suffix not in {"", ".py", *self._opened_kinds}:
                found.add(f"{folder}/*{suffix}")
            if is_given:
                above = (top for top in Path(path).parents if self._is_in_named_folder(top))
                found.update(f"{top}/**" for top in above)
        return found

    def _for_programs(self) -> set[str]:
        """Return the files that an opaque program may have read: nearly all that it can find."""
        found = self._project | self._named_files | self._in_named_folders
        found |= self._outside_files_in([*self._scripts, self._source])
        # The snapshot leaves out what looks like an output, but a script may name one.
        named, written = self._programs.study_files_in(self._scripts)
        found |= {path for path in named if not (is_prose(path) or is_code(path))}
        found -= written
        if self.has_hidden_python:
            return found
        return {path for path in found if not path.endswith(".py")}

    def _for_libraries(self) -> set[str]:
        """Return the files that a compiled library may have read.

        To hand a file to a library, the trainer must be given its name, spell it out or find it.
        """
        seen = self._seen
        listed = (f"{top}/{name}" for (top, _), names in seen.listings.items() for name in names)
        near = {path for path in listed if not path.endswith("/")}
        near |= self._in_named_folders | seen.paths["found"]
        possible = {
            path
            for path in self._project | near
            if path.endswith(FOR_LIBRARIES)
            or not (_suffix(path) in {".py", *self._opened_kinds} or is_prose(path))
        }
        found = {path for path in possible if path in near or path.endswith(FOR_LIBRARIES)}
        found |= self._named_files
        text = "\n".join([self._source, *map(text_of, filter(is_code, found))])
        names = {"".join(parts) for parts in FILE_NAME.findall(text)} if possible - found else ()
        for path in possible - found:
            name = Path(path).name
            is_spelled = name in text if path.endswith("/") else name in names
            if is_spelled or _suffix(path) in names:
                found.add(path)
        return found | self._outside_files_in([text])

    def _outside_files_in(self, texts: Iterable[str]) -> set[str]:
        """Return the files that the texts name by an absolute path, or by that of their folder."""
        spelled = {found for text in texts for found in ABSOLUTE_PATH.findall(text)}
        paths = [Path(os.path.normpath(os.path.expanduser(path))) for path in spelled]  # noqa: PTH111 (it never fails)
        paths = [p for p in paths if os.access(p, os.R_OK) and not self._is_ignored(p)]
        inside = (file for file in self._below(paths) if file.endswith(FOR_LIBRARIES))
        return {*inside, *(str(p) for p in paths if p.is_file() and not is_prose(str(p)))}

    @cached_property
    def _source(self) -> str:
        """The commands and settings, and the code that Python read."""
        words = [word for start in self._seen.starts for word in start.words]
        return "\n".join(
            [*words, *self._settings, *map(text_of, filter(is_code, self._seen.inputs))]
        )

    @cached_property
    def _scripts(self) -> list[str]:
        return self._programs.scripts(self._project | self._named_files)

    @cached_property
    def _opened_kinds(self) -> set[str]:
        """The suffixes of the files that Python opened. It would have opened any others too."""
        return {_suffix(path) for path in self._seen.paths["read"]} - {""}

    @cached_property
    def _project(self) -> set[str]:
        """All files that the snapshot lists, at their present paths."""
        snapshot = self._snapshot
        found = set()
        for name in [*snapshot.files, *snapshot.others]:
            if name.startswith("/"):
                path = locate(name, snapshot.root, self._root)
                found.add(f"{path}/" if name.endswith("/") else str(path))
            else:
                found.add(f"{self._root}/{name}")
        return found

    @cached_property
    def _named(self) -> set[Path]:
        """The files and folders named by the settings, the runner's commands and opaque ones."""
        found = set[Path]()
        for start in self._seen.starts:
            if start.by_runner or start in self._programs.opaque:
                words = [word for word in start.words if not PYTHON.fullmatch(word)]
                found.update(named_paths([*words, *self._settings], start.cwd))
        return {path for path in found if not self._is_ignored(path)}

    @cached_property
    def _named_files(self) -> set[str]:
        return {str(path) for path in self._named if path.is_file()}

    @cached_property
    def _in_named_folders(self) -> set[str]:
        return set(self._below(self._named))

    def _is_in_named_folder(self, path: Path) -> bool:
        return not self._root.is_relative_to(path) and any(map(path.is_relative_to, self._named))

    def _below(self, paths: Iterable[Path]) -> Iterator[str]:
        """Yield the files below folders, unless one holds the study or is written into."""
        written = {str(self._root), *self._seen.outputs, *self._seen.paths["mkdir"]}
        for folder in filter(Path.is_dir, paths):
            if not any(f"{path}/".startswith(f"{folder}/".replace("//", "/")) for path in written):
                yield from files_below(folder)

    def _is_ignored(self, path: Path) -> bool:
        """Return whether a path is the job's own, or installed."""
        return f"{path}/".startswith(self._seen.own) or is_installed(path, self._root)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1]  # noqa: PTH122 (a Path for each is slow)
