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
from rlgrid.code.reading import Names, Reading
from rlgrid.runs.command import as_text, fill, param_values, placeholders, templates
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import SETTINGS, name_of, paths_in

FOR_OUTPUT = re.compile(
    r"(?i)(^|[-_.])(out|output|save|log|results?|dump|export)([-_]?(file|path|dir|to|json))?$"
)


class Reach:
    def __init__(self, code: Files, run: Run, words: list[str]) -> None:
        """`words` are those of the command, and of all that may be added to it."""
        self._code, self._root, self.trainer = code, code.root, run.trainer
        self._run = run.id
        self.files: set[Path] = set()
        self.links: dict[Path, Path] = {}  # those of the files that are links, with their targets
        self.neighbours: set[Path] = set()  # what the code names above itself, such as ../data
        self._declared: set[Path] = set()  # by the trainer's `code`
        self._arguments: set[Path] = set()
        self.names = Names()
        self._given = Names()  # by the run's settings
        self._chosen = Names()  # by those, or by files of settings
        self._searched: set[Path] = set()
        self._opened: set[tuple[Path, bool]] = set()
        self._above: dict[Path, bool] = {}  # each with whether code may be imported from there
        self._suspects: set[Path] = set()  # they may be outputs, which only all the code can tell
        self._dormant: set[Path] = set()  # the Python files in folders that are only mentioned
        self._runs_programs = False
        self._editable, self._aliases = code.editable(run.trainer)
        self._start(run, words)
        while self._grow() or self._clear_suspects():
            pass

    @property
    def imports(self) -> list[Path]:
        return [f for f in self._editable if any(path.is_relative_to(f) for path in self.files)]

    def writes(self, path: Path) -> bool:
        return path not in self.files and self._code.outputs.includes(path, self.names, self._run)

    def asks_for(self, path: Path) -> bool:
        """If the command names a file, and did without it, that is where the trainer writes."""
        return path in self._declared or (self.names.ask_for(path) and path not in self._arguments)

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
            self._above[cwd.parent] = False
        for name, text in environ:
            if name == "PYTHONPATH":
                self._searched.update(cwd / part for part in fill(text, values).split(os.pathsep))
        self._searched = {Path(os.path.normpath(f)) for f in self._searched if f.is_absolute()}
        texts = [fill(text, values) for text in [*words, *variables]]
        self._follow_argument(texts[0], cwd, is_program=True)
        for before, text in pairwise(texts):
            key, equals, value = text.partition("=")
            if FOR_OUTPUT.search(key if equals else before if before.startswith("-") else ""):
                self.names.add((value or text).removeprefix(str(root)), "written")
            else:
                self._follow_argument(text, cwd, is_module=before == "-m")
        for text in texts_of(run.params):
            self._follow_argument(text, cwd)
        for pattern in (p for p in trainer.get("code", []) if not p.startswith("!")):
            for path in self._code.matching(pattern):
                self._declared.update(self._code.below(path, True)[0] if path.is_dir() else [path])
        for path in self._declared:
            self._add(path, certain=True)

    def _follow_argument(
        self, text: str, cwd: Path, is_program: bool = False, is_module: bool = False
    ) -> None:
        if is_module:
            self.names.imported.update([*text.split("."), "__main__"])
            return
        if cwd.is_absolute() and "/" in text and not text.startswith("/") and _exists(cwd / text):
            text = str(cwd / text)
        for start, end, path in reversed(list(paths_in(text, _exists))):
            text = f"{text[:start]} {text[end:]}"
            if path.is_dir():
                if not (self._root.is_relative_to(path) or folders.is_installed(path / "file")):
                    self._add_all(path)
                    self.names.mentioned.add(path.name)
            elif (is_program or folders.is_code(path)) and not folders.is_installed(path):
                self._arguments.add(path)
                self._add(path, certain=True)
                inside = (folder for folder in path.parents if folder.is_relative_to(self._root))
                self._searched.update([path.parent, *inside])
        without_keys = re.sub(r"^--?[\w.-]+", "", text)
        self._chosen.add(without_keys)
        self._given.add(without_keys)
        self.names.add(without_keys)

    def _grow(self) -> bool:
        before = self._extent()
        imported, mentioned = self.names.imported, self.names.mentioned
        called = self._given.mentioned | (mentioned if self._runs_programs else set())
        for name in self._aliases.keys() & (called | imported):
            imported.update(self._aliases[name])
        runnable, named = imported | called, mentioned | self.names.listed
        for folder in [*self._searched, *self._editable]:
            files, subfolders, *_ = self._code.listing(folder)
            is_own = folder in self._searched  # a package's repository holds much else
            modules = runnable if is_own else imported | self._chosen.mentioned
            for path in files:
                stem = folder.name if path.stem == "__init__" else path.name.partition(".")[0]
                if path.suffix != ".py":
                    if is_own and stem in mentioned:
                        self._add(path)
                elif stem in modules or path.stem == "__init__" or self.names.look_for(path):
                    self._add(path, certain=stem in imported)
            for path in subfolders:
                if path.name in named and (is_own or path / "__init__.py" in self.files):
                    self._add_all(path)
                is_chosen = path.name in self._chosen.mentioned and (path / "__init__.py").exists()
                if (path.name in imported or is_chosen) and not self._code.holds_outputs(path):
                    self._searched.add(path)
        for folder, is_on_path in list(self._above.items()):
            self._look_above(folder, is_on_path)
        for path in list(self._dormant):
            if self._runs_programs or path.stem in runnable:
                self._add(path)
        return before != self._extent()

    def _extent(self) -> list[int]:
        return [len(self.files), len(self._searched), len(self._dormant), len(self.names.imported)]

    def _look_above(self, folder: Path, is_on_path: bool) -> None:
        """Others' files lie there too, so it takes more than a word in common."""
        for path in self._code.entries(folder):
            stem = path.name.partition(".")[0]
            is_imported, is_named = stem in self.names.imported, stem in self.names.mentioned
            if not (is_imported or is_named) or folders.is_installed(path / "file"):
                continue
            self.neighbours.add(path)
            if not path.is_dir():
                wanted = is_on_path and is_imported if path.suffix == ".py" else is_named
                if (wanted or self._runs_programs) and folders.is_code(path):
                    self._add(path)
            elif not self._code.holds_outputs(path):
                if is_on_path:
                    self._searched.add(path)
                if is_named and not self._root.is_relative_to(path):
                    self._add_all(path)

    def _clear_suspects(self) -> bool:
        cleared = [path for path in self._suspects - self.files if not self.writes(path)]
        for path in cleared:
            self._add(path, certain=True)
        return not self.files.isdisjoint(cleared)

    def _add(self, path: Path, certain: bool = False) -> None:
        """Unless it is `certain`, it is only named by some text, and may be an output."""
        if path in self.files or (path in self._suspects and not certain) or not self.counts(path):
            return
        if not certain and self._code.outputs.is_suspect(path):
            self._suspects.add(path)
        elif found := self._code.read(path):
            self.files.add(path)
            self._follow_file(path, found)

    def _follow_file(self, path: Path, found: Reading) -> None:
        self._runs_programs |= found.runs_programs
        self.names.update(found.names)
        if path.suffix in SETTINGS:
            self._chosen.update(found.names)
        elif path.is_symlink() and self.counts(target := path.resolve()):
            self.links[path] = target  # Python imports from beside a script's target
            self._searched.add(target.parent)
            self._add(target, certain=True)
        for folder in path.parents[1 : max(found.climbs, 2 * found.extends_path)]:
            is_on_path = found.extends_path or path.suffix != ".py"
            self._above[folder] = self._above.get(folder, False) or is_on_path
        if found.extends_path:
            others = (Path(os.path.normpath(text)) for text in found.folders if _exists(Path(text)))
            self._searched.update(self._code.listing(path.parent).folders)
            self._searched.update(
                f for f in others if f.parent != f and not folders.is_installed(f / "module")
            )
        if found.finds_modules and path.parent != self._root:
            self.names.listed.update([path.parent.name] * bool(found.names.listed))
            self._add_all(path.parent, whole=True)
        elif found.finds_modules:  # as in import_module(f"{algo}_agent")
            for module in self._code.listing(path.parent).files:
                if self._chosen.mentioned & set(module.stem.split("_")):
                    self._add(module)

    def _add_all(self, top: Path, whole: bool = False) -> None:
        if (top, whole) in self._opened or (not whole and self._code.holds_outputs(top)):
            return
        self._opened.add((top, whole))
        files, mixed = self._code.below(top, whole) if self.counts(top) else ([], [])
        self._searched.update(mixed)
        for path in files:
            self._add(path) if whole or path.suffix != ".py" else self._dormant.add(path)

    def counts(self, path: Path) -> bool:
        name = name_of(path, self._root)
        return not (self._code.is_left_out(path) or is_excluded(name, self.trainer.get("code", [])))


def is_excluded(name: str, patterns: list[str]) -> bool:
    """By a trainer's `code`."""
    excluded = (
        pattern[1:].removeprefix("./").rstrip("/") for pattern in patterns if pattern[0] == "!"
    )
    return any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in excluded)


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (it also answers for a text that is too long)


def texts_of(value: Any) -> Iterator[str]:
    """Those of the params that may name a file. A key does if it is a wrapper's import path."""
    if isinstance(value, dict):
        yield from (key for key in value if "." in key)
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from texts_of(item)
    elif isinstance(value, str | int):
        yield as_text(value)
