"""The variants of each model, by the value of each swept param."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from rlgrid.analysis.comparison import Scope
from rlgrid.analysis.evidence import Count
from rlgrid.analysis.figures.short_names import of_param
from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run


@dataclass(frozen=True)
class Sweep:
    model: str
    param: str
    variants: dict[str, list[str]]  # for each value, the variants with scores, best first
    count: Count
    best: int  # the place of the best variant's value

    def ticks(self, hide: Callable[[str], str]) -> list[str]:
        return of_param(self.param, self.variants, hide)


def find_sweeps(runs: list[Run], overall: Scope) -> list[Sweep]:
    axes: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for run in (run for run in runs if run.swept and run.label in overall.rows):
        for param, value in run.swept.items():
            axes[run.model, param][as_text(value)].add(run.label)
    sweeps = []
    for (model, param), values in axes.items():
        order = list(values)
        with suppress(ValueError):
            order = sorted(values, key=float)
        variants = {v: [label for label in overall.ranking if label in values[v]] for v in order}
        best = (i for m in overall.ranking for i, value in enumerate(order) if m in values[value])
        counts = (overall.rows[label].count for labels in values.values() for label in labels)
        sweeps.append(Sweep(model, param, variants, Count.total(counts), next(best, 0)))
    return sweeps
