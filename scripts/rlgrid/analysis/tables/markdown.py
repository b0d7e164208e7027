"""Writing tables as Markdown."""

import re

from rlgrid.analysis import text
from rlgrid.analysis.tables.paper_tables import PaperTable, TableCell


def markdown(tables: list[PaperTable]) -> str:
    lines = []
    for table in tables:
        marks = ["---"] * table.names + ["---:"] * (len(table.header) - table.names)
        header, *rows = ([_cell(table, c) for c in row] for row in [table.header, *table.rows])
        lines += [f"| {' | '.join(row)} |" for row in [header, marks, *rows]]
        lines += ["", _escaped(table.caption), ""]
    return "\n".join(lines)


def _cell(table: PaperTable, cell: TableCell) -> str:
    if not cell.estimate:
        return _escaped(cell.plain_text)
    value, interval = text.value(cell.estimate, cell.like), text.interval(cell.estimate, cell.like)
    parts = [f"**{value}**" if cell.bold else value, interval, table.count_of(cell)]
    return " ".join(filter(None, parts))


def _escaped(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text.one_line(words))
