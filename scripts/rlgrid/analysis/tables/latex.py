"""Writing tables as LaTeX that fits a page. Widths are in points, and err on the wide side."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from rlgrid.analysis import text
from rlgrid.analysis.tables.paper_tables import PaperTable, TableCell

PAGE_WIDTH, PAGE_LINES = 397, 38  # 5.5 in
COLUMN_WIDTH = 217  # 3 in, which the columns of two-column papers exceed
BETWEEN_COLUMNS = 8
SMALL_PRINT = 7 / 9  # the size of \scriptsize, as a share of that of \small
STYLE = rf"\centering\small\setlength{{\tabcolsep}}{{{BETWEEN_COLUMNS // 2}pt}}"
SYMBOLS = "leq geq approx infty mathord- to surd times"
# What LaTeX's default fonts have beyond ASCII.
ACCENTED = re.compile(r"[a-zA-Z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
SPECIAL = "ßæÆøØłŁœŒ×÷±°µ·—…§©®²³£€\u2018\u2019“”"


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.lower() if letter.islower() else name.capitalize()


_SPELLINGS = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*-"},  # else options of `\\`, or ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    **{char: f"$\\{name}$" for char, name in zip("≤≥≈∞−→✓✗", SYMBOLS.split(), strict=True)},
    **{letter: f"$\\{_greek(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
}


class CellLine(NamedTuple):
    source: str
    width: float


class Layout(NamedTuple):
    stacked: bool  # whether intervals go below their values
    widest_name: float  # a longer one takes several lines


LAYOUTS = (
    Layout(False, 300),
    Layout(True, 300),
    Layout(True, 130),
    Layout(True, 90),
    Layout(True, 62),
)
SPLIT_LAYOUT = Layout(True, 90)
LatexRow = list[list[CellLine]]


def for_latex(words: str) -> str:
    """Escape text. pdflatex prints a character that it lacks by its number, as U+7B56."""
    return "".join(
        _SPELLINGS.get(char, char)
        if _pdflatex_has(char)
        else rf"\ifdefined\Umathchar {char}\else U+{ord(char):04X}\fi{{}}"
        for char in text.one_line(words)
    )


def latex(tables: dict[str, PaperTable]) -> str:
    """Return the source of the tables, which are given by their labels."""
    lines = [r"% Needs \usepackage{booktabs}."]
    parts = (part for label, table in tables.items() for part in _tabulars(table, label))
    for index, part in enumerate(parts):
        if index % 10 == 9:  # LaTeX fails if too many floats wait to be placed
            lines.append(r"\clearpage")
        lines += part
    return "\n".join([*lines, ""])


def _tabulars(table: PaperTable, label: str) -> Iterator[list[str]]:
    """Yield the table in the first layout that fits, or else split into several."""
    for layout in [*LAYOUTS, SPLIT_LAYOUT]:
        rows = [[_cell_lines(table, c, layout) for c in row] for row in [table.header, *table.rows]]
        widths = [
            BETWEEN_COLUMNS + max(line.width for cell in column for line in cell)
            for column in zip(*rows, strict=True)
        ]
        if sum(widths) <= PAGE_WIDTH:
            break
    header, *body = rows
    kind = "table" if sum(widths) <= COLUMN_WIDTH else "table*"
    caption = rf"\caption{{{for_latex(table.caption)}}}\label{{{label}}}"
    for columns in _columns_that_fit(widths, table.names):
        for numbers in _rows_that_fit(body):
            sides = "".join("l" if column < table.names else "r" for column in columns)
            lines = [rf"\begin{{{kind}}}", STYLE, caption, r"\vspace{4pt}"]
            lines += [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", *_row_source(header, columns)]
            for number in numbers:
                begins_group = table.names > 1 and table.rows[number][0].text
                if number == numbers[0] or begins_group:
                    lines.append(r"\midrule")
                lines += _row_source(body[number], columns)
            yield [*lines, r"\bottomrule", r"\end{tabular}", rf"\end{{{kind}}}"]
            caption = rf"\caption{{Table~\ref{{{label}}}, continued.}}"


def _columns_that_fit(widths: list[float], names: int) -> Iterator[list[int]]:
    """Split the columns into groups that fit the page. Each begins with the first `names`."""
    group = list(range(names))
    for column in range(names, len(widths)):
        if group[names:] and sum(widths[each] for each in [*group, column]) > PAGE_WIDTH:
            yield group
            group = group[:names]
        group.append(column)
    yield group


def _rows_that_fit(rows: list[LatexRow]) -> Iterator[list[int]]:
    page: list[int] = []
    lines = 0
    for number, row in enumerate(rows):
        if page and lines + max(map(len, row)) > PAGE_LINES:
            yield page
            page, lines = [], 0
        page.append(number)
        lines += max(map(len, row))
    if page:
        yield page


def _row_source(row: LatexRow, columns: list[int]) -> list[str]:
    cells = ([line.source for line in row[column]] for column in columns)
    return [" & ".join(line) + r" \\" for line in zip_longest(*cells, fillvalue="")]


def _cell_lines(table: PaperTable, cell: TableCell, layout: Layout) -> list[CellLine]:
    if not cell.estimate:
        wrapped = _wrapped(cell.plain_text, layout.widest_name)
        return [CellLine(for_latex(line), _width(line)) for line in wrapped]
    value, interval = text.value(cell.estimate, cell.like), text.interval(cell.estimate, cell.like)
    shown = rf"$\mathbf{{{as_math(value)}}}$" if cell.bold else f"${as_math(value)}$"
    lines = [CellLine(shown, _width(value) + 20 * value.count("e"))]
    if interval:
        width = SMALL_PRINT * _width(interval) + 18 * interval.count("e")
        lines.append(CellLine(rf"{{\scriptsize ${as_math(interval)}$}}", width))
    if count := table.count_of(cell):
        lines.append(CellLine(rf"{{\scriptsize {count}}}", SMALL_PRINT * _width(count)))
    source = " ".join(line.source for line in lines)
    return lines if layout.stacked else [CellLine(source, sum(line.width + 3 for line in lines))]


def as_math(numbers: str) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", numbers)


def _wrapped(words: str, widest: float) -> list[str]:
    lines = [""]
    for word in re.split(r"(?<=[ ,\[=_/-])", text.one_line(words)):
        for piece in word if _width(word) > widest else [word]:
            if _width((lines[-1] + piece).rstrip()) > widest:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines]


def _width(words: str) -> float:
    return sum(map(_char_width, words))


def _char_width(char: str) -> float:
    if char in " .,[]ijl":
        return 3.2
    if char.isascii() and (char.isdigit() or char.islower() or char in "_/()") and char not in "mw":
        return 5.3
    if char.isascii() and char not in "MW":
        return 7.8
    return 9.6 if _pdflatex_has(char) else 48  # 48 for a character that is printed as U+7B56


def _pdflatex_has(char: str) -> bool:
    is_accented = char < "\u017f" and ACCENTED.fullmatch(unicodedata.normalize("NFD", char))
    return bool(char < "\x7f" or char in _SPELLINGS or char in SPECIAL or is_accented)
