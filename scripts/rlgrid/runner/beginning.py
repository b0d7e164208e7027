"""Making a folder ready for its next attempt."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from rlgrid import UserError
from rlgrid.files import digest, is_same_folder
from rlgrid.metrics import end_resume, prepare_resume
from rlgrid.runner import containers
from rlgrid.runner.inheriting import can_inherit, inherit
from rlgrid.runner.processes import ProcessTree
from rlgrid.runner.provenance import provenance
from rlgrid.runs import attempt_logs, extensions, reads
from rlgrid.runs.checkpoints import lacks_checkpoint
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.watch.watch import clear_journals, record_leftovers


def new_attempt(run: Run, folder: JobFolder, earlier: list[Attempt]) -> Attempt:
    folder.logs.mkdir(exist_ok=True)
    token, started = os.urandom(8).hex(), time.strftime("%FT%T%z")
    inode = folder.path.stat().st_ino
    return Attempt(len(earlier) + 1, token, started, provenance(run, folder.root), inode=inode)


def kill_strays(run: Run, folder: JobFolder, attempts: list[Attempt]) -> None:
    """Of an attempt whose runner and watchdog were both killed. In a copy, it may be alive."""
    if attempts and attempts[-1].outcome == "running":
        tree = ProcessTree(attempts[-1].token, containers.engine_of(run))
        if attempts[-1].inode in (None, folder.path.stat().st_ino) or _works_in(tree, folder.root):
            tree.kill()


def _works_in(tree: ProcessTree, root: Path) -> bool:
    """Some mounts number their inodes anew."""
    for process in tree.members():
        with suppress(psutil.Error, KeyError, OSError):
            return is_same_folder(root, Path(process.environ()["RLGRID_ROOT"]))
    return False


def take_up_parent(run: Run, folder: RunFolder) -> None:
    """Before `begin`. An extension that has nothing of its own to go on from gets its copy."""
    require_parent(run, folder)
    if run.shorter:
        kill_strays(run, folder, earlier := folder.read_attempts())
        if not _resumes(run, folder, earlier):
            folder.trained.unlink(missing_ok=True)
            _give_up_if_futile(run, folder, earlier)
            inherit(run, folder, earlier)


def require_parent(run: Run, folder: RunFolder) -> None:
    if run.parent_id and not RunFolder(folder.root, run.parent_id).trained.exists():
        raise UserError(f"its parent {run.parent_id} has not finished")
    files = run.parent if run.parent and "run" not in run.parent else None
    if files and digest(folder.root / files["path"]) != files["hash"]:
        raise UserError(f"{files['path']} has changed since the run was planned")


def can_resume(run: Run, folder: RunFolder, earlier: list[Attempt]) -> bool:
    if run.trainer["resume"] != "continue" or not earlier or earlier[-1].outcome == "discarded":
        return False
    return folder.has_work() and not lacks_checkpoint(run, folder.work)


def begin(run: Run, folder: RunFolder, earlier: list[Attempt]) -> Attempt:
    kill_strays(run, folder, earlier)
    folder.trained.unlink(missing_ok=True)
    resumed = _resumes(run, folder, earlier)
    if not resumed and run.shorter:
        raise UserError(f"it cannot be extended: {run.parent_id} left nothing to go on from")
    if not resumed and folder.has_work() and (earlier or run.trainer["resume"] == "restart"):
        folder.set_work_aside(len(earlier))
    folder.work.mkdir(exist_ok=True)
    carry_reads_over(run, folder, attempt_logs.kept(earlier) if resumed else [])
    offsets = {}
    if resumed:
        end_resume(folder.work, run.trainer["metrics"], earlier[-1].offsets)
        offsets = prepare_resume(folder.work, run.trainer["metrics"])
    found_state = folder.has_work_besides(offsets) if resumed else None
    attempt = new_attempt(run, folder, earlier)
    return replace(attempt, offsets=offsets, resumed=resumed, found_state=found_state)


def carry_reads_over(run: Run, folder: JobFolder, kept: list[Attempt]) -> None:
    """Leave in reads.json what the attempts whose work is kept have read, and nothing else."""
    if own := [attempt for attempt in kept if not extensions.is_inherited(attempt)]:
        record_leftovers(run, folder)
        if not Reads.read(folder) and (unobserved := Reads.of_attempts(own, folder.root)):
            unobserved.write(folder)
    else:
        (folder.path / reads.NAME).unlink(missing_ok=True)
    clear_journals(folder)


def _resumes(run: Run, folder: RunFolder, earlier: list[Attempt]) -> bool:
    if not can_resume(run, folder, earlier):
        return False
    if reason := attempt_logs.began_again(run, folder, earlier):  # unseen by its runner
        earlier[-1].outcome, earlier[-1].error = "discarded", reason
    return not reason


def _give_up_if_futile(run: Run, folder: RunFolder, earlier: list[Attempt]) -> None:
    """A trainer that has not taken up one fresh copy would not take up the next."""
    had_fresh_copy = len(earlier) > 1 and extensions.is_inherited(earlier[-2])
    if had_fresh_copy and earlier[-1].outcome == "discarded":
        _reject(folder, earlier, str(earlier[-1].error))
    if not can_inherit(run, folder):
        attempt = new_attempt(run, folder, earlier)
        folder.log(attempt.number).write_text(f"{(reason := extensions.no_checkpoint(run))}\n")
        _reject(folder, [*earlier, attempt], reason)


def _reject(folder: RunFolder, attempts: list[Attempt], reason: str) -> None:
    """On record, so that `rlgrid status` tells it and no retry follows."""
    if folder.has_work():
        folder.set_work_aside(len(attempts))
    attempts[-1].outcome, attempts[-1].error = "rejected", f"it cannot be extended: {reason}"
    folder.write_attempts(attempts)
    raise UserError(attempts[-1].error)
