"""JSON Lines: one object per line, such as `{"step": 2048, "return": 31.5}`."""

import json

from rlgrid.metrics.formats.line_log import LineLog
from rlgrid.metrics.records import Span, Values
from rlgrid.nested import flatten


class Reader(LineLog):
    patterns = ("*.jsonl",)

    def parse(self, span: Span, line: bytes) -> Values | None:
        values = _object(line)
        if values is None and line.strip():
            raise ValueError("is not a JSON object")
        return values

    def parse_if_whole(self, span: Span, piece: bytes) -> Values | None:
        return _object(piece)  # a JSON object that was cut short never parses


def _object(line: bytes) -> Values | None:
    try:
        values = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not isinstance(values, dict):
        return None
    return flatten(values) if line.count(b"{") > 1 else values
