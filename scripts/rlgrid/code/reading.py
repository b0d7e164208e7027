"""What a file of code means, apart from its comments and layout, and which names it holds."""

import ast
import hashlib
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

WORD = re.compile(r"[\w-]+")
# With these, Python code can load a module whose name it does not spell out.
FINDERS = {"import_module", "__import__", "iter_modules", "walk_packages", "run_path", "run_module"}


@dataclass(frozen=True)
class Reading:
    digest: str
    imported: set[str]  # each part of each dotted name
    mentioned: set[str]  # the words of its texts, any of which may name a file
    finds_modules: bool = False


def read(path: Path) -> Reading:
    content = path.read_bytes()
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _read_python(ast.parse(content))
    text = content.decode(errors="replace")
    return Reading(hashlib.sha256(content).hexdigest(), set(), words(text))


def words(text: str) -> set[str]:
    found = set(WORD.findall(text))
    return found.union(*(word.split("-") for word in found))


def _read_python(tree: ast.Module) -> Reading:
    imported, mentioned, names = set[str](), set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_remark(line)]
    for node in ast.walk(tree):
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                imported.update(name.split("."))
            case ast.Constant(value=str(text)):
                mentioned |= words(text)
            case ast.Name(id=name) | ast.Attribute(attr=name):
                names.add(name)
    digest = hashlib.sha256(json.dumps(list(_outline(tree))).encode()).hexdigest()
    return Reading(digest, imported, mentioned, bool(FINDERS & (names | imported)))


def _is_remark(line: ast.AST) -> bool:
    """A docstring, or any other statement that does nothing."""
    is_constant = isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
    return is_constant or isinstance(line, ast.Pass)


def _outline(value: object) -> Iterator[str]:
    """Unlike `ast.dump`, the same on every Python: new fields are empty until code uses them."""
    if isinstance(value, ast.AST):
        yield f"{type(value).__name__}("
        for name, field in ast.iter_fields(value):
            if field is not None and field != [] and name != "kind":
                yield name
                yield from _outline(field)
        yield ")"
    elif isinstance(value, list):
        for item in value:
            yield from _outline(item)
    else:
        yield ascii(value)
