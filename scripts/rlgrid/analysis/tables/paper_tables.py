"""Building the tables for the page and for papers, and writing them as Markdown."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rlgrid.analysis.cells import RunCount
from rlgrid.analysis.comparison import Comparison, Scope
from rlgrid.analysis.stats import calibrated
from rlgrid.analysis.stats.estimates import Estimate
from rlgrid.analysis.stats.lead import seeds_for_one_env
from rlgrid.analysis.stats.standard_errors import Sample, is_shared
from rlgrid.analysis.style import Style
from rlgrid.analysis.text import DIVERGED, STATISTIC_TITLES, interval, one_line, value
from rlgrid.runs.scale import RETURN
from rlgrid.words import counted, listed

SCALES = {
    "references": "normalised by each env's reference scores",
    "own range": "normalised by the study's own range on each env",
    "mixed": "normalised by reference scores or, where there are none, the study's own range",
}
FEW_RUNS = 20  # up to which a caption mentions the least width of an interval


@dataclass(frozen=True)
class TableCell:
    text: str = ""
    estimate: Estimate | None = None
    like: float = 1  # the estimate is shown with the decimals that suit this number
    bold: bool = False
    count: RunCount | None = None
    model: str | None = None  # set if the text is this model's name
    aside: str = ""  # small print, only on the page

    @property
    def plain_text(self) -> str:
        return str(self.count) if self.count and not self.text else self.text


@dataclass(frozen=True)
class PaperTable:
    header: list[TableCell]
    rows: list[list[TableCell]]
    caption: str
    names: int = 1  # how many columns hold names
    usual: int | None = None  # the number of runs behind most estimates, which the caption gives

    def count_of(self, cell: TableCell) -> str:
        """Return the cell's "(n = ...)". Empty if it has the usual n, all present and healthy."""
        return "" if cell.count in (None, (self.usual, self.usual, 0, 0)) else f"(n = {cell.count})"


def main_table(comparison: Comparison, style: Style, models: list[str]) -> PaperTable:
    """Return each model's aggregate scores, overall and for each suite."""
    evidence, groups = comparison.evidence, comparison.groups
    rows = []
    for scope in groups:
        for index, model in enumerate(m for m in scope.models if m in models):
            row = scope.rows[model]
            envs = TableCell("" if index else style.label(scope.name))
            name = _model_cell(model, comparison, style)
            estimates = (TableCell("–", row.normalized.get(key)) for key in STATISTIC_TITLES)
            rows.append([envs, name, *estimates, TableCell(count=row.count)])
    sizes = {s.name: _envs_of(s) if s.left_out else counted(len(s.envs), "env") for s in groups}
    by_suite = "; ".join(f"{style.label(name)}: {size}" for name, size in sizes.items())
    compared = by_suite if len(groups) > 1 else sizes[groups[0].name]
    best = ", so that 1 is best" if evidence.has_costs else ""
    caption = _sentences(
        f"{_subject(comparison, style)}, {SCALES[evidence.scaled_by(evidence.envs)]}{best}, with "
        f"{comparison.method.NAME}. n: runs counted / expected.",
        _divergence_note(comparison),
        f"Compared on {compared}.",
        *_why_wide(comparison, style, groups, models),
    )
    header = list(map(TableCell, ["Envs", "Model", *STATISTIC_TITLES.values(), "n"]))
    return PaperTable(header, rows, caption, names=2)


def env_table(comparison: Comparison, style: Style, models: list[str]) -> PaperTable:
    """Return each model's raw mean on each env."""
    evidence = comparison.evidence
    rows = []
    for scope in comparison.envs:
        scored = [row for row in scope.rows.values() if row.raw]
        best = max((row.normalized["mean"].value for row in scored), default=0) - 1e-12
        scale = ""
        if ends := evidence.scales[scope.name].ends:
            scale = f"{evidence.scaled_by([scope.name])}: {_format_range(ends)}"
        cells = [TableCell(style.label(scope.name), aside=scale)]
        like = largest_mean(scope)
        for row in map(scope.rows.get, models):
            mean = row.raw.get("mean") if row else None
            bold = bool(row and mean and len(scored) > 1 and row.normalized["mean"].value >= best)
            cells.append(TableCell("–", mean, like, bold, row.count if row else None))
        rows.append(cells)
    caption = _sentences(
        f"{_subject(comparison, style)}: the mean across seeds, not normalised, with "
        f"{comparison.method.NAME}.",
        "Lower is better." if evidence.all_costs else "",
        _divergence_note(comparison),
        "The best mean is bold, even if its lead is not significant.",
        *_why_wide(comparison, style, comparison.envs, models),
    )
    header = [TableCell("Env"), *(_model_cell(model, comparison, style) for model in models)]
    return _with_usual_n(header, rows, caption)


def ablation_table(
    comparison: Comparison, style: Style, models: list[str], reference: str
) -> PaperTable:
    """Return the score of `reference`, and each other model's difference from it."""
    evidence, overall, tail = comparison.evidence, comparison.overall, comparison.tail
    others = [model for model in models if model != reference]
    has_overall_row = len(comparison.envs) > 1
    rows = []
    for scope in [overall, *comparison.envs] if has_overall_row else comparison.envs:
        is_env = scope.kind == "env"
        base = None
        if own := scope.rows.get(reference):
            base = own.raw.get("mean") if is_env else own.normalized.get("iqm")
        like = largest_mean(scope) if is_env else 1
        name = style.label(scope.name) if is_env else f"{_envs_of(overall)} (normalised IQM)"
        counts = {model: row.count for model, row in scope.rows.items()}
        cells = [TableCell(name), TableCell("–", base, like, count=counts.get(reference))]
        for model in others:
            pairs = [(model, reference), (reference, model)]
            is_decided = any(comparison.is_ahead(scope, *pair) for pair in pairs)
            gap = comparison.difference(scope, model, reference, tail)
            cells.append(TableCell("–", gap, like, is_decided, counts.get(model)))
        rows.append(cells)
    method = comparison.method.NAME
    if evidence.seed_rounds and comparison.method is calibrated:
        method += ", corrected for testing after each round of seeds"
    cells_by_env = [evidence.cell(env, model) for env in evidence.envs for model in models]
    needed = seeds_for_one_env(tail) or 0
    caption = _sentences(
        f"{_subject(comparison, style)}: {style.label(reference)}, and each model's difference "
        f"from it, with {method}.",
        "Rows for single envs compare raw means"
        + (", where lower is better." if evidence.all_costs else "."),
        "In the first row, higher is better." if evidence.has_costs and has_overall_row else "",
        _divergence_note(comparison),
        "Bold differences are significant at the 5% level, without correction for multiple "
        "comparisons.",
        "They remain so if the better model's failed runs count as the worst outcome."
        if any(cell.failed for cell in cells_by_env)
        else "",
        f"On a single env, significance usually takes at least {needed} seeds."
        if any(0 < cell.finished < needed for cell in cells_by_env)
        else "",
    )
    if overall.left_out and has_overall_row:
        left_out = listed(map(style.label, overall.left_out), 8)
        caption += f" The first row leaves out {left_out}, where not every model has a score."
    names = (_model_cell(model, comparison, style) for model in others)
    header = [TableCell("Env"), _model_cell(reference, comparison, style)]
    header += [replace(name, text=f"Δ {name.text}") for name in names]
    return _with_usual_n(header, rows, caption)


def _why_wide(
    comparison: Comparison, style: Style, scopes: list[Scope], models: list[str]
) -> Iterator[str]:
    """Yield a sentence on each thing that widens the intervals beyond the scores' spread."""
    if comparison.method is not calibrated:
        return
    scales = comparison.evidence.scales
    scaled = (s for s in scopes if s.ranking and any(len({*scales[e].ends}) > 1 for e in s.envs))
    rows = [(scope, model) for scope in scaled for model in models if model in scope.ranking]
    rows = [(s, m) for s, m in rows if s.rows[m].normalized["mean"].has_interval]
    counts = [scope.rows[model].count.n for scope, model in rows]
    if counts and (fewest := min(counts)) <= FEW_RUNS:
        yield (
            f"With as few as {fewest} runs, intervals have a minimum width, to allow for outcomes "
            "that no run happened to show."
        )
    scores = comparison.evidence.scores
    sharing = (m for s, m in rows if len(s.envs) > 1 and is_shared(Sample(scores(m, s.envs))))
    if names := listed(map(style.label, dict.fromkeys(sharing))):
        yield (
            "Runs with the same seed may be correlated across envs, so the intervals of "
            f"{names} treat each seed as one sample."
        )


def _sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _format_range(ends: tuple[float, ...]) -> str:
    low, high = ends
    digits = 6 if f"{low:.4g}" != f"{high:.4g}" else 12
    return f"{low:z.{digits}g} to {high:z.{digits}g}"


def _with_usual_n(header: list[TableCell], rows: list[list[TableCell]], caption: str) -> PaperTable:
    """Build a table of envs whose caption gives the commonest n, so that most cells need none."""
    counts = Counter(cell.count.n for row in rows for cell in row if cell.count and cell.estimate)
    if not counts:
        return PaperTable(header, rows, caption)
    [(usual, _)] = counts.most_common(1)
    return PaperTable(header, rows, f"{caption} n = {usual:,} unless it is given.", usual=usual)


def _envs_of(scope: Scope) -> str:
    whole = len(scope.envs) + len(scope.left_out)
    return f"{len(scope.envs)} of {whole} envs" if scope.left_out else "All envs"


def _model_cell(model: str, comparison: Comparison, style: Style) -> TableCell:
    aside = "published" if model in comparison.evidence.published else ""
    return TableCell(style.label(model), model=model, aside=aside)


def largest_mean(scope: Scope) -> float:
    return max((abs(row.raw["mean"].value) for row in scope.rows.values() if row.raw), default=1)


def _subject(comparison: Comparison, style: Style) -> str:
    name, meaning = style.label(comparison.evidence.name), style.score_meaning(comparison.evidence)
    return "Final scores" if name == RETURN else f"Scores of {name}{meaning}"


def _divergence_note(comparison: Comparison) -> str:
    return DIVERGED if any(row.count.diverged for row in comparison.overall.rows.values()) else ""


def markdown(tables: list[PaperTable]) -> str:
    lines = []
    for table in tables:
        marks = ["---"] * table.names + ["---:"] * (len(table.header) - table.names)
        head, *rows = ([_markdown_cell(table, c) for c in r] for r in [table.header, *table.rows])
        lines += [f"| {' | '.join(row)} |" for row in [head, marks, *rows]]
        lines += ["", _for_markdown(table.caption), ""]
    return "\n".join(lines)


def _markdown_cell(table: PaperTable, cell: TableCell) -> str:
    if not cell.estimate:
        return _for_markdown(cell.plain_text)
    number, ends = value(cell.estimate, cell.like), interval(cell.estimate, cell.like)
    parts = [f"**{number}**" if cell.bold else number, ends, table.count_of(cell)]
    return " ".join(filter(None, parts))


def _for_markdown(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(words))
