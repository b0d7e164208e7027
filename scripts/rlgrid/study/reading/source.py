"""YAML as people write it, with the line of every key kept for error messages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from rlgrid import UserError
from rlgrid.study.reading.limits import MAX_BYTES, BoundedComposer, Size

Key = Sequence[str | int]  # the way to a value, such as ["models", "ppo", "steps"]
KeyTuple = tuple[str | int, ...]
COMMAND_LINE = "--config"


class KeyLocation(NamedTuple):
    file: str
    line: int
    blank: bool = False  # the key has nothing after it


@dataclass(frozen=True)
class Source:
    """The values of a study file and of `--config`, and where each came from."""

    paths: list[Path]  # the file, then the one that it extends, and so on
    values: dict[str, Any]
    lines: dict[KeyTuple, KeyLocation]
    command_line: dict[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return self.paths[0]

    @property
    def changes(self) -> dict[str, Any]:
        """The keys of `--config` that change the study, and not just how this call treats it."""
        return {key: value for key, value in self.command_line.items() if key != "on_code_change"}

    def describe(self, key: Key, problem: str) -> str:
        """Return a message such as `config.yaml:7: models.ppo.step: unknown key.`"""
        if key and key[0] == COMMAND_LINE:
            place, key = COMMAND_LINE, key[1:]
        else:
            known = (self.lines.get(tuple(key[:depth])) for depth in range(len(key), 0, -1))
            nearest = next(filter(None, known), None)
            place = f"{nearest.file}:{nearest.line}" if nearest else str(self.path)
        return ": ".join(filter(None, [place, _dotted(key), problem]))

    def error(self, key: Key, problem: str) -> UserError:
        return UserError(self.describe(key, problem))


def read_file(path: Path, size: Size | None = None) -> Source:
    """Read one file without following `extends`. `size` counts the files read before it."""
    try:
        with path.open("rb") as file:
            values, lines = _parse(file.read(MAX_BYTES + 1), str(path), size or Size())
    except OSError as error:
        raise UserError(f"{path}: cannot read the study file: {error.strerror}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected `key: value` lines, with at least `envs` and `models`")
    return Source([path], values, lines)


def read_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        outer, dot, inner = key.partition(".")
        place = f"{COMMAND_LINE}: {key}"
        if not equals:
            raise UserError(f"{place}: expected KEY=VALUE. Targets go before the flag.")
        if dot:
            raise UserError(f"{place}: write it as '{outer}={{{inner}: {text}}}'")
        if key in values:
            raise UserError(f"{place}: it is given twice")
        if key == "extends":
            raise UserError(f"{place}: it can only stand in a study file")
        read = _read_models if key == "models" else read_value
        values[key] = read(text, f"{COMMAND_LINE} {key}")
    return values


def read_value(text: str, name: str) -> Any:
    """Parse one YAML value. Errors call it by `name`."""
    return _parse(text.encode(), name, Size())[0]


def split_at_commas(text: str) -> list[str]:
    """Split the text at the commas that are outside any brackets."""
    cuts = [-1]
    depth = 0
    for index, character in enumerate(text):
        if character in "[{":
            depth += 1
        elif character in "]}":
            depth -= 1
        elif character == "," and not depth:
            cuts.append(index)
    return [text[start + 1 : end] for start, end in pairwise([*cuts, len(text)])]


def _read_models(text: str, name: str) -> Any:
    """Parse `models`, also as `[ppo[lr=0.1],dqn]`, where YAML would need quotes."""
    try:
        return read_value(text, name)
    except UserError:
        listed = re.fullmatch(r"\s*\[(.*)\]\s*", text)
        if not listed or "=" not in text:
            raise
    return [read_value(item.strip(), name) for item in split_at_commas(listed[1])]


class _Constructor(SafeConstructor):
    def construct_number(self, node: ScalarNode) -> float | int:
        """Read a float, but `1e6` as the integer 1000000, since people type counts that way."""
        number: float = self.construct_yaml_float(node)
        is_count = "e" in node.value.lower() and number.is_integer() and abs(number) < 2**53
        return int(number) if is_count else number


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_number)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def _parse(text: bytes, name: str, size: Size) -> tuple[Any, dict[KeyTuple, KeyLocation]]:
    size.bytes += len(text)
    if size.bytes > MAX_BYTES:
        raise UserError(f"{name}: it passes the limit of {MAX_BYTES >> 20} MB for a study file")
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer, yaml.Constructor = BoundedComposer, _Constructor
    yaml.composer.size = size
    try:
        node = yaml.compose(text)
        lines = dict(_lines(node, (), name))
        return node and yaml.constructor.construct_document(node), lines
    except MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in problem:
            problem = "a tab; YAML is indented with spaces"
        elif "\u00a0".encode() in text:
            problem += ". It has no-break spaces, as from a web page; type plain ones."
        elif "flow" in problem or "undefined alias" in problem or "scanning an alias" in problem:
            problem += ". Text with any of { } [ ] , * needs quotes there."
        raise UserError(f"{name}:{error.problem_mark.line + 1}: {problem}") from None
    except YAMLError as error:
        raise UserError(f"{name}: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
    except ValueError as error:  # such as a number of 5,000 digits
        raise UserError(f"{name}: a value cannot be read: {error!s:.200}") from None


def _lines(node: Node, key: KeyTuple, name: str) -> Iterator[tuple[KeyTuple, KeyLocation]]:
    """Yield the location of every key below a node. Refuse duplicate and mistyped keys."""
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield (*key, index), KeyLocation(name, item.start_mark.line + 1)
            yield from _lines(item, (*key, index), name)
    elif isinstance(node, MappingNode):
        seen: dict[str, int] = {}
        for key_node, value in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, ScalarNode):
                raise UserError(f"{name}:{line}: {_dotted(key)}: put quotes around this value")
            inner = (*key, key_node.value)
            if node.flow_style and value.tag.endswith("null") and re.search("[:=]", key_node.value):
                # YAML reads `{lr:1e-4}` as a key without a value, which nobody means.
                meant = re.sub("[:=]", ": ", key_node.value, count=1)
                raise UserError(f"{name}:{line}: {_dotted(inner)}: write it as `{meant}`")
            if key_node.value in seen:
                problem = f"duplicate key; it is also on line {seen[key_node.value]}"
                raise UserError(f"{name}:{line}: {_dotted(inner)}: {problem}")
            seen[key_node.value] = line
            yield inner, KeyLocation(name, line, blank=value.value == "")
            yield from _lines(value, inner, name)


def _dotted(key: Key) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in key).removeprefix(".")
