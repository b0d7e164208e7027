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
from functools import cache

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

PROGRAMS = {
    *(".py", ".pyx", ".sh", ".bash", ".jl", ".R", ".lua", ".js", ".ts", ".rs"),
    *(".c", ".cc", ".cpp", ".cu", ".h", ".hpp"),
}
SETTINGS = {".yaml", ".yml", ".toml", ".json", ".gin", ".cfg", ".ini", ".xml", ".urdf"}
WITH_HASH_COMMENTS = {"", ".sh", ".bash", ".jl", ".R", ".pyx", ".gin", ".cfg", ".ini"}
# With these, Python code can load a module whose name it does not spell out.
FINDERS = {"import_module", "__import__", "iter_modules", "walk_packages", "run_path", "run_module"}
RUNNERS = {*FINDERS, "exec", "subprocess", "system", "popen", "spec_from_file_location", "locate"}


@dataclass
class Names:
    imported: set[str] = field(default_factory=set)  # each part of each dotted name
    mentioned: set[str] = field(default_factory=set)  # any of these words may name a file

    def add(self, text: str) -> None:
        words = re.findall(r"[\w-]+", text)
        self.mentioned.update(words, *(word.split("-") for word in words))
        for dotted in re.findall(r"(?<![\w/])\w+(?:[.:]\w+)+", text):  # as in `envs.maze:Maze`
            self.imported.update(re.split("[.:]", dotted))
        self.imported.update(re.findall(r"([\w-]+)\.py\b", text))

    def update(self, other: "Names") -> None:
        self.imported |= other.imported
        self.mentioned |= other.mentioned


@dataclass(frozen=True)
class Reading:
    digest: str
    names: Names
    runs_programs: bool = False  # so any word that is mentioned may name a Python file
    finds_modules: bool = False
    extends_path: bool = False  # it may import from the folder above


@cache
def read(content: bytes, suffix: str) -> Reading:
    """A file that does not parse means its every byte."""
    text, names = content.decode("utf-8-sig", errors="replace"), Names()
    with suppress(SyntaxError, ValueError, RecursionError, YAMLError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if suffix == ".py":
            return _read_python(ast.parse(content))
        text = _essence(text, suffix)
    names.add(text)
    is_text = "\ufffd" not in text
    digest = sha256(text.encode() if is_text else content)
    return Reading(digest, names, runs_programs=suffix in {"", *PROGRAMS})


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
    names, used = Names(), set[str]()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_remark(line)]
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                names.imported.update(name.split("."))
            case ast.Constant(value=str(text)):
                names.add(text)
                used.update(["exec"] * (text == ".py"))  # it builds the name of a script
            case ast.Attribute(value=ast.Name(id="sys"), attr="path"):
                used.add("sys.path")
            case ast.Name(id=name) | ast.Attribute(attr=name):
                used.add(name)
    digest = sha256("\n".join(_outline(tree)).encode())
    used |= names.imported
    return Reading(digest, names, bool(used & RUNNERS), bool(used & FINDERS), "sys.path" in used)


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
