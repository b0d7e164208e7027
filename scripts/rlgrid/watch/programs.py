"""Which of the programs that an attempt started may have read the project unseen."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from rlgrid.runs.file_kinds import PROGRAMS
from rlgrid.watch.journal import Seen, Start
from rlgrid.watch.naming import named_paths, text_of

PYTHON = re.compile(r"(.*/)?(python|pypy)[\d.]*")
# What keeps a Python from loading our sitecustomize.
HIDES_PYTHON = re.compile(
    r"(?i:python)\S*( +-\w+)* +-[a-zA-Z]*[SIE]|\benv +-|\bunset\b.*PYTHONPATH"
    r"|PYTHONPATH *:?= *(?!\S*\$[{(]*PYTHONPATH)|\b(docker|podman|apptainer|singularity|ssh|sudo) "
)
# Its first part may be a variable, and a redirection may come before it.
RELATIVE_PATH = re.compile(r"""((?<![-=])>|\btee(?: -a)?)? *["'$/{}]*([\w.-][\w./{}-]*\.\w+)""")
# Libraries start these, to learn about the machine or to send logs.
HARMLESS = {"git", "uname", "lscpu", "nvidia-smi", "ldconfig", "fc-list", "file", "wandb-core"}
HARMLESS |= {"hostname", "nproc", "sysctl", "which", "date", "pip", "ffmpeg", "Xvfb", "gpu_stats"}


class Programs:
    def __init__(self, seen: Seen, root: Path, is_foreign: Callable[[Path], bool]) -> None:
        """`is_foreign` tells the job's own files, and installed ones."""
        self._seen, self._root, self._is_foreign = seen, root, is_foreign

    @cached_property
    def opaque(self) -> list[Start]:
        """Those that can reach the project, and are not just a Python that reported."""
        return [start for start in self._seen.starts if self._is_opaque(start)]

    def launcher_files(self, start: Start) -> list[Path]:
        """Those named ahead of a Python that reported, as in `uv run --env-file .env train.py`."""
        words = start.words[: self._script_position(start) or 0]
        named = named_paths((word for word in words if not PYTHON.fullmatch(word)), start.cwd)
        return [path for path in named if path.is_file() and not self._is_foreign(path)]

    def scripts(self, files: Iterable[str]) -> list[str]:
        """The opaque commands, the text of each of `files` that they name, and so on."""
        texts = [" ".join(start.words) for start in self.opaque]
        waiting = {
            path: path.rpartition("/")[2] for path in files if not path.endswith((".py", "/"))
        }
        for text in texts:
            text += " Makefile" * bool(re.search(r"\bmake\b", text))
            for path in [path for path, name in waiting.items() if name in text]:
                del waiting[path]
                texts.append(text_of(path))
        return texts

    def spelled_out(self, scripts: list[str]) -> tuple[set[str], set[str]]:
        """The files of the study folder that the scripts name, and those that they write to."""
        read, written = set[str](), set[str]()
        for redirection, name in (
            found for text in scripts for found in RELATIVE_PATH.findall(text)
        ):
            for path in {self._root / name, self._root / name.partition("/")[2]}:
                if os.path.isfile(path) and not self._is_foreign(path):  # noqa: PTH113
                    (written if redirection else read).add(os.path.normpath(path))
        return read, written

    def may_hide_python(self, scripts: list[str]) -> bool:
        if not (self._seen.pythons and self._seen.is_complete):
            return True
        is_python = any(PYTHON.fullmatch(start.words[0]) for start in self.opaque)
        return is_python or any(map(HIDES_PYTHON.search, scripts))

    def _is_opaque(self, start: Start) -> bool:
        if self._script_position(start) is not None:
            files = self.launcher_files(start)
            return any(os.access(path, os.X_OK) or path.name.endswith(PROGRAMS) for path in files)
        if start.by_runner or PYTHON.fullmatch(start.words[0]):
            return True
        is_line = start.words[1:2] == ("-c",)
        commands = (
            re.split(r"[;&|\n`(]+(?!\d)", " ".join(start.words[2:])) if is_line else start.words[:1]
        )
        if {Path(command.split()[0]).name for command in commands if command.strip()} <= HARMLESS:
            return False
        named = [start.cwd, *named_paths(start.words, start.cwd)]
        own = (path for path in named if not self._is_foreign(path))
        return any(path.is_file() or path.is_relative_to(self._root) for path in own)

    def _script_position(self, start: Start) -> int | None:
        """Where the command's words become the `sys.argv` of a Python that reported."""
        for script, *arguments in self._seen.pythons:
            end = len(start.words) - len(arguments)
            is_option = script in ("-m", "-c")  # then a module or a program follows
            if (at := end - 1 - is_option) >= 0 and list(start.words[end:]) == arguments:
                name = rf"-\w*{script[-1]}" if is_option else re.escape(Path(script).name)
                if re.fullmatch(name, Path(start.words[at]).name):
                    return at
        return None
