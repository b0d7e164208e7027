"""From runs to the file names of a user's own rule, and back."""

import re
from collections import defaultdict
from pathlib import Path

from rlgrid.runs import scoring
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run, folder_name

NAMES = ("env", "model", "seed", "hash")


def expand(pattern: str, runs: list[Run]) -> list[str]:
    """Return the distinct paths that a pattern gives for the runs. Other wildcards stay."""
    parts = re.split(rf"\{{({'|'.join(NAMES)})\}}", pattern)
    texts, names = parts[::2], tuple(parts[1::2])
    paths = (zip(texts, (*_values(run, names), ""), strict=True) for run in runs)
    return list(dict.fromkeys("".join(map("".join, pairs)) for pairs in paths))


class ResultFiles:
    """Finds the result.json of each run that some wildcards match."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs = runs
        self._indexes: dict[tuple[str, ...], dict[tuple[str, ...], list[Run]]] = {}

    def __call__(self, wildcards: dict[str, str]) -> list[str]:
        names = tuple(name for name in NAMES if name in wildcards)
        if names not in self._indexes:
            index = self._indexes[names] = defaultdict(list)
            for run in self._runs:
                index[_values(run, names)].append(run)
        values = tuple(wildcards[name] for name in names)
        files = list(map(_result_file, self._indexes[names].get(values, [])))
        # Snakemake reports the missing file, and tries any other rule that could make the output.
        return files or [f"no run of the study is {'/'.join(values)}"]


def _result_file(run: Run) -> str:
    """Return the run's result.json. The folder's top one may be for another study's `metrics`."""
    folder = RunFolder(Path(), run.id)
    stored = scoring.find(run, folder)
    return str(stored.place / folder.result_json.name) if stored else folder.target


def _values(run: Run, names: tuple[str, ...]) -> tuple[str, ...]:
    """Return the run's values for these wildcards, spelled as in the path of its folder.

    Without {hash}, {model} is the label, since nothing else would tell a sweep's variants apart.
    """
    env, model, _ = run.id.split("/")
    model = model if "hash" in names else folder_name(run.label)
    values = {"env": env, "model": model, "seed": str(run.seed), "hash": run.hash}
    return tuple(values[name] for name in names)
