"""`rlgrid diff` and `rlgrid keep`."""

import difflib
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.code import evaluations
from rlgrid.code.kept import GONE, Keep
from rlgrid.code.worktree import Worktree
from rlgrid.nested import flatten
from rlgrid.runs import versions
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import HASHED_TRAINER_DEFAULTS, Run
from rlgrid.runs.snapshot import locate
from rlgrid.terminal import console
from rlgrid.terminal.text import names, some

COLOURS = {"+": "green", "-": "red", "@": "cyan"}
NOTHING = Reads("")


def diff_from_today(wanted: WantedRuns, runs: list[Run]) -> None:
    worktree, changed = wanted.worktree, defaultdict[object, list[tuple[str, Reads]]](list)
    for label, run, reads in _records(wanted, runs):
        if files := worktree.changes(reads, run):
            changed[tuple((name, *reads.files[name]) for name in files)].append((label, reads))
    for edits, ((label, reads), *others) in changed.items():
        console.print(label + f" and {len(others):,} more" * bool(others), style="bold")
        assert isinstance(edits, tuple)
        for name, *seen in edits:
            now = worktree.version(reads, name, seen[0])
            then = next((own for own in seen if versions.bare(own) != now), seen[0])
            if copy := worktree.copy(name, then, reads.snapshots):
                _show(copy, locate(name, reads.root, worktree.root), name, "then", "today")
            else:
                console.print(_in_words(name, then))
            if len(seen) > 1:
                console.print(
                    f"{name} changed while the work went on. If the trainer writes it, give that "
                    f'`code: ["!{name}"]`.'
                )
    if not changed:
        console.print("No file that these runs read has changed.")


def diff_between(wanted: WantedRuns, first: Run, second: Run) -> None:
    ours, theirs = _settings(first), _settings(second)
    console.print(f"- {first}", style="red")
    console.print(f"+ {second}", style="green")
    for key in (key for key in ours | theirs if ours.get(key) != theirs.get(key)):
        console.print(f"{key}: {ours.get(key, 'not set')} → {theirs.get(key, 'not set')}")
    old, new = (wanted.stored.of(run, run.id).reads or NOTHING for run in (first, second))
    files = [_contents(reads, wanted.worktree) for reads in (old, new)]
    differing = [name for name in files[0] | files[1] if files[0].get(name) != files[1].get(name)]
    for name in differing:
        if name not in files[0] or name not in files[1]:
            console.print(f"{name} was read only by {first if name in files[0] else second}")
            continue
        before, after = (
            wanted.worktree.copy(name, r.files[name][-1], r.snapshots) for r in (old, new)
        )
        if before and after:
            _show(before, after, name, first.hash, second.hash)
        else:
            console.print(f"{name} differs.")
    if not differing:
        console.print("Their code is the same.")


def keep(wanted: WantedRuns, chosen: list[Run]) -> None:
    """A run rests on its parents, so they are kept with it."""
    worktree, study = wanted.worktree, wanted.standing
    ids = {run.id for run in chosen}
    family = study.with_parents([run for run in study.all_runs if run.id in ids])
    if not (runs := [run for run in family if run.id in study.outdated]):
        console.print("None of these runs is outdated, so there is nothing to keep.")
        return
    old, new = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for run in runs:
        stored = wanted.stored.of(run, run.id)
        reads = stored.reads or NOTHING
        if stored.code and not stored.is_finished:  # it may yet read any file of its snapshot
            reads |= worktree.unobserved(stored.code["snapshot"]) or reads
        for name in worktree.changes(reads, run):
            for version in reads.files[name]:
                old[name].add(version)
                new[name].add(worktree.version_to_keep(reads, name, version) or GONE)
    edits = ({name: sorted(own) for name, own in side.items()} for side in (old, new))
    Keep(time.strftime("%F"), [run.id for run in runs], *edits).write(worktree.root)  # type: ignore[arg-type]
    files = some(sorted({name for run in runs for name in study.outdated[run.id]}))
    console.print(f"Kept {_counted(runs)} despite the changes to {files}. The report lists them.")
    if others := len(study.outdated) - len(runs):
        console.print(f"{others:,} more are still outdated.")


def undo_keep(wanted: WantedRuns, chosen: list[Run]) -> None:
    """The latest keep that holds for any of these runs."""
    kept, held = wanted.worktree.kept, defaultdict[str, list[Run]](list)
    for run in chosen:
        for name in kept.of(run.id, (wanted.stored.of(run, run.id).reads or NOTHING).snapshots):
            held[name].append(run)
    if not held:
        console.print("None of these runs has been kept, so there is nothing to undo.")
        return
    runs = held[latest := max(held)]
    Keep(time.strftime("%F"), [run.id for run in runs], undoes=[latest]).write(wanted.worktree.root)
    read = {name for run in runs for name in (wanted.stored.of(run, run.id).reads or NOTHING).files}
    files = some([name for name in kept[latest].old if name in read])
    console.print(f"The changes to {files} count again for {_counted(runs)}.")


def _counted(runs: list[Run]) -> str:
    models = some(list(dict.fromkeys(run.model for run in runs)))
    return f"{len(runs):,} runs of {models}" if len(runs) > 1 else names(runs)


def _records(wanted: WantedRuns, runs: list[Run]) -> Iterator[tuple[str, Run, Reads]]:
    """Those of the runs and of their outdated evaluations, each after a label."""
    by_id = {run.id: run for run in runs}
    for run in runs:
        yield str(run), run, wanted.stored.of(run, run.id).reads or NOTHING
    for id in wanted.standing.outdated_evaluations:
        if played := by_id.get(id.rpartition("/")[0]):
            reads = evaluations.reads_of(id, wanted.worktree) or NOTHING
            yield f"The evaluation of {played}", played, reads


def _contents(reads: Reads, worktree: Worktree) -> dict[str, set[str]]:
    return {
        name: {worktree.meaning(name, version, reads.snapshots) for version in seen}
        for name, seen in reads.files.items()
        if seen[-1].startswith(versions.CONTENT)
    }


def _in_words(name: str, version: str) -> str:
    if version in (versions.ABSENT, versions.NO_MODULE):
        return f"{name} is new. It was looked for in vain."
    if version.startswith(versions.NAMES):
        return f"Other files match {name} now."
    if version.startswith(versions.DATED):
        return f"{name} has another size or date. Its content was not recorded."
    return f"{name} has changed. No copy of it was kept."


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


def _show(old: Path, new: Path, name: str, *sides: str) -> None:
    is_large = new.is_file() and new.stat().st_size > 4 * versions.LARGEST_CODE
    texts = [
        p.read_text(errors="replace") if p.is_file() and not is_large else "" for p in (old, new)
    ]
    if is_large or any("\0" in text for text in texts):
        console.print(f"{name} has changed.")
        return
    before, after = (f"{name} ({side})" for side in sides)
    lines = difflib.unified_diff(
        texts[0].splitlines(), texts[1].splitlines(), before, after, lineterm=""
    )
    for line in list(lines) or [f"{name} differs only in its line endings, or is empty."]:
        console.print(line, style=COLOURS.get(line[0]))
