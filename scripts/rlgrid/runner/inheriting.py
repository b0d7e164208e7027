"""Giving an extension its start: a copy of the shorter run's files, logs and attempts."""

import shutil
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import remove_tree
from rlgrid.runs import extensions, scoring
from rlgrid.runs.checkpoints import kept_checkpoint
from rlgrid.runs.copying import copy_tree
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import move
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run
from rlgrid.tracking.sync_state import tracking_folder


def can_inherit(run: Run, folder: RunFolder) -> bool:
    shorter = RunFolder(folder.root, str(run.parent_id))
    return scoring.has_diverged(run, shorter) or kept_checkpoint(run, shorter)


def inherit(run: Run, folder: RunFolder, earlier: list[Attempt]) -> None:
    """Adds to `earlier`. work/ appears last and whole, so after a kill this is simply repeated."""
    if not can_inherit(run, folder):
        raise UserError(f"it cannot be extended: {extensions.no_checkpoint(run)}")
    shorter = RunFolder(folder.root, str(run.parent_id))
    if folder.has_work():
        folder.set_work_aside(len(earlier))
    while earlier and extensions.is_inherited(earlier[-1]):
        earlier.pop()
    _copy_anew(shorter, shorter.work, draft := folder.interrupted / "copy")
    _copy_anew(shorter, shorter.earlier_logs, folder.earlier_logs)
    if run.trainer["metrics"]["format"] == "wandb":
        _copy_wandb_files(shorter, folder, len(earlier))
    folder.logs.mkdir(exist_ok=True)
    for attempt in shorter.read_attempts() or [Attempt(1, "", "", {}, outcome="exited")]:
        earlier.append(own := extensions.inherited(attempt, run, len(earlier) + 1))
        name = shorter.log(attempt.number).stem
        for log in shorter.logs.glob(f"{name}.*"):
            shutil.copyfile(
                log, folder.logs / log.name.replace(name, folder.log(own.number).stem, 1)
            )
    folder.write_attempts(earlier)
    draft.mkdir(parents=True, exist_ok=True)
    draft.rename(folder.work)
    with suppress(OSError):  # unless it holds the work of earlier attempts
        folder.interrupted.rmdir()


def inherit_divergence(run: Run, folder: RunFolder) -> bool:
    """Whether the run has ended with that: a straight run would have diverged there too."""
    if not run.shorter or not scoring.has_diverged(run, RunFolder(folder.root, str(run.parent_id))):
        return False
    inherit(run, folder, folder.read_attempts())
    folder.trained.touch()
    return True


def _copy_anew(shorter: RunFolder, source: Path, target: Path) -> None:
    if target.exists():
        remove_tree(target)
    if source.is_dir():
        copy_tree(source, target, shorter.path)


def _copy_wandb_files(shorter: RunFolder, folder: RunFolder, attempts: int) -> None:
    """They hold the metrics, and lie outside work/."""
    theirs, ours = (tracking_folder(each) / "wandb" for each in (shorter, folder))
    if attempts and ours.exists():
        move(ours, folder.interrupted / f"wandb-{attempts}")
    _copy_anew(shorter, theirs, ours)
    for part in ours.glob("*run-*/run-*.wandb"):
        Path(f"{part}.synced").touch()  # it is the shorter run's to send
