"""How large a study file may be. A few hundred bytes of aliases can stand for terabytes."""

from dataclasses import dataclass
from typing import Any

from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import Node

MAX_BYTES = 4 * 2**20
MAX_VALUES = 250_000
MAX_DEPTH = 50


@dataclass
class Size:
    """How much has been read so far, from all files of one study."""

    bytes: int = 0
    values: int = 0
    characters: int = 0


class BoundedComposer(Composer):
    """A YAML composer that stops at the first limit. An alias counts as all that it expands to."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.size = Size()
        self._level = self._deepest = 0
        # The values, characters and depth of each complete node that has an anchor.
        self._sizes: dict[Node, tuple[int, int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._sizes:  # its anchor's node is still open, so the alias is inside
                problem = "a cycle: this value contains itself"
                raise ComposerError(problem=problem, problem_mark=event.start_mark)
            self._add(event, *self._sizes[node])
            return node

        values, characters, deepest = self.size.values, self.size.characters, self._deepest
        self._deepest = 0
        self._add(event, 1, len(getattr(event, "value", "")), 1)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        if event.anchor is not None:  # keep what this node has added, for the aliases of it
            depth = self._deepest - self._level
            self._sizes[node] = self.size.values - values, self.size.characters - characters, depth
        self._deepest = max(self._deepest, deepest)
        return node

    def _add(self, event: Any, values: int, characters: int, depth: int) -> None:
        self.size.values += values
        self.size.characters += characters
        self._deepest = max(self._deepest, self._level + depth)
        for count, limit, unit in [
            (self.size.values, MAX_VALUES, "keys and values"),
            (self.size.characters, MAX_BYTES, "characters"),
            (self._deepest, MAX_DEPTH, "levels of nesting"),
        ]:
            if count > limit:
                problem = f"with any aliases written out, it passes the limit of {limit:,} {unit}"
                raise ComposerError(problem=problem, problem_mark=event.start_mark)
