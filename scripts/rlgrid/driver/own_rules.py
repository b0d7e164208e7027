"""The `study` that a user's own rules see. docs/own-rules.md describes it."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlgrid.driver.deciding import Deciding
from rlgrid.driver.plan import Plan
from rlgrid.runs import scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run, folder_name

WILDCARDS = ("env", "model", "seed", "hash")  # by which a rule names runs

Words = tuple[str, ...]


class StudyForRules:
    """The call's present study, with helpers that wait for `decide` while results may add runs."""

    def __init__(self, plan: Plan, deciding: Deciding) -> None:
        self._plan, self._deciding = plan, deciding
        self._indexed = plan.study
        self._index: dict[Words, dict[Words, list[Run]]] = {}  # by wildcards' names, then values

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plan.study, name)

    def expand(self, pattern: str) -> list[str] | list[Callable[[Any], list[str]]]:
        """Return the pattern for each run, with its {env}, {model}, {seed} and {hash} filled in."""
        if self._plan.study.is_settled and not self._plan.study.seed_rounds:
            return self._paths(pattern)
        return [lambda _: self._deciding.awaited() or self._paths(pattern)]

    def results(self, wildcards: Any) -> list[str]:
        """Return the result.json of each run that the wildcards match, as an input function."""
        if self._deciding.is_open:
            return self._deciding.awaited()
        given = dict(wildcards.items())
        names = tuple(name for name in WILDCARDS if name in given)
        values = tuple(given[name] for name in names)
        files = list(map(_result_file, self._runs_by_values(names).get(values, [])))
        # Snakemake reports the missing file, and tries any other rule that could make the output.
        return files or [f"no run of the study is {'/'.join(values)}"]

    def _paths(self, pattern: str) -> list[str]:
        parts = re.split(rf"\{{({'|'.join(WILDCARDS)})\}}", pattern)
        texts, names = parts[::2], tuple(parts[1::2])
        paths = (zip(texts, (*values, ""), strict=True) for values in self._runs_by_values(names))
        return list(dict.fromkeys("".join(map("".join, pairs)) for pairs in paths))

    def _runs_by_values(self, names: Words) -> dict[Words, list[Run]]:
        if self._indexed is not self._plan.study:
            self._indexed, self._index = self._plan.study, {}
        if names not in self._index:
            self._index[names] = defaultdict(list)
            for run in self._indexed.runs:
                self._index[names][_values(run, names)].append(run)
        return self._index[names]


def _result_file(run: Run) -> str:
    """Return the stored result.json that suits this study's `metrics`, or the one to be made."""
    folder = RunFolder(Path(), run.id)
    stored = scoring.find(run, folder)
    return str(stored.place / folder.result_json.name) if stored else folder.target


def _values(run: Run, names: Words) -> Words:
    """Return the run's values for these wildcards, spelled as in the path of its folder.

    Without {hash}, {model} is the label, since nothing else would tell a sweep's variants apart.
    """
    env, model, _ = run.id.split("/")
    model = model if "hash" in names else folder_name(run.label)
    values = {"env": env, "model": model, "seed": str(run.seed), "hash": run.hash}
    return tuple(values[name] for name in names)
