"""What a file of code or settings means, apart from its comments and layout."""

import ast
import json
import re
import tomllib
import warnings
from contextlib import suppress
from pathlib import PurePath

from rlgrid.files import fingerprint
from rlgrid.runs.file_kinds import is_code

# Pygments has no lexer by these names.
LIKE = {".gin": "a.py", ".slurm": "a.sh", ".sbatch": "a.sh", ".urdf": "a.xml", ".mjcf": "a.xml"}


def meaning(content: bytes, name: str) -> str | None:
    """A digest. None for data, and for a file that does not parse: there, every byte counts."""
    from ruamel.yaml.error import YAMLError  # a runner seldom needs these libraries

    if is_code(name):
        with (
            suppress(SyntaxError, ValueError, RecursionError, YAMLError),
            warnings.catch_warnings(action="ignore"),
        ):
            return fingerprint(_essence(content, PurePath(name)))[:32]
    return None


def _essence(content: bytes, path: PurePath) -> object:
    if path.suffix == ".py":
        return _python(content)
    text = content.decode("utf-8-sig")
    if path.suffix in (".yaml", ".yml"):
        return _yaml(text)
    if path.suffix in (".json", ".toml"):
        return (json if path.suffix == ".json" else tomllib).loads(text)
    if path.suffix in (".ini", ".cfg", ".conf"):  # few readers know comments after a value
        return [line for line in text.splitlines() if line.strip()[:1] not in ("", "#", ";")]
    breaks_on_crlf = path.suffix in (".sh", ".bash", ".slurm", ".sbatch") and "\r" in text
    return _without_comments(text, LIKE.get(path.suffix, path.name)), breaks_on_crlf


def _python(content: bytes) -> str:
    tree = ast.parse(content)
    reads_docstrings = re.search(rb"(?i)docopt|\[default:", content)
    for node in () if reads_docstrings else ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _does_nothing(line)]
    return ast.unparse(tree)


def _does_nothing(line: ast.AST) -> bool:
    is_docstring = isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
    return is_docstring or isinstance(line, ast.Pass)


def _yaml(text: str) -> list[object]:
    """As events, so that no alias is expanded."""
    from ruamel.yaml import YAML

    parts: list[object] = re.findall(r"(?m)^# *@package.*\S", text)  # Hydra reads these comments
    for event in YAML(typ="safe").parse(text):
        value = getattr(event, "value", "")
        is_quoted = getattr(event, "style", "") and re.fullmatch(r"[-+.\d].*|\w{0,5}|~", value)
        marks = getattr(event, "anchor", None), getattr(event, "tag", None)
        parts.append((type(event).__name__, str(marks), bool(is_quoted), value))
    return parts


def _without_comments(text: str, name: str) -> list[str]:
    from pygments.lexers import get_lexer_for_filename
    from pygments.token import Comment

    remarks = (Comment, Comment.Single, Comment.Multiline)  # not a #define, nor a #! line
    tokens = get_lexer_for_filename(name, text).get_tokens(text)
    kept = "".join("\n" * part.endswith("\n") if kind in remarks else part for kind, part in tokens)
    return [line.rstrip() for line in kept.splitlines() if line.strip()]
