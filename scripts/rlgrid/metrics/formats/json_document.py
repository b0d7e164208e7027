"""A JSON document that holds lists: of numbers, as Sacred writes them, or of rows."""

import json
from pathlib import Path
from typing import Any

from rlgrid.metrics.formats.document_log import Columns, DocumentLog, split_rows
from rlgrid.nested import flatten


class Reader(DocumentLog):
    patterns = ("*.json",)

    def columns(self, path: Path) -> Columns:
        try:
            document = json.loads(path.read_bytes(), object_hook=_unwrapped)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        entries = flatten(document) if isinstance(document, dict) else {"": document}
        columns: Columns = {}
        for name, entry in entries.items():
            if not isinstance(entry, list):
                continue
            if name.endswith(".values") and f"{name.removesuffix('.values')}.steps" in entries:
                name = name.removesuffix(".values")  # as in Sacred's metrics.json
            for key, column in _by_key(name, entry).items():
                columns |= split_rows(key, column)
        return {name or "return": column for name, column in columns.items()}

    def own_steps(self, name: str, columns: Columns) -> str | None:
        # The first is Sacred's way, and the second PyMARL's.
        return next((steps for steps in (f"{name}.steps", f"{name}_T") if steps in columns), None)


def _unwrapped(value: dict[str, Any]) -> Any:
    """Return the number in an object by which jsonpickle stores one of NumPy's."""
    return value.get("value", value) if "py/object" in value else value


def _by_key(name: str, entry: list[Any]) -> Columns:
    """Return a list under its name or, if it holds objects, a list for each of their keys."""
    if not all(isinstance(row, dict) for row in entry):
        return {name: entry}
    rows = [flatten(row, f"{name}." if name else "") for row in entry]
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}
