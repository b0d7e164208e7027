"""`rlgrid diff` and `rlgrid keep`."""

import difflib
import json
import time
from collections import defaultdict
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.unfolding import Unfolding
from rlgrid.code.store import History
from rlgrid.code.today import Today
from rlgrid.nested import flatten
from rlgrid.runs.run import HASHED_TRAINER_DEFAULTS, Run
from rlgrid.runs.snapshot import SNAPSHOTS, Snapshot
from rlgrid.study import Study
from rlgrid.terminal import console
from rlgrid.terminal.text import outdated

COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def diff_from_today(study: Study, runs: list[Run], root: Path) -> None:
    today, changed = Today(study, root), defaultdict(list)
    for run in runs:
        if run.code and (files := today.changes(run.code, run)):
            changed[run.code["snapshot"], tuple(files)].append(run)
    for (id, names), made in changed.items():
        who = str(made[0]) + f" and {len(made) - 1:,} more" * (len(made) > 1)
        console.print(f"{who}, with the code in {SNAPSHOTS / id}", style="bold")
        snapshot = Snapshot.read(root, id)
        for name in names:
            _show(_lines(root, snapshot, name), _read(root / name), name, "then", "today")
    if not changed:
        console.print("No edit since then can have reached these runs.")


def diff_between(first: Run, second: Run, root: Path) -> None:
    ours, theirs = _settings(first), _settings(second)
    console.print(f"- {first}", style="red")
    console.print(f"+ {second}", style="green")
    for key in (key for key in ours | theirs if ours.get(key) != theirs.get(key)):
        console.print(f"{key}: {ours.get(key, 'not set')} → {theirs.get(key, 'not set')}")
    old, new = (run.code and Snapshot.read(root, run.code["snapshot"]) for run in (first, second))
    files = [snapshot.files if snapshot else {} for snapshot in (old, new)]
    differing = [name for name in files[0] | files[1] if files[0].get(name) != files[1].get(name)]
    for name in differing:
        if name in files[0] and name in files[1]:
            _show(_lines(root, old, name), _lines(root, new, name), name, first.hash, second.hash)
        else:
            console.print(f"{name} reached only {first if name in files[0] else second}")
    if not differing:
        console.print("Their code is the same.")


def keep(study: Study, root: Path) -> None:
    today = Today(study, root)
    standing = Unfolding(today, "stand").study()
    successors, files = defaultdict(set), defaultdict(set)
    for run in standing.all_runs:
        if run.code and (changes := today.changes(run.code, run)) and (code := today.code(run)):
            today.save([code])
            successors[run.code["snapshot"]].add(code["snapshot"])
            files[run.code["snapshot"]].update(changes)
    if not standing.outdated:
        console.print("No run is outdated, so there is nothing to keep.")
        return
    if not successors:
        raise UserError("The runs' code is gone from the study folder. Nothing was recorded.")
    date = [time.strftime("%F")]
    with History.changing(root) as history:
        for old, new in successors.items():
            entry = {"date": date, "files": sorted(files[old]), "old": [old], "new": sorted(new)}
            history.kept.append(entry)
    console.print(f"{outdated(standing.outdated)} They now stand, and the report says so.")


def _settings(run: Run) -> dict[str, str]:
    values = {key: getattr(run, key) for key in ("env", "algo", "seed", "steps", "version")}
    trainer = {key: value for key, value in run.trainer.items() if key in HASHED_TRAINER_DEFAULTS}
    values |= {
        "extend_from": run.extend_from,
        "params": run.params,
        "trainer": trainer,
        "init_from": (run.parent or {}).get("path"),
    }
    flat = flatten(values)
    return {k: json.dumps(v, ensure_ascii=False) for k, v in flat.items() if v not in (None, {})}


def _lines(root: Path, snapshot: Snapshot | None, name: str) -> list[str]:
    return _read(root / snapshot.copy_of(name)) if snapshot and name in snapshot.files else []


def _read(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.is_file() else []


def _show(old: list[str], new: list[str], name: str, *sides: str) -> None:
    before, after = (f"{name} ({side})" for side in sides)
    for line in list(difflib.unified_diff(old, new, before, after, lineterm="")) or [name]:
        console.print(line, style=COLOURS.get(line[0]))
