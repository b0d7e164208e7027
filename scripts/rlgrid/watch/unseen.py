"""The files that count for an attempt although none of its Pythons was seen to read them.

Three things read unseen, and each makes more of the project count: a compiled library, another
program, and a Python that did not report. A Python has *reported* if it loaded our hook. Any other
program that can reach the project is *opaque*: nothing shows what it read.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, filterfalse
from pathlib import Path

from rlgrid.runs.file_kinds import FOR_LIBRARIES, PROGRAMS, SHARDS, is_code
from rlgrid.runs.snapshot import Snapshot, locate
from rlgrid.watch.journal import Observations, ProgramStart
from rlgrid.watch.project_files import (
    PYTHON,
    files_below,
    is_installed,
    is_prose,
    is_within,
    named_paths,
    text_of,
)
from rlgrid.watch.site.rlgrid_hook.journal import is_scratch

# A file's name. Its stem is empty or a placeholder if the name is built, as in f"{level}.png".
FILE_NAME = re.compile(r"(?:%\w|\$\w+|([\w-]*))(\.\w+)(?![\w(.])")
ABSOLUTE_PATH = re.compile(r"(?<![\w.:/})-])(?:~|/[\w.-]+)(?:/[\w.-]+)+")
# What keeps a Python from loading our sitecustomize.
HIDES_PYTHON = re.compile(
    r"(?i:python)\S*( +-\w+)* +-[a-zA-Z]*[SIE]|\benv +-|\bunset\b.*PYTHONPATH"
    r"|PYTHONPATH *:?= *(?!\S*\$[{(]*PYTHONPATH)|\b(docker|podman|apptainer|singularity|ssh|sudo) "
)
# A path in a script. Its first part may be a variable, and a redirection may come before it.
RELATIVE_PATH = re.compile(r"""((?<![-=])>|\btee(?: -a)?)? *["'$/{}]*([\w.-][\w./{}-]*\.\w+)""")
# Libraries start these, to learn about the machine or to send logs.
HARMLESS = {"git", "uname", "lscpu", "nvidia-smi", "ldconfig", "fc-list", "file", "wandb-core"}
HARMLESS |= {"hostname", "nproc", "sysctl", "which", "date", "pip", "ffmpeg", "Xvfb", "gpu_stats"}


class UnseenReads:
    """Guesses what an attempt read unseen. Paths are absolute; a whole folder's ends in a slash."""

    def __init__(
        self, seen: Observations, snapshot: Snapshot, root: Path, settings: list[str]
    ) -> None:
        """`settings` are the run's env, params and variables, which may name files too."""
        self._seen = seen
        self._snapshot = snapshot
        self._root = root
        self._settings = settings
        self._opaque = [start for start in seen.starts if self._is_opaque(start)]
        has_own_library = "own library" in seen.libraries
        self._has_program = bool(self._opaque) or has_own_library or not seen.is_complete

    @cached_property
    def files(self) -> set[str]:
        if self._has_program:  # an opaque one, the user's own library, or a gap in the journal
            found = self._for_programs()
        elif self._seen.libraries:
            found = self._for_libraries()
        else:
            launched = map(self._launcher_files, self._seen.starts)
            found = {str(path) for paths in launched for path in paths}
        return found - self._seen.paths["read"]

    @property
    def named(self) -> set[str]:
        """The members of `files` that a command names."""
        return self.files & self._named_files if self.files else set()

    @cached_property
    def has_hidden_python(self) -> bool:
        """Whether a Python may have run without reporting, so that .py files count too."""
        if not self._has_program:
            return False
        if not (self._seen.pythons and self._seen.is_complete):
            return True
        is_python = any(PYTHON.fullmatch(start.words[0]) for start in self._opaque)
        return is_python or any(map(HIDES_PYTHON.search, self._scripts))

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
        found |= self._files_by_absolute_path([*self._scripts, self._source])
        # The snapshot leaves out what looks like an output, but a script may name one.
        written = set()
        for redirection, name in chain.from_iterable(map(RELATIVE_PATH.findall, self._scripts)):
            for path in {self._root / name, self._root / name.partition("/")[2]}:
                if os.path.isfile(path) and not self._is_ignored(path):  # noqa: PTH113
                    file = os.path.normpath(path)
                    if redirection:
                        written.add(file)
                    elif not (is_prose(file) or is_code(file)):
                        found.add(file)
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
        return found | self._files_by_absolute_path([text])

    def _files_by_absolute_path(self, texts: Iterable[str]) -> set[str]:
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
        code = map(text_of, filter(is_code, self._seen.inputs))
        return "\n".join([*words, *self._settings, *code])

    @cached_property
    def _scripts(self) -> list[str]:
        """The opaque commands, the text of each file that they name, and so on."""
        texts = [" ".join(start.words) for start in self._opaque]
        files = self._project | self._named_files
        waiting = {p: p.rpartition("/")[2] for p in files if not p.endswith((".py", "/"))}
        for text in texts:  # the loop appends to this list, and so follows names in turn
            if re.search(r"\bmake\b", text):
                text += " Makefile"
            for path in [path for path, name in waiting.items() if name in text]:
                del waiting[path]
                texts.append(text_of(path))
        return texts

    @cached_property
    def _opened_kinds(self) -> set[str]:
        """The suffixes of the files that Python opened. Unopened files of these count as unread."""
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
            if start.by_runner or start in self._opaque:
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
                yield from filterfalse(self._is_scratch, files_below(folder))

    def _is_opaque(self, start: ProgramStart) -> bool:
        """Return whether a command can reach the project, and is not just a reporting Python."""
        if self._script_position(start) is not None:  # it reported, but its launcher may be opaque
            files = self._launcher_files(start)
            return any(os.access(path, os.X_OK) or path.name.endswith(PROGRAMS) for path in files)
        if start.by_runner or PYTHON.fullmatch(start.words[0]):
            return True
        commands: Sequence[str] = start.words[:1]
        if start.words[1:2] == ("-c",):  # a shell's line
            commands = re.split(r"[;&|\n`(]+(?!\d)", " ".join(start.words[2:]))
        if {Path(command.split()[0]).name for command in commands if command.strip()} <= HARMLESS:
            return False
        named = [start.cwd, *named_paths(start.words, start.cwd)]
        own = (path for path in named if not self._is_ignored(path))
        return any(path.is_file() or path.is_relative_to(self._root) for path in own)

    def _script_position(self, start: ProgramStart) -> int | None:
        """Return the index at which a command becomes the `sys.argv` of a Python that reported."""
        for script, *arguments in self._seen.pythons:
            end = len(start.words) - len(arguments)
            is_option = script in ("-m", "-c")  # then a module or a program follows
            at = end - 2 if is_option else end - 1
            if at >= 0 and list(start.words[end:]) == arguments:
                name = rf"-\w*{script[-1]}" if is_option else re.escape(Path(script).name)
                if re.fullmatch(name, Path(start.words[at]).name):
                    return at
        return None

    def _launcher_files(self, start: ProgramStart) -> list[Path]:
        """Return the files named before a Python's script, as in `uv run --env-file .env a.py`."""
        words = start.words[: self._script_position(start) or 0]
        named = named_paths((word for word in words if not PYTHON.fullmatch(word)), start.cwd)
        return [path for path in named if path.is_file() and not self._is_ignored(path)]

    def _is_ignored(self, path: Path) -> bool:
        """Return whether a path is the job's own, a library's scratch, or installed."""
        is_own = f"{path}/".startswith(self._seen.own)
        return is_own or self._is_scratch(str(path)) or is_installed(path, self._root)

    def _is_scratch(self, path: str) -> bool:
        return is_scratch(path) and not is_within(path, self._root)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1]  # noqa: PTH122 (a Path for each is slow)
