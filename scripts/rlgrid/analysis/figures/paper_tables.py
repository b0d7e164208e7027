"""The report's tables for people: as the page, Markdown and LaTeX show them."""

from collections import Counter
from dataclasses import dataclass, replace

from rlgrid.analysis import looks
from rlgrid.analysis.comparison import Comparison, Scope
from rlgrid.analysis.evidence import Count
from rlgrid.analysis.figures.style import Style
from rlgrid.analysis.stats import calibrated
from rlgrid.analysis.stats.estimates import Estimate
from rlgrid.analysis.stats.verdict import seeds_for_one_env
from rlgrid.analysis.text import counted, for_markdown, interval, listing, value
from rlgrid.runs.scale import RETURN

TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
SCALES = {
    "references": "normalised by each env's reference scores",
    "own range": "normalised by the study's own range on each env",
    "mixed": "normalised by reference scores or, where there are none, the study's own range",
}
FEW_RUNS = 20  # up to which a caption explains the least width of an interval
DIVERGED = "A diverged run counts as the worst outcome on its env."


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
    usual: int | None = None  # the number of runs behind most estimates, which the caption gives

    def count_of(self, cell: Cell) -> str:
        """For the files, unless it is the usual one."""
        count = cell.count
        is_usual = not count or count == (self.usual, self.usual, 0, 0)
        return "" if is_usual else f"(n = {count})"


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
    sizes = {s.name: _envs_of(s) if s.left_out else counted(len(s.envs), "env") for s in groups}
    compared = "; ".join(f"{style.label(name)}: {size}" for name, size in sizes.items())
    compared = compared if groups[1:] else sizes[groups[0].name]
    best = ", so that 1 is best" * evidence.has_costs
    caption = (
        f"{_subject(comparison, style)}, {SCALES[evidence.scale(evidence.envs)]}{best}, with "
        f"{comparison.method.NAME}. n: runs counted / expected. {_diverged(comparison)}"
        f"Compared on {compared}.{_why_wide(comparison, style, groups, models)}"
    )
    return Table(list(map(Cell, ["Envs", "Model", *TITLES.values(), "n"])), rows, caption, 2)


def env_table(comparison: Comparison, style: Style, models: list[str]) -> Table:
    evidence, rows = comparison.evidence, []
    for scope in comparison.envs:
        scored = [row for row in scope.rows.values() if row.raw]
        best = max((row.normalized["mean"].value for row in scored), default=0) - 1e-12
        ends = _ends(*evidence.ranges[scope.name], "to") if scope.name in evidence.ranges else ""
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
        f"{_why_wide(comparison, style, comparison.envs, models)}"
    )
    header = [Cell("Env"), *(_name(model, comparison, style) for model in models)]
    return _by_env(header, rows, caption)


def ablation_table(
    comparison: Comparison, style: Style, models: list[str], reference: str
) -> Table:
    others, overall = [model for model in models if model != reference], comparison.overall
    rows, tail = [], looks.tail(comparison.evidence.seeding)
    for scope in [overall] * (len(comparison.envs) > 1) + comparison.envs:
        own, is_env = scope.rows.get(reference), scope.kind == "env"
        base = (own.raw.get("mean") if is_env else own.normalized.get("iqm")) if own else None
        like = _size(scope) if is_env else 1
        name = style.label(scope.name) if is_env else f"{_envs_of(overall)} (normalised IQM)"
        counts = {model: row.count for model, row in scope.rows.items()}
        cells = [Cell(name), Cell("–", base, like, count=counts.get(reference))]
        for model in others:
            pairs = [(model, reference), (reference, model)]
            is_clear = any(comparison.is_ahead(scope, *pair) for pair in pairs)
            gap = comparison.difference(scope, model, reference, tail)
            cells.append(Cell("–", gap, like, is_clear, counts.get(model)))
        rows.append(cells)
    scaled = " Normalised, higher is better." * (comparison.evidence.has_costs and len(rows) > 1)
    over_looks = comparison.evidence.seeding and comparison.method is calibrated
    method = comparison.method.NAME + " that allow for the rounds of seeds" * bool(over_looks)
    caption = (
        f"{_subject(comparison, style)}: {style.label(reference)}, and each model's difference "
        f"from it, with {method}. For an env, that is of the means, not "
        f"normalised{', and lower is better' * comparison.evidence.all_costs}.{scaled} "
        f"{_diverged(comparison)}Bold: the lead is clear, even with the leader's failed runs as "
        "the worst outcome, but without allowing for the number of comparisons. On one env, that "
        f"takes {seeds_for_one_env(tail)} seeds."
    )
    if overall.left_out and len(comparison.envs) > 1:
        left_out = listing(map(style.label, overall.left_out))
        caption += f" The first row leaves out {left_out}, where not every model has a score."
    names = (_name(model, comparison, style) for model in others)
    header = [Cell("Env"), _name(reference, comparison, style)]
    return _by_env(header + [replace(name, text=f"Δ {name.text}") for name in names], rows, caption)


def _why_wide(comparison: Comparison, style: Style, scopes: list[Scope], models: list[str]) -> str:
    """Sentences on what widens the intervals beyond the spread of the scores."""
    if comparison.method is not calibrated:
        return ""
    ranges = comparison.evidence.ranges
    scaled = (s for s in scopes if s.ranking and any(len({*ranges[env]}) > 1 for env in s.envs))
    rows = [(scope, model) for scope in scaled for model in models if model in scope.ranking]
    rows = [(s, m) for s, m in rows if s.rows[m].normalized["mean"].has_interval]
    counts = [scope.rows[model].count.n for scope, model in rows]
    text = ""
    if counts and (fewest := min(counts)) <= FEW_RUNS:
        ends = "the normalised 0 and 1"
        if scopes[0].kind == "env":
            env = next(scope.name for scope, model in rows if scope.rows[model].count.n == fewest)
            low, high = ranges[env]
            ends += f", which on {style.label(env)} are {_ends(low, high, 'and')}"
        part = f"{calibrated.reach(fewest):.0%}"
        text += (
            f" {fewest} runs can all miss an outcome that {part} of the seeds have, so the "
            f"interval of their mean reaches at least {part} of the way to {ends}."
        )
    sharing = (m for scope, m in rows if len(scope.envs) > 1 and comparison.shares_luck(scope, m))
    if names := listing(map(style.label, dict.fromkeys(sharing)), 4):
        text += f" For {names}, a seed's luck may carry across envs, so seeds count, not runs."
    return text


def _ends(low: float, high: float, word: str) -> str:
    digits = 6 if f"{low:.4g}" != f"{high:.4g}" else 12
    return f"{low:z.{digits}g} {word} {high:z.{digits}g}"


def _by_env(header: list[Cell], rows: list[list[Cell]], caption: str) -> Table:
    counts = Counter(cell.count.n for row in rows for cell in row if cell.count and cell.estimate)
    if not counts:
        return Table(header, rows, caption)
    [(usual, _)] = counts.most_common(1)
    return Table(header, rows, f"{caption} n = {usual:,} unless it is given.", usual=usual)


def _envs_of(scope: Scope) -> str:
    whole = len(scope.envs) + len(scope.left_out)
    return f"{len(scope.envs)} of {whole} envs" if scope.left_out else "All envs"


def in_order(scope: Scope) -> list[str]:
    """Best first; models without scores last."""
    return list(dict.fromkeys([*scope.ranking, *scope.rows]))


def markdown(tables: list[Table]) -> str:
    def spell(table: Table, cell: Cell) -> str:
        if not (estimate := cell.estimate):
            return str(cell.count) if cell.count and not cell.text else for_markdown(cell.text)
        shown = f"**{value(estimate, cell.like)}**" if cell.bold else value(estimate, cell.like)
        return " ".join(filter(None, [shown, interval(estimate, cell.like), table.count_of(cell)]))

    lines = []
    for table in tables:
        marks = ["---"] * table.names + ["---:"] * (len(table.header) - table.names)
        header, *rows = ([spell(table, c) for c in row] for row in [table.header, *table.rows])
        lines += [f"| {' | '.join(row)} |" for row in [header, marks, *rows]]
        lines += ["", for_markdown(table.caption), ""]
    return "\n".join(lines)


def _name(model: str, comparison: Comparison, style: Style) -> Cell:
    aside = "published" * (model in comparison.evidence.published)
    return Cell(style.label(model), model=model, aside=aside)


def _size(scope: Scope) -> float:
    return max((abs(row.raw["mean"].value) for row in scope.rows.values() if row.raw), default=1)


def _subject(comparison: Comparison, style: Style) -> str:
    name, meaning = style.label(comparison.evidence.name), style.meaning(comparison.evidence)
    return "Final scores" if name == RETURN else f"Scores of {name}{meaning}"


def _diverged(comparison: Comparison) -> str:
    return f"{DIVERGED} " * any(row.count.diverged for row in comparison.overall.rows.values())
