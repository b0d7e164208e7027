"""What a run's settings name: where the search for its code begins."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from rlgrid.code import folders
from rlgrid.code.reading import Names
from rlgrid.runs.command import as_text, fill, param_values, placeholders, templates
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import PROGRAMS, paths_in
from rlgrid.runs.trainer import TrainerSpec

FOR_OUTPUT = re.compile(
    r"(?i)(^|[-_.])(out|output|save|log|results?|dump|export)([-_]?(file|path|dir|to|json))?$"
)
FOR_SETTINGS = re.compile("conf|cfg")


@dataclass
class Start:
    cwd: Path | None = None
    names: Names = field(default_factory=Names)
    files: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)  # those that are named
    searched: set[Path] = field(default_factory=set)  # those that it may import from


class Starts:
    """Those of one trainer's command, or else of its training."""

    def __init__(self, root: Path, trainer: TrainerSpec, command: tuple[str, ...]) -> None:
        self._root, self._cwd = root, trainer["cwd"] or ""
        in_command = ("command", "parent_args", "resume_args")
        words = [*command] or [text for key, text in templates(trainer) if key[-1] in in_command]
        environ = [(key[-1], text) for key, text in templates(trainer) if key[-2:-1] == ["environ"]]
        variables = [text for _, text in environ]
        told = {name for text in [*words, *variables] for name in placeholders(text)}
        if is_built_in := any(word.startswith("rlgrid.trainers.") for word in words):
            words = ["python", "{env}"]
        elif "run_json" in told:
            words = [*words, "{env}", "{algo}", "{model}"]
        self._words = [*words, *variables]
        self._python_path = [text for name, text in environ if name == "PYTHONPATH"]
        self._python_path += ["{root}"] * (is_built_in or "root" in told)
        self.differ_by_seed = any("{seed}" in text and "{root}" in text for text in self._words)
        self._argument, self._places = cache(self._follow), cache(self._where)

    def of(self, run: Run) -> Start:
        values: dict[str, Any] = defaultdict(str, param_values(run.params), root=str(self._root))
        values |= {"env": run.env, "model": run.model, "algo": run.algo}
        values["seed"] = run.seed if self.differ_by_seed else ""
        python_path = tuple(fill(text, values) for text in self._python_path)
        cwd, searched = self._places(fill(self._cwd, values), python_path)
        texts = [None, *(fill(text, values) for text in self._words)]
        arguments = [self._argument(text, before, cwd) for before, text in pairwise(texts)]
        start = Start(cwd, searched=set(searched))
        for value in _values(run.params):
            if isinstance(value, str):
                arguments.append(self._argument(value, "", cwd))
            else:  # as with level=3, for conf/level/3.yaml
                start.names.read.add(as_text(value))
        for argument in arguments:
            start.names.update(argument.names)
            start.files |= argument.files
            start.folders |= argument.folders
            start.searched |= argument.searched
        return start

    def _where(self, cwd: str, python_path: tuple[str, ...]) -> tuple[Path | None, list[Path]]:
        parts = ["", *(part for text in python_path for part in text.split(os.pathsep))]
        places = [Path(os.path.normpath(Path(cwd, part))) for part in parts]
        return places[0] if places[0].is_absolute() else None, list(
            filter(Path.is_absolute, places)
        )

    def _follow(self, text: str, before: str | None, cwd: Path | None) -> Start:
        """Nothing comes `before` the program."""
        found, root, (key, equals, value) = Start(), self._root, text.partition("=")
        flag = before if before and before.startswith("-") and not text.startswith("-") else ""
        if before == "-m":
            found.names.imported.update([*text.split("."), "__main__"])
            return found
        place = (value or text).removeprefix(str(root))
        is_place = "/" in place and " " not in place and Path(place).suffix not in PROGRAMS
        if is_place and FOR_OUTPUT.search(key if equals else flag):
            found.names.add(place, "written")
            return found
        found.names.mentioned.update(re.findall(r"\.\./([\w-]+)", text))
        if cwd and "/" in text and not text.startswith("/") and exists(cwd / text):
            text = str(cwd / text)
        for start, end, path in reversed(list(paths_in(text, exists))):
            text = f"{text[:start]} {text[end:]}"
            if path.is_dir():
                is_ours = path.is_relative_to(root) or FOR_SETTINGS.search(key if equals else flag)
                if is_ours and not root.is_relative_to(path):
                    found.folders.add(path)
            elif (before is None or folders.is_code(path)) and not folders.is_installed(path):
                found.files.add(path)
                found.searched = {
                    f for f in path.parents if f.is_relative_to(root)
                } | found.searched
                found.searched.add(path.parent)
        found.names.add(re.sub(r"^--?[\w.-]+", "", text))
        return found


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (it also answers for a text that is too long)


def _values(value: Any) -> Iterator[str | int]:
    """Those of the params that may name a file. A key does if it is a wrapper's import path."""
    if isinstance(value, dict):
        yield from (key for key in value if "." in key)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _values(item)
    elif isinstance(value, str | int):
        yield value
