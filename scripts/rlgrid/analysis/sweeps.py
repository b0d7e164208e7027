"""The variants of each model, by the value of each swept param."""

from collections import defaultdict
from dataclasses import dataclass

from rlgrid.analysis.comparison import Scope
from rlgrid.analysis.evidence import Count
from rlgrid.runs.command import as_text
from rlgrid.runs.run import Run


@dataclass(frozen=True)
class Sweep:
    model: str
    param: str
    variants: dict[str, list[str]]  # for each value, the variants with scores, best first
    count: Count


def find_sweeps(runs: list[Run], overall: Scope) -> list[Sweep]:
    axes: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for run in (run for run in runs if run.swept and run.label in overall.rows):
        for param, value in run.swept.items():
            axes[run.model, param][as_text(value)].add(run.label)
    sweeps = []
    for (model, param), values in axes.items():
        variants = {
            value: [label for label in overall.ranking if label in labels]
            for value, labels in values.items()
        }
        counts = (overall.rows[label].count for labels in values.values() for label in labels)
        sweeps.append(Sweep(model, param, variants, Count.total(counts)))
    return sweeps
