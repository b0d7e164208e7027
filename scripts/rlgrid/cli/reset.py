"""`rlgrid reset`: setting runs aside, so that they train again. Nothing is deleted."""

from pathlib import Path

from rlgrid import UserError
from rlgrid.adaptive import ledger
from rlgrid.backends.queues import queue_of, survey
from rlgrid.runner.beginning import kill_strays
from rlgrid.runs.folder import RunFolder, stored_children
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE


def reset(runs: list[Run], root: Path) -> list[tuple[Run, Path]]:
    """Returns where each run that had a folder now lies."""
    children, family = stored_children(root), list(runs)
    for run in family:  # a child's result rests on the very parent that it started from
        family += children.pop(run.id, [])
    statuses = survey(family, root)
    for status in statuses:
        if status.state in LIVE:
            raise UserError(f"{status.run} is {status.state}. Stop it first; nothing was reset.")
    ledger.forget({run.id for run in family if run.trial}, root)
    return [(s.run, _set_aside(s.run, s.folder)) for s in statuses if s.state != "pending"]


def _set_aside(run: Run, folder: RunFolder) -> Path:
    lock = folder.lock()
    if not lock.try_acquire("rlgrid reset"):
        raise UserError(f"{folder.relative} is in use by {lock.holder()}")
    try:
        kill_strays(run, folder, folder.read_attempts())
        if job := folder.read_job():
            queue_of(job.backend).forget(folder, job)
        # A live driver may be about to start this run, and its job reads run.json.
        return folder.set_aside(keep=[folder.run_json])
    finally:
        lock.release()
