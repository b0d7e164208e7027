"""Finding which of the programs that an attempt started may have read the project unseen.

A Python has *reported* if it loaded our hook. Any other program that can reach the project is
*opaque*: nothing shows what it read.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

from rlgrid.runs.file_kinds import PROGRAMS
from rlgrid.watch.journal import Observations, ProgramStart
from rlgrid.watch.named_files import named_paths, text_of

PYTHON = re.compile(r"(.*/)?(python|pypy)[\d.]*")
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


class Programs:
    def __init__(self, seen: Observations, root: Path, is_ignored: Callable[[Path], bool]) -> None:
        """`is_ignored` tells whether a path is the job's own, or installed."""
        self._seen = seen
        self._root = root
        self._is_ignored = is_ignored

    @cached_property
    def opaque(self) -> list[ProgramStart]:
        """The commands that can reach the project, and are not just a Python that reported."""
        return [start for start in self._seen.starts if self._is_opaque(start)]

    def launcher_files(self, start: ProgramStart) -> list[Path]:
        """Return the files named before a Python's script, as in `uv run --env-file .env a.py`."""
        words = start.words[: self._script_position(start) or 0]
        named = named_paths((word for word in words if not PYTHON.fullmatch(word)), start.cwd)
        return [path for path in named if path.is_file() and not self._is_ignored(path)]

    def scripts(self, files: Iterable[str]) -> list[str]:
        """Return the opaque commands, the text of each of `files` that they name, and so on."""
        texts = [" ".join(start.words) for start in self.opaque]
        waiting = {
            path: path.rpartition("/")[2] for path in files if not path.endswith((".py", "/"))
        }
        for text in texts:  # it grows meanwhile
            if re.search(r"\bmake\b", text):
                text += " Makefile"
            for path in [path for path, name in waiting.items() if name in text]:
                del waiting[path]
                texts.append(text_of(path))
        return texts

    def study_files_in(self, scripts: list[str]) -> tuple[set[str], set[str]]:
        """Return the study folder's files that the scripts name, and those that they write to."""
        read: set[str] = set()
        written: set[str] = set()
        for redirection, name in chain.from_iterable(map(RELATIVE_PATH.findall, scripts)):
            for path in {self._root / name, self._root / name.partition("/")[2]}:
                if os.path.isfile(path) and not self._is_ignored(path):  # noqa: PTH113
                    (written if redirection else read).add(os.path.normpath(path))
        return read, written

    def may_hide_python(self, scripts: list[str]) -> bool:
        """Return whether a Python may have run that did not report."""
        if not (self._seen.pythons and self._seen.is_complete):
            return True
        is_python = any(PYTHON.fullmatch(start.words[0]) for start in self.opaque)
        return is_python or any(map(HIDES_PYTHON.search, scripts))

    def _is_opaque(self, start: ProgramStart) -> bool:
        if self._script_position(start) is not None:
            files = self.launcher_files(start)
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
