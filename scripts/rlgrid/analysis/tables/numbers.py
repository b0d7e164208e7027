"""numbers.tex: each score, interval and lead under a key, so that a paper's text follows them."""

import re
from collections.abc import Iterator
from itertools import combinations, permutations

from rlgrid.analysis import text
from rlgrid.analysis.analysis import Analysis
from rlgrid.analysis.comparison import Comparison, Scope
from rlgrid.analysis.compute import total
from rlgrid.analysis.stats.estimates import Estimate
from rlgrid.analysis.style import Style
from rlgrid.analysis.tables.latex import as_math, for_latex
from rlgrid.analysis.tables.paper_tables import largest_mean
from rlgrid.credentials import hide_obvious_secrets
from rlgrid.words import hours

MACROS = r"""% \result{KEY} gives a value below, and \resultinterval{KEY} its 95% interval.
% \resultlow and \resulthigh give the ends. For several studies, write \result[NAME]{KEY}.
\def\rlgridstudy{STUDY}
\providecommand\rlgridstore[4]{%
  \expandafter\gdef\csname rlgrid/\rlgridstudy/\detokenize{#1}\endcsname##1{##1{#2}{#3}{#4}}}
\providecommand\rlgridplain[2]{\rlgridstore{#1}{#2}{?}{?}}
\providecommand\rlgridset[4]{\rlgridstore{#1}{\ensuremath{#2}}{\ensuremath{#3}}{\ensuremath{#4}}}
\providecommand\rlgridget[3]{\ifcsname rlgrid/#2/\detokenize{#3}\endcsname
  \csname rlgrid/#2/\detokenize{#3}\endcsname#1\else
  \errmessage{numbers.tex of #2 has no key \detokenize{#3}. That file lists all keys}\fi}
\def\rlgridvalue#1#2#3{#1}\def\rlgridlow#1#2#3{#2}\def\rlgridhigh#1#2#3{#3}
\def\rlgridinterval#1#2#3{\ensuremath{[#2, #3]}}
\providecommand\result[2][\rlgridstudy]{\rlgridget\rlgridvalue{#1}{#2}}
\providecommand\resultlow[2][\rlgridstudy]{\rlgridget\rlgridlow{#1}{#2}}
\providecommand\resulthigh[2][\rlgridstudy]{\rlgridget\rlgridhigh{#1}{#2}}
\providecommand\resultinterval[2][\rlgridstudy]{\rlgridget\rlgridinterval{#1}{#2}}
"""

Entry = tuple[list[str], list[str]]  # the parts of its key; its value, and its interval's ends


def numbers(analysis: Analysis, style: Style, reference: str | None) -> str:
    lines = [MACROS.replace("STUDY", key_of(analysis.study.name))]
    entries = list(_about_study(analysis, style))
    for metric, comparison in analysis.comparisons.items():
        prefix = [] if comparison is analysis.main else [metric]
        entries += ((prefix + key, value) for key, value in _of_metric(comparison, reference))
    keys = [key_of("/".join(key)) for key, _ in entries]
    seen: set[str] = set()
    for key, (_, values) in zip(keys, entries, strict=True):
        while key in seen:  # names that differ only in what a key cannot hold
            key += "+"
        seen.add(key)
        macro = "rlgridset" if len(values) > 1 else "rlgridplain"
        lines.append(f"\\{macro}{''.join(f'{{{part}}}' for part in [key, *values])}%")
    return "\n".join([*lines, ""])


def key_of(name: str) -> str:
    """Return a name with a dash for each character that LaTeX would not read as text."""
    return re.sub(r"[^A-Za-z0-9_.,=+/\[\]()-]", "-", hide_obvious_secrets(name))


def _about_study(analysis: Analysis, style: Style) -> Iterator[Entry]:
    spent, overall = total(analysis.spent), analysis.main.overall
    yield ["runs"], [f"{sum(bool(status.result) for status in analysis.statuses):,}"]
    yield ["envs"], [str(len(overall.envs))]
    yield ["cpu_hours"], [hours(spent.cpu_seconds)]
    yield ["gpu_hours"], [hours(spent.gpu_seconds)]
    for leader in overall.ranking[:1]:
        yield ["leader"], [for_latex(style.label(leader))]


def _of_metric(comparison: Comparison, reference: str | None) -> Iterator[Entry]:
    for scope in [*comparison.groups, *comparison.envs]:
        where = [] if scope.kind == "all" else [scope.name]
        like = largest_mean(scope) if scope.kind == "env" else 1
        for model, row in scope.rows.items():
            yield [*where, model, "n"], [str(row.count.n)]
            for statistic, estimate in (row.raw if scope.kind == "env" else row.normalized).items():
                yield [*where, model, statistic], _spelled(estimate, like)
        for pair, lead in _leads(comparison, scope, reference):
            yield [*where, *pair, "lead"], _spelled(lead, like)
    if comparison.evidence.ranks:
        for (first, second), chance in comparison.improvements.items():
            opposite = Estimate(1 - chance.value, 1 - chance.high, 1 - chance.low)
            yield [first, second, "improvement"], _spelled(chance)
            yield [second, first, "improvement"], _spelled(opposite)
        for first, second in permutations(_paired(comparison, comparison.overall, reference), 2):
            yield [first, second, "verdict"], [_verdict(comparison, first, second)]


def _paired(comparison: Comparison, scope: Scope, reference: str | None) -> list[str]:
    """Return the figures' models that have scores in the scope, and then the reference."""
    models = [*(model for model in comparison.shown if model != reference), reference]
    return [model for model in models if model and model in scope.ranking]


def _leads(
    comparison: Comparison, scope: Scope, reference: str | None
) -> Iterator[tuple[tuple[str, str], Estimate]]:
    """Yield each pair's lead in both orders. It is positive if the first model is the better."""
    is_raw_cost = scope.kind == "env" and comparison.evidence.scales[scope.name].sign < 0
    # The reference comes second, as in the ablation table: a bootstrap depends on the order.
    for first, second in combinations(_paired(comparison, scope, reference), 2):
        if gap := comparison.difference(scope, first, second, comparison.tail):
            opposite = Estimate(-gap.value, -gap.high, -gap.low)
            yield (first, second), opposite if is_raw_cost else gap
            yield (second, first), gap if is_raw_cost else opposite


def _verdict(comparison: Comparison, first: str, second: str) -> str:
    if comparison.is_ahead(comparison.overall, first, second):
        return "ahead of"
    is_behind = comparison.is_ahead(comparison.overall, second, first)
    return "behind" if is_behind else "not clearly different from"


def _spelled(estimate: Estimate, like: float = 1) -> list[str]:
    """Return the value and its interval's ends. With too few seeds, those are question marks."""
    figures = list(map(as_math, text.spelled(estimate, like)))
    return figures if estimate.has_interval else [figures[0], "?", "?"]
