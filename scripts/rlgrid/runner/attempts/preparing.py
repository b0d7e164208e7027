"""Making a folder ready for its next attempt."""

import os
import socket
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from rlgrid import UserError
from rlgrid.files import digest, is_same_folder
from rlgrid.metrics import end_resume, prepare_resume
from rlgrid.runner.attempts.inheriting import can_inherit, inherit
from rlgrid.runner.processes.tree import ProcessTree
from rlgrid.runner.software import containers, python_env
from rlgrid.runs import attempt_logs, extensions, reads
from rlgrid.runs.checkpoints import lacks_checkpoint
from rlgrid.runs.commits import head_commit
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.watch.watch import clear_journals, record_leftovers


def new_attempt(run: Run, folder: JobFolder, earlier: list[Attempt]) -> Attempt:
    """Return the record of the attempt that follows `earlier`, without storing it."""
    folder.logs.mkdir(exist_ok=True)
    token = os.urandom(8).hex()
    started = time.strftime("%FT%T%z")
    inode = folder.path.stat().st_ino
    return Attempt(len(earlier) + 1, token, started, _provenance(run, folder.root), inode=inode)


def _provenance(run: Run, root: Path) -> dict[str, Any]:
    """Return an attempt's code, host and software, but no variables: they hold secrets."""
    container = run.trainer["container"]
    python = python_env.interpreter(run.trainer, root)
    commit = run.code or head_commit(root)
    return {
        "commit": commit["commit"],
        "dirty": commit["dirty"],
        "code": run.code and run.code["snapshot"],
        "host": socket.gethostname(),
        "image": container and container["image"],
        "interpreter": None if container else str(python),
        "packages": {} if container else python_env.packages(python),
    }


def kill_strays(run: Run, folder: JobFolder, attempts: list[Attempt]) -> None:
    """Kill the processes that the last attempt left, if its runner and watchdog were killed.

    A folder that was copied from a live run has the same token, and must not kill that run.
    """
    if not attempts or attempts[-1].outcome != "running":
        return
    tree = ProcessTree(attempts[-1].token, containers.engine_of(run))
    has_same_inode = attempts[-1].inode in (None, folder.path.stat().st_ino)
    if has_same_inode or _belongs_to_study(tree, folder.root):  # some mounts renumber inodes
        tree.kill()


def _belongs_to_study(tree: ProcessTree, root: Path) -> bool:
    for process in tree.members():
        with suppress(psutil.Error, KeyError, OSError):
            return is_same_folder(root, Path(process.environ()["RLGRID_ROOT"]))
    return False


def prepare_from_parent(run: Run, folder: RunFolder) -> None:
    """Check the run's parent, if any. Copy the shorter run into an extension that cannot resume."""
    require_parent(run, folder)
    if not run.shorter:
        return
    earlier = folder.read_attempts()
    kill_strays(run, folder, earlier)
    if not _resume_or_discard(run, folder, earlier):
        folder.trained.unlink(missing_ok=True)
        _reject_if_not_extendable(run, folder, earlier)
        inherit(run, folder, earlier)


def require_parent(run: Run, folder: RunFolder) -> None:
    """Fail if the parent run has not finished, or the files of `init_from` have changed."""
    if run.parent_id and not RunFolder(folder.root, run.parent_id).trained.exists():
        raise UserError(f"its parent {run.parent_id} has not finished")
    files = run.parent if run.parent and "run" not in run.parent else None
    if files and digest(folder.root / files["path"]) != files["hash"]:
        raise UserError(f"{files['path']} has changed since the run was planned")


def can_resume(run: Run, folder: RunFolder, earlier: list[Attempt]) -> bool:
    if run.trainer["resume"] != "continue" or not earlier or earlier[-1].outcome == "discarded":
        return False
    return folder.has_work() and not lacks_checkpoint(run, folder.work)


def begin_attempt(run: Run, folder: RunFolder, earlier: list[Attempt]) -> Attempt:
    """Make work/ ready for resuming or for a clean start. Return the new, unstored attempt."""
    kill_strays(run, folder, earlier)
    folder.trained.unlink(missing_ok=True)
    resumed = _resume_or_discard(run, folder, earlier)
    if not resumed and run.shorter:
        raise UserError(f"it cannot be extended: {run.parent_id} left nothing to go on from")
    if not resumed and folder.has_work() and (earlier or run.trainer["resume"] == "restart"):
        folder.set_work_aside(len(earlier))
    folder.work.mkdir(exist_ok=True)
    carry_reads_over(run, folder, attempt_logs.kept(earlier) if resumed else [])
    offsets = {}
    if resumed:
        end_resume(folder.work, run.metrics, earlier[-1].offsets)
        offsets = prepare_resume(folder.work, run.metrics)
    found_state = folder.has_work_besides(offsets) if resumed else None
    attempt = new_attempt(run, folder, earlier)
    return replace(attempt, offsets=offsets, resumed=resumed, found_state=found_state)


def carry_reads_over(run: Run, folder: JobFolder, kept: list[Attempt]) -> None:
    """Before a new attempt, leave in reads.json only what the `kept` earlier ones have read."""
    own = [attempt for attempt in kept if not extensions.is_inherited(attempt)]
    if own:
        record_leftovers(run, folder)
        # If nothing was recorded, assume that they read their whole snapshot.
        if not Reads.read(folder) and (unobserved := Reads.of_attempts(own, folder.root)):
            unobserved.write(folder)
    else:
        (folder.path / reads.NAME).unlink(missing_ok=True)
    clear_journals(folder)


def _resume_or_discard(run: Run, folder: RunFolder, earlier: list[Attempt]) -> bool:
    """Return whether the next attempt resumes. Discard a last one that counted from the start."""
    if not can_resume(run, folder, earlier):
        return False
    if reason := attempt_logs.began_again(run, folder, earlier):  # its runner did not notice
        earlier[-1].outcome, earlier[-1].error = "discarded", reason
    return not reason


def _reject_if_not_extendable(run: Run, folder: RunFolder, earlier: list[Attempt]) -> None:
    """Fail if the shorter run left no checkpoint, or the trainer has ignored a fresh copy of it."""
    had_fresh_copy = len(earlier) > 1 and extensions.is_inherited(earlier[-2])
    if had_fresh_copy and earlier[-1].outcome == "discarded":
        _reject_extension(folder, earlier, str(earlier[-1].error))
    if not can_inherit(run, folder):
        attempt = new_attempt(run, folder, earlier)
        reason = extensions.why_not_extendable(run)
        folder.log(attempt.number).write_text(f"{reason}\n")
        _reject_extension(folder, [*earlier, attempt], reason)


def _reject_extension(folder: RunFolder, attempts: list[Attempt], reason: str) -> None:
    """Record the last attempt as rejected, so that no retry follows, and raise its error."""
    if folder.has_work():
        folder.set_work_aside(len(attempts))
    attempts[-1].outcome, attempts[-1].error = "rejected", f"it cannot be extended: {reason}"
    folder.write_attempts(attempts)
    raise UserError(attempts[-1].error)
