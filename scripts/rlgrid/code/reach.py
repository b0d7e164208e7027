"""The files that a command can reach, by every name in its settings and in the code so far.

In doubt, a file counts. docs/code.md has the rules.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any

from rlgrid.code import folders
from rlgrid.code.files import Files
from rlgrid.code.reading import SETTINGS, Names
from rlgrid.runs.command import fill, param_values, placeholders, templates
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import name_of, paths_in

MOST_FOLDERS = 2000  # below one that is named; data may be split into millions


class Reach:
    def __init__(self, code: Files, run: Run, words: list[str]) -> None:
        """`words` are those of the command, and of all that may be added to it."""
        self._code, self._root, self._trainer = code, code.root, run.trainer
        self.files: set[Path] = set()
        # The others are only named by some text, and so might be files that the trainer writes.
        self.certain: set[Path] = set()
        self.names = Names()
        self._given = Names()  # by the run's settings
        self._chosen = Names()  # by those, or by files of settings
        self._searched: set[Path] = set()
        self._opened: set[Path] = set()
        self._dormant: set[Path] = set()  # the Python files in folders that are only mentioned
        self._runs_programs = False
        self._editable = code.editable_folders(run.trainer)
        self._start(run, words)
        while self._grow():
            pass

    @property
    def imports(self) -> list[Path]:
        return [f for f in self._editable if any(path.is_relative_to(f) for path in self.files)]

    def _start(self, run: Run, words: list[str]) -> None:
        trainer, root = run.trainer, self._root
        environ = [(key[-1], text) for key, text in templates(trainer) if key[-2:-1] == ["environ"]]
        variables = [text for _, text in environ]
        told = {name for text in [*words, *variables] for name in placeholders(text)}
        values: dict[str, Any] = defaultdict(str, param_values(run.params), root=str(root))
        values |= {"env": run.env, "model": run.model, "algo": run.algo, "seed": run.seed}
        cwd = Path(os.path.normpath(fill(trainer["cwd"] or "", values)))
        is_built_in = any(word.startswith("rlgrid.trainers.") for word in words)
        if is_built_in:
            words = ["python", "{env}"]
        elif "run_json" in told:
            words = [*words, "{env}", "{algo}", "{model}"]
        if is_built_in or "root" in told:
            self._searched.add(root)
        if cwd.is_absolute():
            self._searched.add(cwd)
        for name, text in environ:
            if name == "PYTHONPATH":
                self._searched.update(cwd / part for part in fill(text, values).split(os.pathsep))
        self._searched = {Path(os.path.normpath(f)) for f in self._searched if f.is_absolute()}
        texts = [fill(text, values) for text in [*words, *variables]]
        self._follow_argument(texts[0], cwd, is_program=True)
        for before, text in pairwise(texts):
            self._follow_argument(text, cwd, is_module=before == "-m")
        for text in _texts(run.params):
            self._follow_argument(text, cwd)
        for pattern in (p for p in trainer.get("code", []) if not p.startswith("!")):
            for path in self._code.matching(pattern):
                self._add_all(path, whole=True) if path.is_dir() else self._add(path, True)

    def _follow_argument(
        self, text: str, cwd: Path, is_program: bool = False, is_module: bool = False
    ) -> None:
        if is_module:
            self.names.imported.update(text.split("."))
            return
        if cwd.is_absolute() and "/" in text and not text.startswith("/") and _exists(cwd / text):
            text = str(cwd / text)
        for start, end, path in reversed(list(paths_in(text, _exists))):
            text = f"{text[:start]} {text[end:]}"
            if path.is_dir():
                if path != self._root and path.is_relative_to(self._root):
                    self._add_all(path)
            elif (is_program or folders.is_code(path)) and not folders.is_installed(path):
                self._add(path, certain=path.suffix not in SETTINGS)
                inside = (folder for folder in path.parents if folder.is_relative_to(self._root))
                self._searched.update([path.parent, *inside])
        without_keys = re.sub(r"^--?[\w.-]+", "", text)
        self._chosen.add(without_keys)
        self._given.add(without_keys)
        self.names.add(without_keys)

    def _grow(self) -> bool:
        before = len(self.files), len(self._searched), len(self._dormant)
        imported, mentioned = self.names.imported, self.names.mentioned
        runnable = imported | self._given.mentioned | (mentioned if self._runs_programs else set())
        for folder in [*self._searched, *self._editable]:
            files, subfolders, _ = self._code.listing(folder)
            is_own = folder in self._searched  # a package's repository holds much else
            for path in files:
                stem = folder.name if path.stem == "__init__" else path.name.partition(".")[0]
                if path.suffix == ".py" and stem in (runnable if is_own else imported):
                    self._add(path, certain=stem in imported)
                elif path.suffix != ".py" and is_own and stem in mentioned:
                    self._add(path)
            for path in subfolders:
                if is_own and path.name in mentioned:
                    self._add_all(path)
                if path.name in imported and path.name not in folders.OUTPUT_FOLDERS:
                    self._searched.add(path)
        for path in list(self._dormant):
            if self._runs_programs or path.stem in runnable:
                self._add(path)
        self.certain.update(path for path in self.files if path.stem in self._chosen.mentioned)
        return before != (len(self.files), len(self._searched), len(self._dormant))

    def _add(self, path: Path, certain: bool = False) -> None:
        if certain:
            self.certain.add(path)
        if path in self.files or not self.counts(path) or not (found := self._code.read(path)):
            return
        self.files.add(path)
        self._runs_programs |= found.runs_programs
        self.names.update(found.names)
        if path.suffix in SETTINGS:
            self._chosen.update(found.names)
        if found.extends_path:
            self._searched.update([path.parent.parent, *self._code.listing(path.parent).folders])
        if found.finds_modules and path.parent != self._root:
            self._add_all(path.parent, whole=True)
        elif found.finds_modules:  # as in import_module(f"{algo}_agent")
            for module in self._code.listing(path.parent).files:
                if self._chosen.mentioned & set(module.stem.split("_")):
                    self._add(module)

    def _add_all(self, top: Path, whole: bool = False) -> None:
        """Beside data, and in a folder of outputs, only files that are named count."""
        waiting = [top]
        for count, folder in enumerate(waiting):
            if count > MOST_FOLDERS:
                return
            if (folder in self._opened and not whole) or not self.counts(folder):
                continue
            self._opened.add(folder)
            files, subfolders, holds_data = self._code.listing(folder)
            is_package = folder / "__init__.py" in files
            if whole or is_package or not (holds_data or folder.name in folders.OUTPUT_FOLDERS):
                waiting += subfolders
                for path in files:
                    self._add(path) if whole or path.suffix != ".py" else self._dormant.add(path)
            elif folder == top and folder.name not in folders.OUTPUT_FOLDERS:
                self._searched.add(folder)

    def counts(self, path: Path) -> bool:
        name = name_of(path, self._root)
        return not (
            self._code.is_left_out(path) or is_excluded(name, self._trainer.get("code", []))
        )


def is_excluded(name: str, patterns: list[str]) -> bool:
    """By a trainer's `code`."""
    excluded = (
        pattern[1:].removeprefix("./").rstrip("/") for pattern in patterns if pattern[0] == "!"
    )
    return any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in excluded)


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (it also answers for a text that is too long)


def _texts(value: Any) -> Iterator[str]:
    """Those of the params. A key counts where it is a wrapper's import path."""
    if isinstance(value, dict):
        yield from (key for key in value if "." in key)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value
