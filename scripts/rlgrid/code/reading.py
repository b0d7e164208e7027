"""What a file of code means, apart from its comments and layout, and which names it holds."""

import ast
import hashlib
import json
import re
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rlgrid.code import paths
from rlgrid.runs.snapshot import PROGRAMS

WITH_HASH_COMMENTS = {"", ".sh", ".bash", ".jl", ".R", ".pyx", ".gin", ".cfg", ".ini"}
SHELL = {"", ".sh", ".bash"}
REDIRECTION = r"(?<![-=])> *([^\s;|&)>]+)"
# With these, Python code can load a module whose name it does not spell out.
FINDERS = {"import_module", "__import__", "iter_modules", "walk_packages", "run_path", "run_module"}
LOADERS = {*FINDERS, "exec", "spec_from_file_location", "locate"}
RUNNERS = {*LOADERS, "subprocess", "system", "popen"}


@dataclass
class Names:
    imported: set[str] = field(default_factory=set)  # each part of each dotted name
    mentioned: set[str] = field(default_factory=set)  # any of these words may name a file
    read: set[str] = field(default_factory=set)  # those of them that are no place to write to
    written: set[str] = field(default_factory=set)  # whole names of files and folders, or `*.json`
    listed: set[str] = field(default_factory=set)  # the folders whose every file is of use
    patterns: set[str] = field(default_factory=set)  # and what is looked for there

    def add(self, text: str, use: paths.Use = "read") -> None:
        words = re.findall(r"[\w-]+", text)
        words += [part for word in words for part in word.split("-")]
        if use == "listed":
            self.listed.update(words)
            self.patterns.update(re.findall(r"[^/]*\*[^/]*\.\w+$", text))
            return
        if use == "read":
            self.read.update(words)
        else:  # `.json` is what is left of f"{name}.json"
            self.written.update(re.sub(r"^\.", "*.", part) for part in text.split("/"))
        if use == "written":
            return
        self.mentioned.update(words)
        for dotted in re.findall(r"(?<![\w/])\w+(?:[.:]\w+)+", text):  # as in `envs.maze:Maze`
            self.imported.update(re.split("[.:]", dotted))
        self.imported.update(re.findall(r"([\w-]+)\.py\b", text))
        for module in re.findall(r"(?<!\S)-m +(\w+)", text):
            self.imported.update([module, "__main__"])

    def update(self, other: "Names") -> None:
        for kind, names in vars(self).items():
            names.update(vars(other)[kind])

    def ask_for(self, path: Path) -> bool:
        """Whether the code may notice that there is such a file."""
        stem = path.parent.name if path.stem == "__init__" else path.name.partition(".")[0]
        is_named = stem in self.read or (path.suffix == ".py" and stem in self.imported)
        return is_named or path.parent.name in self.listed or self.look_for(path)

    def look_for(self, path: Path) -> bool:
        return any(fnmatchcase(path.name, pattern) for pattern in self.patterns)


@dataclass(frozen=True)
class Reading:
    digest: str
    names: Names
    runs_programs: bool = False  # so any word that is mentioned may name a Python file
    finds_modules: bool = False
    extends_path: bool = False
    climbs: int = 0  # how many of the folders that hold it may be reached from its own path
    folders: tuple[str, ...] = ()  # the absolute paths that it may put on `sys.path`


@cache
def read(content: bytes, suffix: str) -> Reading:
    """A file that does not parse means its every byte."""
    text, names = content.decode("utf-8-sig", errors="replace"), Names()
    with suppress(SyntaxError, ValueError, RecursionError, YAMLError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if suffix == ".py":
            return _read_python(ast.parse(content))
        text = _essence(text, suffix)
    is_program = suffix in {"", *PROGRAMS}
    for index, part in enumerate(re.split(REDIRECTION, text) if suffix in SHELL else [text]):
        names.add(part, "written" if index % 2 else "read")
    if is_program and suffix not in SHELL:  # we cannot tell what it does with them
        names.written.update(re.findall(r"[\w.-]+", text))
    is_text = "\ufffd" not in text
    digest = sha256(text.encode() if is_text else content)
    return Reading(
        digest,
        names,
        runs_programs=is_program,
        climbs=(2 + text.count("../")) * ("../" in text),
    )


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _essence(text: str, suffix: str) -> str:
    if suffix in (".yaml", ".yml"):  # as events, so that no alias is expanded
        headers = re.findall(r"(?m)^# *@package.*\S", text)  # Hydra reads these comments
        return "\n".join([*headers, *map(_event, YAML(typ="safe").parse(text))])
    if suffix in (".json", ".toml"):
        return repr((json if suffix == ".json" else tomllib).loads(text))
    lines = (line.rstrip() for line in text.splitlines() if line.strip())
    has_comments = suffix in WITH_HASH_COMMENTS
    return "\n".join(line for line in lines if not (has_comments and re.match(r"\s*#(?!!)", line)))


def _event(event: object) -> str:
    value = getattr(event, "value", "")
    is_quoted_value = getattr(event, "style", "") and re.fullmatch(r"[-+.\d].*|\w{0,5}|~", value)
    marks = getattr(event, "anchor", None), getattr(event, "tag", None)
    return f"{type(event).__name__}{marks}{bool(is_quoted_value)} {value}"


def _read_python(tree: ast.Module) -> Reading:
    names, used, folders = Names(), set[str](), list[str]()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_remark(line)]
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                names.imported.update(name.split("."))
            case ast.Constant(value=str(text)):
                used.update(["system"] * (text == ".py"))  # it builds the name of a script
                folders += [text] * text.startswith("/")
            case ast.Attribute(value=ast.Name(id="sys"), attr="path"):
                used.add("sys.path")
            case ast.Name(id=name) | ast.Attribute(attr=name):
                used.add(name)
    used |= names.imported
    for use, text in paths.texts_by_use(tree):
        names.add(text, use)
    if not used & LOADERS:  # it may well look for *.py to make a backup
        names.patterns = {pattern for pattern in names.patterns if not pattern.endswith(".py")}
    extends_path = bool(used & {"sys.path", "addsitedir", "setup_root"})
    return Reading(
        sha256("\n".join(_outline(tree)).encode()),
        names,
        runs_programs=bool(used & RUNNERS),
        finds_modules=bool(used & FINDERS),
        extends_path=extends_path,
        climbs=paths.levels_climbed(tree),
        folders=tuple(folders) * extends_path,
    )


def _is_remark(line: ast.AST) -> bool:
    """A docstring, or any other statement that does nothing. But docopt reads defaults there."""
    if isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant):
        return "[default:" not in str(line.value.value)
    return isinstance(line, ast.Pass)


def _outline(value: object) -> Iterator[str]:
    """Unlike `ast.dump`, the same on every Python: new fields are empty until code uses them."""
    if isinstance(value, ast.AST):
        yield f"{type(value).__name__}("
        for name, part in ast.iter_fields(value):
            if part is not None and part != [] and name != "kind":
                yield name
                yield from _outline(part)
        yield ")"
    elif isinstance(value, list):
        for item in value:
            if not (isinstance(item, ast.Constant) and item.value == "" and _in_f_string(value)):
                yield from _outline(item)
    else:
        yield ascii(value)


def _in_f_string(parts: list[object]) -> bool:
    """Some releases of Python 3.12 add empty texts to its parts."""
    return any(isinstance(part, ast.FormattedValue) for part in parts)
