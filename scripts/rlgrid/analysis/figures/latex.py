"""Tables for pdflatex, laid out to fit a page. Widths are in points, and err on the wide side."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from rlgrid.analysis import text
from rlgrid.analysis.figures.paper_tables import Cell, Table

PAGE_WIDTH, PAGE_LINES = 397, 38  # 5.5 in
BETWEEN_COLUMNS = 8
STYLE = rf"\centering\small\setlength{{\tabcolsep}}{{{BETWEEN_COLUMNS // 2}pt}}"
SYMBOLS = "leq geq approx infty mathord- to surd times"
# What LaTeX's default fonts have beyond ASCII.
ACCENTED = re.compile(r"[a-zA-Z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
SPECIAL = "ßæÆøØłŁœŒ×÷±°µ·—…§©®²³£€\u2018\u2019“”"


def _greek(letter: str) -> str:
    """Its name, as LaTeX spells it."""
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.lower() if letter.islower() else name.capitalize()


_SPELLINGS = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-"},  # else options of `\\`, or ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    **{sign: f"$\\{name}$" for sign, name in zip("≤≥≈∞−→✓✗", SYMBOLS.split(), strict=True)},
    **{letter: f"$\\{_greek(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
}


class Line(NamedTuple):
    """Of one cell."""

    source: str
    width: float


class Layout(NamedTuple):
    stacked: bool  # whether intervals go below their values
    widest_name: float  # a longer one takes several lines


WHOLE = Layout(False, 300), Layout(True, 300), Layout(True, 90), Layout(True, 62)
SPLIT = Layout(True, 90)
Row = list[list[Line]]


def for_latex(words: str) -> str:
    """A sign that pdflatex lacks is given by its number there, and as it is to other engines."""
    return "".join(
        _SPELLINGS.get(sign, sign)
        if _is_known(sign)
        else rf"\ifdefined\Umathchar {sign}\else U+{ord(sign):04X}\fi{{}}"
        for sign in text.one_line(words)
    )


def latex(tables: list[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for index, part in enumerate(part for table in tables for part in _parts(table)):
        lines += [r"\clearpage"] * (index % 10 == 9)  # LaTeX holds back only so many floats
        lines += [r"\begin{table*}", STYLE, *part, r"\end{table*}"]
    return "\n".join([*lines, ""])


def _parts(table: Table) -> Iterator[list[str]]:
    """Whole, in the first layout that fits; or else split."""
    for layout in [*WHOLE, SPLIT]:
        rows = [[_lines(table, c, layout) for c in row] for row in [table.header, *table.rows]]
        widths = [
            BETWEEN_COLUMNS + max(line.width for cell in column for line in cell)
            for column in zip(*rows, strict=True)
        ]
        if sum(widths) <= PAGE_WIDTH:
            break
    header, *body = rows
    caption = table.caption
    for columns in _columns_that_fit(widths, table.names):
        for numbers in _rows_that_fit(body):
            kinds = "".join("l" if column < table.names else "r" for column in columns)
            lines = [rf"\caption{{{for_latex(caption)}}}", rf"\begin{{tabular}}{{{kinds}}}"]
            lines += [r"\toprule", *_set(header, columns)]
            for number in numbers:
                begins = number == numbers[0] or (table.names > 1 and table.rows[number][0].text)
                lines += [r"\midrule"] * bool(begins) + _set(body[number], columns)
            yield [*lines, r"\bottomrule", r"\end{tabular}"]
            caption = "Continued."


def _columns_that_fit(widths: list[float], names: int) -> Iterator[list[int]]:
    """Each group begins with the columns of names."""
    group = list(range(names))
    for column in range(names, len(widths)):
        if group[names:] and sum(widths[each] for each in [*group, column]) > PAGE_WIDTH:
            yield group
            group = group[:names]
        group.append(column)
    yield group


def _rows_that_fit(rows: list[Row]) -> Iterator[list[int]]:
    page, lines = list[int](), 0
    for number, row in enumerate(rows):
        if page and lines + max(map(len, row)) > PAGE_LINES:
            yield page
            page, lines = [], 0
        page.append(number)
        lines += max(map(len, row))
    yield from [page] * bool(page)


def _set(row: Row, columns: list[int]) -> list[str]:
    cells = ([line.source for line in row[column]] for column in columns)
    return [" & ".join(line) + r" \\" for line in zip_longest(*cells, fillvalue="")]


def _lines(table: Table, cell: Cell, layout: Layout) -> list[Line]:
    if not cell.estimate:
        words = str(cell.count) if cell.count and not cell.text else cell.text
        return [Line(for_latex(line), _width(line)) for line in _wrapped(words, layout.widest_name)]
    value, interval = text.value(cell.estimate, cell.like), text.interval(cell.estimate, cell.like)
    shown = rf"$\mathbf{{{_math(value)}}}$" if cell.bold else f"${_math(value)}$"
    lines = [Line(shown, _width(value) + 20 * ("e" in value))]
    if interval:
        width = 0.75 * _width(interval) + 15 * interval.count("e")
        lines.append(Line(rf"{{\tiny ${_math(interval)}$}}", width))
    if count := table.count_of(cell):
        lines.append(Line(rf"{{\tiny {count}}}", 0.75 * _width(count)))
    if layout.stacked:
        return lines
    return [Line(" ".join(line.source for line in lines), sum(line.width + 3 for line in lines))]


def _math(numbers: str) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", numbers)


def _wrapped(words: str, widest: float) -> list[str]:
    """Broken after spaces and punctuation, or else anywhere."""
    lines = [""]
    for word in re.split(r"(?<=[ ,\[=_/-])", text.one_line(words)):
        for piece in word if _width(word) > widest else [word]:
            lines += [""] * (_width((lines[-1] + piece).rstrip()) > widest)
            lines[-1] += piece
    return [line.strip() for line in lines]


def _width(words: str) -> float:
    return sum(map(_width_of_sign, words))


def _width_of_sign(sign: str) -> float:
    if sign in " .,[]ijl":
        return 3.2
    if sign.isascii() and (sign.isdigit() or sign.islower() or sign in "_/()") and sign not in "mw":
        return 5.3
    if sign.isascii() and sign not in "MW":
        return 7.8
    return 9.6 if _is_known(sign) else 48


def _is_known(sign: str) -> bool:
    is_accented = sign < "\u017f" and ACCENTED.fullmatch(unicodedata.normalize("NFD", sign))
    return bool(sign < "\x7f" or sign in _SPELLINGS or sign in SPECIAL or is_accented)
