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

# Pygments has no lexer for these suffixes, so they get that of a similar name.
LEX_AS = {".gin": "a.py", ".slurm": "a.sh", ".sbatch": "a.sh", ".urdf": "a.xml", ".mjcf": "a.xml"}


def meaning(content: bytes, name: str) -> str | None:
    """Return a digest that ignores comments and layout. None for data, or if it does not parse."""
    from ruamel.yaml.error import YAMLError  # a runner seldom needs these libraries

    if is_code(name):
        with (
            suppress(SyntaxError, ValueError, RecursionError, YAMLError),
            warnings.catch_warnings(action="ignore"),
        ):
            return fingerprint(_normalise(content, PurePath(name)))[:32]
    return None


def _normalise(content: bytes, path: PurePath) -> object:
    """Return a value that is equal for files that differ only in comments and layout."""
    if path.suffix == ".py":
        return _normalise_python(content)
    text = content.decode("utf-8-sig")
    if path.suffix in (".yaml", ".yml"):
        return _yaml_events(text)
    if path.suffix == ".json":
        return json.loads(text)
    if path.suffix == ".toml":
        return tomllib.loads(text)
    if path.suffix in (".ini", ".cfg", ".conf"):  # a # after a value is seldom a comment
        return [line for line in text.splitlines() if line.strip()[:1] not in ("", "#", ";")]
    breaks_on_crlf = path.suffix in (".sh", ".bash", ".slurm", ".sbatch") and "\r" in text
    return _without_comments(text, LEX_AS.get(path.suffix, path.name)), breaks_on_crlf


def _normalise_python(content: bytes) -> str:
    """Return the source in a standard layout, and without docstrings unless docopt reads them."""
    tree = ast.parse(content)
    if not re.search(rb"(?i)docopt|\[default:", content):
        for node in ast.walk(tree):
            body = getattr(node, "body", None)
            if isinstance(body, list):
                body[:] = [line for line in body if not _does_nothing(line)]
    return ast.unparse(tree)


def _does_nothing(line: ast.AST) -> bool:
    is_docstring = isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
    return is_docstring or isinstance(line, ast.Pass)


def _yaml_events(text: str) -> list[object]:
    """Return YAML as its parser's events, in which no alias is expanded."""
    from ruamel.yaml import YAML

    parts: list[object] = re.findall(r"(?m)^# *@package.*\S", text)  # Hydra reads these comments
    for event in YAML(typ="safe").parse(text):
        value = getattr(event, "value", "")
        # Quotes matter only around what might otherwise be a number, a boolean or null.
        is_quoted = getattr(event, "style", "") and re.fullmatch(r"[-+.\d].*|\w{0,5}|~", value)
        marks = getattr(event, "anchor", None), getattr(event, "tag", None)
        parts.append((type(event).__name__, str(marks), bool(is_quoted), value))
    return parts


def _without_comments(text: str, name: str) -> list[str]:
    """Return the lines that hold more than a comment, in the language of the file `name`."""
    from pygments.lexers import get_lexer_for_filename
    from pygments.token import Comment

    comments = (Comment, Comment.Single, Comment.Multiline)  # not a #define, nor a #! line
    parts = []
    for kind, part in get_lexer_for_filename(name, text).get_tokens(text):
        if kind not in comments:
            parts.append(part)
        elif part.endswith("\n"):
            parts.append("\n")
    return [line.rstrip() for line in "".join(parts).splitlines() if line.strip()]
