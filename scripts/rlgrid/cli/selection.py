"""Finding the runs that a user means by RUN."""

import re
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from rlgrid import UserError, suggest
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.run import Run
from rlgrid.study.variants import chosen, split_choices


def select(name: str, runs: list[Run], root: Path) -> list[Run]:
    """RUN is a folder or any path in one, a hash, or ENV/MODEL/SEED or a part of that."""
    for folder in _enclosing(name, root):
        if folder.run_json.exists():
            # The study's own settings are newer, but a run that left the study is still a run.
            return [next((run for run in runs if run.id == folder.id), None) or folder.read_run()]
        if below := [run for run in runs if run.id.startswith(f"{folder.id}/")]:
            return below
    exact = [run for run in runs if name.rstrip("/") in _names(run)]
    pattern = name.replace("[", "[[]")  # brackets are part of a variant's name
    found = exact or [
        run
        for run in runs
        if fnmatchcase(short_name(run), pattern) or (len(name) >= 6 and run.hash.startswith(name))
    ]
    found = found or _by_parts(name.rstrip("/"), runs) or _stored(name, root)
    if not found:
        hint = suggest(name, (text for run in runs[:5000] for text in _parts(run, run.label)))
        raise UserError(f"No run is called {name!r}. Give its folder, or ENV/MODEL/SEED. {hint}")
    return found


def select_all(names: list[str], runs: list[Run], root: Path) -> list[Run]:
    return list({run.id: run for name in names for run in select(name, runs, root)}.values())


def select_one(name: str, runs: list[Run], root: Path) -> Run:
    found = select(name, runs, root)
    found = [run for run in found if not run.trial] or found
    if len(found) > 1:
        names = ", ".join(map(short_name, found[:5]))
        raise UserError(f"{name!r} matches {len(found)} runs, such as {names}. Name one.")
    return found[0]


def short_name(run: Run) -> str:
    return f"{run.env}/{run.label}/{run.seed}"


def _by_parts(name: str, runs: list[Run]) -> list[Run]:
    """A model's name stands for all of its variants, unless one of them has just that label."""
    rest, choices = split_choices(name)
    pattern = rest.replace("[", "[[]")
    cells: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        cells[run.env, run.model].append(run)
    found: set[str] = set()
    for cell in cells.values():
        named = [
            run for run in cell if any(name in _parts(run, label)[1:] for label in _labels(run))
        ]
        alike = [r for r in cell if any(fnmatchcase(text, pattern) for text in _parts(r, r.model))]
        found.update(run.id for run in named or chosen(alike, choices))
    return [run for run in runs if run.id in found]


def _labels(run: Run) -> list[str]:
    """A tuned model's name stands for its trials too."""
    return [run.label] if not run.trial else [run.label, replace(run, purpose="compared").label]


def _stored(name: str, root: Path) -> list[Run]:
    """By its hash, one that has left the study, such as a run of older code."""
    if not (found := re.fullmatch(r"(\d+-)?([0-9a-f]{12,})", name)):
        return []
    paths = (root / RUNS).glob(f"*/*/{found[1] or '*-'}{found[2]}")
    return [RunFolder(root, str(path.relative_to(root / RUNS))).read_run() for path in paths]


def _parts(run: Run, model: str) -> list[str]:
    env, seed = run.env, run.seed
    return [env, f"{env}/{model}", f"{env}/{model}/{seed}", model, f"{model}/{seed}"]


def _names(run: Run) -> tuple[str, ...]:
    return short_name(run), run.id, f"{RUNS}/{run.id}", f"{run.seed}-{run.hash}"


def _enclosing(name: str, root: Path) -> list[RunFolder]:
    path, top = (root / name).resolve(), (root / RUNS).resolve()
    if not path.is_relative_to(top):
        return []
    return [RunFolder(root, "/".join(path.relative_to(top).parts[:3]))]
