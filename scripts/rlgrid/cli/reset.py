"""`rlgrid reset`: set runs aside, so that they train again. Nothing is deleted."""

from argparse import Namespace
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive import ledger
from rlgrid.backends.queues import queue_of, survey
from rlgrid.cli.common import holding, stored_study
from rlgrid.cli.selection import select_all
from rlgrid.runner.attempts.preparing import kill_strays
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE
from rlgrid.terminal import console


def main(options: Namespace) -> None:
    root = Path.cwd()
    moved = reset(select_all(options.runs, stored_study(options).all_runs, root), root)
    for run, aside in moved:
        console.print(f"Moved {run} to {aside.relative_to(root)}")
    console.print("The next `snakemake` trains again." if moved else "Nothing has trained yet.")


def reset(runs: list[Run], root: Path) -> list[tuple[Run, Path]]:
    """Set the runs and their descendants aside. Return each that had begun, with its new place."""
    children = defaultdict(list)  # of all studies, by their parent's id
    for folder in RunFolder.find(root, "*/*/*"):
        with suppress(UserError):  # one damaged folder must not stand in the way of the others
            child = folder.read_run()
            children[child.parent_id].append(child)
    family = list(runs)
    for run in family:  # the list grows: children depend on the parent that they started from
        family += children.pop(run.id, [])
    statuses = survey(family, root)
    for status in statuses:
        if status.state in LIVE:
            raise UserError(f"{status.run} is {status.state}. Stop it first; nothing was reset.")
    ledger.forget({run.id for run in family if run.trial}, root)
    return [(s.run, _set_aside(s.run, s.folder)) for s in statuses if s.state != "pending"]


def _set_aside(run: Run, folder: RunFolder) -> Path:
    with holding(folder.lock(), "rlgrid reset", folder.relative):
        kill_strays(run, folder, folder.read_attempts())
        if job := folder.read_job():
            queue_of(job.backend).forget(folder, job)
        # A live driver may be about to start this run, and its job reads run.json.
        return folder.set_aside(keep=[folder.run_json])
