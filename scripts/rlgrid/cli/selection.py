"""Finding the runs that a user means by RUN."""

import re
from collections import defaultdict
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from rlgrid import UserError, suggest
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.run import Run
from rlgrid.study.planning.variant_names import chosen, split_choices


def select(name: str, runs: list[Run], root: Path) -> list[Run]:
    """Return the runs that `name` means, or fail with the nearest name that means any.

    It is a folder or any path in one, a hash, or ENV/MODEL/SEED or a part of that.
    """
    found = (
        _by_path(name, runs, root)
        or [run for run in runs if name.rstrip("/") in _full_names(run)]
        or _by_pattern_or_hash(name, runs)
        or _by_part_of_name(name.rstrip("/"), runs)
        or _stored_by_hash(name, root)
    )
    if not found:
        known = (text for run in runs[:5000] for text in _partial_names(run, run.label))
        hint = suggest(name, known)
        raise UserError(f"No run is called {name!r}. Give its folder, or ENV/MODEL/SEED. {hint}")
    return found


def select_all(names: list[str], runs: list[Run], root: Path) -> list[Run]:
    return list({run.id: run for name in names for run in select(name, runs, root)}.values())


def select_one(name: str, runs: list[Run], root: Path) -> Run:
    """Return the one run that `name` means. A trial counts only if no other run matches."""
    found = select(name, runs, root)
    found = [run for run in found if not run.trial] or found
    if len(found) > 1:
        names = ", ".join(map(short_name, found[:5]))
        raise UserError(f"{name!r} matches {len(found)} runs, such as {names}. Name one.")
    return found[0]


def short_name(run: Run) -> str:
    return f"{run.env}/{run.label}/{run.seed}"


def _by_path(name: str, runs: list[Run], root: Path) -> list[Run]:
    """Return the run whose folder holds the path `name`, or the runs that lie below it."""
    path, top = (root / name).resolve(), (root / RUNS).resolve()
    if not path.is_relative_to(top):
        return []
    folder = RunFolder(root, "/".join(path.relative_to(top).parts[:3]))
    if folder.run_json.exists():
        # The study's own settings are newer, but a run that left the study is still a run.
        return [next((run for run in runs if run.id == folder.id), None) or folder.read_run()]
    return [run for run in runs if run.id.startswith(f"{folder.id}/")]


def _by_pattern_or_hash(name: str, runs: list[Run]) -> list[Run]:
    pattern = _as_pattern(name)
    return [
        run
        for run in runs
        if fnmatchcase(short_name(run), pattern) or (len(name) >= 6 and run.hash.startswith(name))
    ]


def _by_part_of_name(name: str, runs: list[Run]) -> list[Run]:
    """Return the runs that a part of ENV/MODEL/SEED means.

    A model's name means all of its variants, unless one of them has just that label.
    """
    rest, choices = split_choices(name)
    pattern = _as_pattern(rest)
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.env, run.model].append(run)
    found: set[str] = set()
    for group in groups.values():
        labelled = [run for run in group if _names_its_label(name, run)]
        matching = [
            run
            for run in group
            if any(fnmatchcase(text, pattern) for text in _partial_names(run, run.model))
        ]
        found.update(run.id for run in labelled or chosen(matching, choices))
    return [run for run in runs if run.id in found]


def _names_its_label(name: str, run: Run) -> bool:
    """Whether `name` has the run's label, as in ENV/ppo[lr=0.1]; or a trial's tuned model's."""
    labels = [run.label, replace(run, purpose="compared").label] if run.trial else [run.label]
    return any(name in _partial_names(run, label)[1:] for label in labels)


def _stored_by_hash(name: str, root: Path) -> list[Run]:
    """Find runs in results/ by [SEED-]HASH, for those that have left the study or are outdated."""
    if not (match := re.fullmatch(r"(\d+-)?([0-9a-f]{12,})", name)):
        return []
    return [each.read_run() for each in RunFolder.find(root, f"*/*/{match[1] or '*-'}{match[2]}")]


def _full_names(run: Run) -> tuple[str, ...]:
    return short_name(run), run.id, f"{RUNS}/{run.id}", f"{run.seed}-{run.hash}"


def _partial_names(run: Run, model: str) -> list[str]:
    """Return the parts of ENV/MODEL/SEED that name a run. Only the first lacks the model."""
    env, seed = run.env, run.seed
    return [env, f"{env}/{model}", f"{env}/{model}/{seed}", model, f"{model}/{seed}"]


def _as_pattern(name: str) -> str:
    return name.replace("[", "[[]")  # brackets are part of a variant's name
