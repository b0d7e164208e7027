"""`rlgrid keep`: record that the edits since runs began change none of their results."""

import time
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.cli.common import wanted_runs
from rlgrid.cli.selection import select_all
from rlgrid.code.keeps import Keep
from rlgrid.runs import versions
from rlgrid.runs.run import Run
from rlgrid.terminal import console
from rlgrid.words import counted, listed


def main(options: Namespace) -> None:
    wanted = wanted_runs(options)
    runs = wanted.as_stored.all_runs
    chosen = select_all(options.runs, runs, Path.cwd()) or runs
    if options.undo:
        _undo(wanted, chosen)
    else:
        _keep(wanted, chosen)


def _keep(wanted: WantedRuns, chosen: list[Run]) -> None:
    """Keep the outdated ones among the runs and their parents, on which they depend."""
    study = wanted.as_stored
    runs = [run for run in study.with_parents(chosen) if run.id in study.outdated]
    if not runs:
        console.print("None of these runs is outdated, so there is nothing to keep.")
        return
    _keep_for(wanted, runs).write(wanted.worktree.root)
    files = listed(sorted({name for run in runs for name in study.outdated[run.id]}))
    them = "them" if len(runs) > 1 else "it"
    console.print(f"Kept {_describe(runs)} despite the edit to {files}. The report lists {them}.")
    if others := len(study.outdated) - len(runs):
        console.print(f"Still outdated: {counted(others, 'other run')}. See `rlgrid diff`.")


def _keep_for(wanted: WantedRuns, runs: list[Run]) -> Keep:
    """Return a keep that accepts the current version of each changed file that the runs read."""
    worktree = wanted.worktree
    old, new = defaultdict(set), defaultdict(set)
    for run in runs:
        edition, reads = wanted.stored.of(run, run.id), wanted.stored.reads_of(run)
        if edition.code and not edition.is_finished:  # it may yet read any file of its snapshot
            reads |= worktree.unobserved(edition.code["snapshot"]) or reads
        for name in worktree.changes(reads, run):
            for version in reads.files[name]:
                old[name].add(version)
                new[name].add(worktree.version_to_keep(reads, name, version) or versions.DELETED)
    return Keep(
        date=time.strftime("%F"),
        runs=[run.id for run in runs],
        old={name: sorted(seen) for name, seen in old.items()},
        new={name: sorted(seen) for name, seen in new.items()},
    )


def _undo(wanted: WantedRuns, chosen: list[Run]) -> None:
    """Take back, for these runs, the latest keep that applies to any of them."""
    keeps = wanted.worktree.kept
    runs_by_keep = defaultdict(list)
    for run in chosen:
        for name in keeps.of(run.id, wanted.stored.reads_of(run).snapshots):
            runs_by_keep[name].append(run)
    if not runs_by_keep:
        console.print("None of these runs has been kept, so there is nothing to undo.")
        return
    latest = max(runs_by_keep)
    runs = runs_by_keep[latest]
    Keep(time.strftime("%F"), [run.id for run in runs], undoes=[latest]).write(wanted.worktree.root)
    read = {name for run in runs for name in wanted.stored.reads_of(run).files}
    files = listed(name for name in keeps.by_name[latest].old if name in read)
    console.print(f"Undid the keep. The edit to {files} outdates {_describe(runs)} again.")


def _describe(runs: list[Run]) -> str:
    if len(runs) == 1:
        return str(runs[0])
    models = listed(dict.fromkeys(f"`{run.model}`" for run in runs))
    return f"{len(runs):,} runs of {models}"
