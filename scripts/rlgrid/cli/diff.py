"""`rlgrid diff`: the edits since runs began, or the differences between two runs."""

import difflib
import json
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.cli.common import wanted_runs
from rlgrid.cli.selection import select_all, select_one
from rlgrid.code import evaluations
from rlgrid.code.worktree import Worktree
from rlgrid.nested import flatten
from rlgrid.runs import versions
from rlgrid.runs.reads import NO_READS, Reads
from rlgrid.runs.run import HASHED_TRAINER_DEFAULTS, Run
from rlgrid.runs.snapshot import locate
from rlgrid.terminal import console
from rlgrid.words import and_more

COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def main(options: Namespace) -> None:
    wanted = wanted_runs(options)
    runs, root = wanted.as_stored.all_runs, Path.cwd()
    if len(options.runs) > 2:
        raise UserError(f"Name two runs to compare, not {len(options.runs):,}.")
    if len(options.runs) == 2:
        first, second = (select_one(name, runs, root) for name in options.runs)
        _compare_settings(first, second)
        _compare_code(wanted, first, second)
    else:
        _show_edits(wanted, select_all(options.runs, runs, root) or runs)


def _show_edits(wanted: WantedRuns, runs: list[Run]) -> None:
    """Show the edits to the files that the runs read, grouping runs with the same edits."""
    jobs = [(str(run), run, wanted.stored.reads_of(run)) for run in runs]
    by_id = {run.id: run for run in runs}
    for id in wanted.as_stored.outdated_evaluations:
        if evaluated := by_id.get(id.rpartition("/")[0]):
            reads = evaluations.reads_of(id, wanted.worktree) or NO_READS
            jobs.append((f"The evaluation of {evaluated}", evaluated, reads))
    by_edits = defaultdict(list)
    for label, run, reads in jobs:
        if files := wanted.worktree.changes(reads, run):
            edits = tuple((name, *reads.files[name]) for name in files)
            by_edits[edits].append((label, reads))
    for edits, group in by_edits.items():
        label, reads = group[0]
        console.print(label + and_more(len(group) - 1), style="bold")
        for name, *_ in edits:
            _show_edit(wanted.worktree, reads, name)
    if not by_edits:
        console.print("No file that these runs read has changed.")


def _show_edit(worktree: Worktree, reads: Reads, name: str) -> None:
    seen = reads.files[name]
    now = worktree.current_version(reads, name, seen[0])
    then = next((version for version in seen if versions.bare(version) != now), seen[0])
    if copy := worktree.find_copy(name, then, reads.snapshots):
        _print_diff(name, copy, locate(name, reads.root, worktree.root), ("then", "now"))
    elif then in (versions.ABSENT, versions.NO_MODULE):
        console.print(f"{name} is new. The run looked for it, and did not find it.")
    elif then.startswith(versions.NAMES):
        console.print(f"Other files match {name} now.")
    elif then.startswith(versions.DATED):
        console.print(f"{name} has another size or date. Its content was not recorded.")
    else:
        console.print(f"{name} has changed. No copy of it was kept.")
    if len(seen) > 1:
        console.print(
            f"{name} changed during training. If the trainer writes it, give the trainer "
            f'`code: ["!{name}"]`.'
        )


def _compare_settings(first: Run, second: Run) -> None:
    console.print(f"- {first}", style="red")
    console.print(f"+ {second}", style="green")
    for key, (old, new) in differing_settings(first, second).items():
        console.print(f"{key}: {old} → {new}")


def differing_settings(first: Run, second: Run) -> dict[str, tuple[str, str]]:
    """Return both runs' values of each setting that decides a result, where they differ."""
    old, new = _hashed_settings(first), _hashed_settings(second)
    pairs = {key: (old.get(key, "not set"), new.get(key, "not set")) for key in old | new}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _hashed_settings(run: Run) -> dict[str, str]:
    """Return the settings that decide a run's result, as JSON by dotted key."""
    keys = ("env", "algo", "seed", "steps", "version", "extend_from", "params")
    values = {key: getattr(run, key) for key in keys}
    values["trainer"] = {k: v for k, v in run.trainer.items() if k in HASHED_TRAINER_DEFAULTS}
    values["init_from"] = (run.parent or {}).get("path")
    flat = flatten(values)
    return {k: json.dumps(v, ensure_ascii=False) for k, v in flat.items() if v not in (None, {})}


def _compare_code(wanted: WantedRuns, first: Run, second: Run) -> None:
    worktree = wanted.worktree
    old_reads, new_reads = wanted.stored.reads_of(first), wanted.stored.reads_of(second)
    old, new = _meanings(old_reads, worktree), _meanings(new_reads, worktree)
    differing = [name for name in old | new if old.get(name) != new.get(name)]
    for name in differing:
        if name not in old or name not in new:
            console.print(f"{name} was read only by {first if name in old else second}")
            continue
        before = worktree.find_copy(name, old_reads.files[name][-1], old_reads.snapshots)
        after = worktree.find_copy(name, new_reads.files[name][-1], new_reads.snapshots)
        if before and after:
            _print_diff(name, before, after, (first.hash, second.hash))
        else:
            console.print(f"{name} differs.")
    if not differing:
        console.print("Their code is the same.")


def _meanings(reads: Reads, worktree: Worktree) -> dict[str, set[str]]:
    """Return, for each file of known content, its digests without comments and layout."""
    return {
        name: {worktree.meaning(name, version, reads.snapshots) for version in seen}
        for name, seen in reads.files.items()
        if seen[-1].startswith(versions.CONTENT)
    }


def _print_diff(name: str, old: Path, new: Path, labels: tuple[str, str]) -> None:
    is_large = new.is_file() and new.stat().st_size > versions.LARGEST_COMPARED
    before, after = (
        path.read_text(errors="replace") if path.is_file() and not is_large else ""
        for path in (old, new)
    )
    if is_large or "\0" in before + after:
        console.print(f"{name} has changed.")
        return
    old_header, new_header = (f"{name} ({label})" for label in labels)
    lines = difflib.unified_diff(
        before.splitlines(), after.splitlines(), old_header, new_header, lineterm=""
    )
    for line in list(lines) or [f"{name} differs only in its line endings, or is empty."]:
        console.print(line, style=COLOURS.get(line[0]))
