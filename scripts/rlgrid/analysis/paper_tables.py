"""The report's tables for people: on the page, in Markdown and in LaTeX."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from rlgrid.analysis import calibrated
from rlgrid.analysis.comparison import Comparison, Scope
from rlgrid.analysis.estimates import Estimate
from rlgrid.analysis.evidence import Count
from rlgrid.analysis.style import Style
from rlgrid.analysis.text import counted, for_latex, for_markdown, interval, number
from rlgrid.runs.outcomes import RETURN

TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
SCALES = {
    "references": "normalised by each env's reference scores",
    "own range": "normalised by the study's own range on each env",
    "mixed": "normalised by reference scores or, where there are none, the study's own range",
}
DIVERGED = "A diverged run counts as the worst outcome on its env."
LATEX_ROWS, LATEX_COLUMNS = 36, 5  # what fits on a page


@dataclass(frozen=True)
class Cell:
    text: str = ""
    estimate: Estimate | None = None
    like: float = 1  # a number of the size that sets the decimals
    bold: bool = False
    count: Count | None = None
    model: str | None = None  # whose name the text is
    aside: str = ""  # only on the page


@dataclass(frozen=True)
class Table:
    header: list[Cell]
    rows: list[list[Cell]]
    caption: str
    names: int = 1  # how many columns hold names


def main_table(comparison: Comparison, style: Style, models: list[str]) -> Table:
    groups, rows = comparison.groups, []
    for scope in groups:
        for index, model in enumerate(m for m in in_order(scope) if m in models):
            row = scope.rows[model]
            names = [
                Cell("" if index else style.label(scope.name)),
                _name(model, comparison, style),
            ]
            estimates = (Cell("–", row.normalized.get(statistic)) for statistic in TITLES)
            rows.append([*names, *estimates, Cell(count=row.count)])
    evidence = comparison.evidence
    compared = "; ".join(f"{style.label(s.name)}: {counted(len(s.envs), 'env')}" for s in groups)
    compared = compared if groups[1:] else counted(len(groups[0].envs), "env")
    best = ", so that 1 is best" * evidence.has_costs
    caption = (
        f"{_subject(comparison, style)}, {SCALES[evidence.scale(evidence.envs)]}{best}, with "
        f"{comparison.method.NAME}. n: runs counted / expected. {_diverged(comparison)}"
        f"Compared on {compared}."
    )
    return Table(list(map(Cell, ["Envs", "Model", *TITLES.values(), "n"])), rows, caption, 2)


def env_table(comparison: Comparison, style: Style, models: list[str]) -> Table:
    evidence, rows = comparison.evidence, []
    for scope in comparison.envs:
        scored = [row for row in scope.rows.values() if row.raw]
        best = max((row.normalized["mean"].value for row in scored), default=0) - 1e-12
        ends = " to ".join(f"{end:z.6g}" for end in evidence.ranges.get(scope.name, []))
        scale = f"{evidence.scale([scope.name])}: {ends}" * bool(ends)
        cells = [Cell(style.label(scope.name), aside=scale)]
        for row in map(scope.rows.get, models):
            mean = row.raw.get("mean") if row else None
            leads = bool(row and mean and len(scored) > 1 and row.normalized["mean"].value >= best)
            cells.append(Cell("–", mean, _size(scope), leads, row.count if row else None))
        rows.append(cells)
    caption = (
        f"{_subject(comparison, style)}: the mean across seeds, not normalised, with "
        f"{comparison.method.NAME}. {'Lower is better. ' * evidence.all_costs}"
        f"{_diverged(comparison)}The best mean is bold, whether or not its lead is clear."
    )
    header = [Cell("Env"), *(_name(model, comparison, style) for model in models)]
    return Table(header, rows, caption)


def ablation_table(
    comparison: Comparison, style: Style, models: list[str], reference: str
) -> Table:
    others, overall = [model for model in models if model != reference], comparison.overall
    rows = []
    for scope in [overall] * (len(comparison.envs) > 1) + comparison.envs:
        own, is_env = scope.rows.get(reference), scope.kind == "env"
        base = (own.raw.get("mean") if is_env else own.normalized.get("iqm")) if own else None
        like = _size(scope) if is_env else 1
        name = style.label(scope.name) if is_env else "All envs (normalised IQM)"
        cells = [Cell(name), Cell("–", base, like)]
        for model in others:
            gap = comparison.difference(scope, model, reference)
            cells.append(Cell("–", gap, like, bold=bool(gap and (gap.low > 0 or gap.high < 0))))
        rows.append(cells)
    scaled = " Normalised, higher is better." * (comparison.evidence.has_costs and len(rows) > 1)
    over_looks = comparison.evidence.seeding and comparison.method is calibrated
    method = comparison.method.NAME + " that allow for the rounds of seeds" * bool(over_looks)
    caption = (
        f"{_subject(comparison, style)}: {style.label(reference)}, and each model's difference "
        f"from it, with {method}. For an env, that is of the means, not "
        f"normalised{', and lower is better' * comparison.evidence.all_costs}.{scaled} "
        f"{_diverged(comparison)}Bold: the interval excludes zero, "
        "without allowing for the number of comparisons."
    )
    names = (_name(model, comparison, style) for model in others)
    header = [Cell("Env"), _name(reference, comparison, style)]
    return Table(header + [replace(name, text=f"Δ {name.text}") for name in names], rows, caption)


def in_order(scope: Scope) -> list[str]:
    """Best first; models without scores last."""
    return list(dict.fromkeys([*scope.ranking, *scope.rows]))


def markdown(tables: list[Table]) -> str:
    def cell(cell: Cell) -> str:
        if not (estimate := cell.estimate):
            return str(cell.count) if cell.count and not cell.text else for_markdown(cell.text)
        value = number(estimate.value, cell.like)
        parts = f"**{value}**" if cell.bold else value, interval(estimate, cell.like), _gaps(cell)
        return " ".join(filter(None, parts))

    lines = []
    for table in tables:
        marks = ["---"] * table.names + ["---:"] * (len(table.header) - table.names)
        header, *rows = (list(map(cell, row)) for row in [table.header, *table.rows])
        lines += [f"| {' | '.join(row)} |" for row in [header, marks, *rows]]
        lines += ["", for_markdown(table.caption), ""]
    return "\n".join(lines)


def latex(tables: list[Table]) -> str:
    def cell(cell: Cell) -> str:
        if not (estimate := cell.estimate):
            return str(cell.count) if cell.count and not cell.text else for_latex(cell.text)
        value = number(estimate.value, cell.like)
        span = f"${interval(estimate, cell.like)}$" * estimate.has_interval
        small = " ".join(filter(None, [span, _gaps(cell)]))
        shown = rf"$\mathbf{{{value}}}$" if cell.bold else f"${value}$"
        return shown + rf" {{\tiny {small}}}" * bool(small)

    lines = [r"% Needs \usepackage{booktabs}."]
    for index, table in enumerate(part for whole in tables for part in _pages(whole)):
        header, *rows = (" & ".join(map(cell, r)) + r" \\" for r in [table.header, *table.rows])
        columns = "l" * table.names + "r" * (len(table.header) - table.names)
        lines += [r"\clearpage"] * (index % 10 == 9)  # LaTeX holds back only so many floats
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{for_latex(table.caption)}}}",
        ]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header]
        for number_, (row, text) in enumerate(zip(table.rows, rows, strict=True)):
            lines += [r"\midrule"] * bool(not number_ or (table.names > 1 and row[0].text)) + [text]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table*}"]
    return "\n".join([*lines, ""])


def _pages(table: Table) -> Iterator[Table]:
    names = table.names
    for left in range(names, len(table.header), LATEX_COLUMNS):
        header, *rows = (
            row[:names] + row[left : left + LATEX_COLUMNS] for row in [table.header, *table.rows]
        )
        for top in range(0, len(rows), LATEX_ROWS):
            caption = "Continued." if top or left > names else table.caption
            yield replace(table, header=header, rows=rows[top : top + LATEX_ROWS], caption=caption)


def _gaps(cell: Cell) -> str:
    count = cell.count
    return f"(n = {count})" if count and (count.diverged or count.n < count.expected) else ""


def _name(model: str, comparison: Comparison, style: Style) -> Cell:
    aside = "published" * (model in comparison.evidence.published)
    return Cell(style.label(model), model=model, aside=aside)


def _size(scope: Scope) -> float:
    return max((abs(row.raw["mean"].value) for row in scope.rows.values() if row.raw), default=1)


def _subject(comparison: Comparison, style: Style) -> str:
    metric = comparison.evidence.name
    return "Final scores" if style.label(metric) == RETURN else f"Scores of {style.label(metric)}"


def _diverged(comparison: Comparison) -> str:
    return f"{DIVERGED} " * any(row.count.diverged for row in comparison.overall.rows.values())
