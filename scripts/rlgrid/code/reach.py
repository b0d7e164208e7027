"""The files that a command can reach, by every name in its settings and in the code so far.

In doubt, a file counts. docs/code.md has the rules.
"""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from rlgrid.code import folders
from rlgrid.code.files import Files
from rlgrid.code.reading import Names, Reading
from rlgrid.code.start import Start, exists
from rlgrid.runs.snapshot import SETTINGS, name_of
from rlgrid.runs.trainer import TrainerSpec


class Reach:
    def __init__(self, code: Files, trainer: TrainerSpec, start: Start, was_called: bool) -> None:
        """`was_called` says that the run has a folder, and so may have written something."""
        self._code, self._root, self.trainer = code, code.root, trainer
        self._cwd = start.cwd
        self._given, self._arguments, self._was_called = start.names, start.files, was_called
        self.files: set[Path] = set()
        self.links: dict[Path, Path] = {}  # those of the files that are links, with their targets
        self._declared: set[Path] = set()  # by the trainer's `code`
        self.names = Names()
        self._chosen = set(start.names.mentioned)  # by the run's settings, or by files of settings
        self._searched = set(start.searched)
        self._opened: set[tuple[Path, bool]] = set()
        self._above: dict[Path, bool] = {}  # those that it climbs to, and if it imports from there
        self._suspects: set[Path] = set()  # they may be outputs, which only all the code can tell
        self._dormant: set[Path] = set()  # the Python files in folders that are only mentioned
        self._runs_programs = False
        self._editable, self._aliases = code.editable(trainer)
        self._begin(start)
        while self._grow() or self._clear_suspects():
            pass
        self.neighbours = self._neighbours()

    @property
    def imports(self) -> list[Path]:
        return [f for f in self._editable if any(path.is_relative_to(f) for path in self.files)]

    def _neighbours(self) -> set[Path]:
        """What it names around its code, such as `../data`."""
        names = self.names.mentioned | self.names.imported | self.names.written
        around = {self._root.parent, *self._above, *(self._cwd.parents[:1] if self._cwd else ())}
        entries = (entry for folder in around for entry in self._code.entries(folder).items())
        return {path for path, stem in entries if stem in names or path.name in names}

    def writes(self, path: Path) -> bool:
        return path not in self.files and self._code.outputs.includes(
            path, self.names, self._was_called
        )

    def asks_for(self, path: Path) -> bool:
        """If the command names a file, and did without it, that is where the trainer writes."""
        return path in self._declared or (self.names.ask_for(path) and path not in self._arguments)

    def _begin(self, start: Start) -> None:
        self.names.update(start.names)
        for folder in start.folders:
            self.names.mentioned.add(folder.name)
            self._add_all(folder)
        for pattern in (p for p in self.trainer.get("code", []) if not p.startswith("!")):
            for path in self._code.matching(pattern):
                self._declared.update(self._code.below(path, True)[0] if path.is_dir() else [path])
        for path in start.files | self._declared:
            self._add(path, certain=True)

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
            modules = runnable if is_own else imported | self._given.mentioned
            for path, stem in files.items():
                if path.suffix != ".py":
                    if is_own and stem in mentioned:
                        self._add(path)
                elif stem in modules or self.names.look_for(path):
                    self._add(path, certain=stem in imported)
            for path in subfolders:
                if path.name in named and (is_own or path / "__init__.py" in self.files):
                    self._add_all(path)
                is_chosen = path.name in self._given.mentioned and (path / "__init__.py").exists()
                if (path.name in imported or is_chosen) and not self._code.holds_outputs(path):
                    self._searched.add(path)
        for folder, is_on_path in list(self._above.items()):
            self._look_above(folder, is_on_path)
        self._wake(runnable)
        return before != self._extent()

    def _wake(self, runnable: set[str]) -> None:
        """Any may be run. But import_module(f"agents.{algo}") needs only those that are named."""
        decided = {path.parent for path in self._dormant if path.stem in self._given.mentioned}
        words = {"init", *map(str.lower, runnable)} if decided else set()
        for path in list(self._dormant):
            is_open = path.parent not in decided or path.parent.name in self.names.listed
            may_run = is_open or not words.isdisjoint(path.stem.lower().split("_"))
            if path.stem in runnable or (self._runs_programs and may_run):
                self._add(path)

    def _extent(self) -> list[int]:
        return [len(self.files), len(self._searched), len(self._dormant), len(self.names.imported)]

    def _look_above(self, folder: Path, is_on_path: bool) -> None:
        """Others' files lie there too, so it takes more than a word in common."""
        for path, stem in self._code.entries(folder).items():
            is_imported, is_named = stem in self.names.imported, stem in self.names.mentioned
            if not (is_imported or is_named) or folders.is_installed(path / "file"):
                continue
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
            self._chosen |= found.names.mentioned
        elif path.is_symlink() and self.counts(target := path.resolve()):
            self.links[path] = target  # Python imports from beside a script's target
            self._searched.add(target.parent)
            self._add(target, certain=True)
        levels = max(found.climbs, 2 * found.extends_path)
        from_cwd = self._cwd.parents[: levels - 1] if self._cwd and levels else ()
        for folder in [*path.parents[1:levels], *from_cwd]:
            is_on_path = found.extends_path or path.suffix not in (".py", *SETTINGS)
            self._above[folder] = self._above.get(folder, False) or is_on_path
        if found.extends_path:
            others = (Path(os.path.normpath(text)) for text in found.folders if exists(Path(text)))
            self._searched.update(self._code.listing(path.parent).folders)
            self._searched.update(
                f for f in others if f.parent != f and not folders.is_installed(f / "module")
            )
        if found.finds_modules and path.parent != self._root:
            self.names.listed.update([path.parent.name] * bool(found.names.listed))
            self._add_all(path.parent, whole=True)
        elif found.finds_modules:  # as in import_module(f"{algo}_agent")
            for module in self._code.listing(path.parent).files:
                if self._chosen & set(module.stem.split("_")):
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
        patterns = self.trainer.get("code")
        is_unwanted = patterns and _is_excluded(name_of(path, self._root), patterns)
        return not (is_unwanted or self._code.is_left_out(path))


def _is_excluded(name: str, patterns: list[str]) -> bool:
    """By a trainer's `code`."""
    excluded = (
        pattern[1:].removeprefix("./").rstrip("/") for pattern in patterns if pattern[0] == "!"
    )
    return any(fnmatchcase(f"{name}/", f"{pattern}/*") for pattern in excluded)
