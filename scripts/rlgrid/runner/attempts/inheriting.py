"""Starting an extension from a copy of the shorter run's files, logs and attempts."""

import shutil
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import remove_tree
from rlgrid.runs import extensions, scoring
from rlgrid.runs.checkpoints import has_checkpoint_to_extend
from rlgrid.runs.copying import copy_tree
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import move
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run


def can_inherit(run: Run, folder: RunFolder) -> bool:
    """Return whether the shorter run has a checkpoint, or a divergence, to pass on."""
    shorter = _shorter_folder(run, folder)
    return scoring.has_diverged(run, shorter) or has_checkpoint_to_extend(run, shorter)


def inherit(run: Run, folder: RunFolder, earlier: list[Attempt]) -> None:
    """Copy the shorter run into its extension's `folder`, and add its attempts to `earlier`."""
    if not can_inherit(run, folder):
        raise UserError(f"it cannot be extended: {extensions.why_not_extendable(run)}")
    shorter = _shorter_folder(run, folder)
    if folder.has_work():
        folder.set_work_aside(len(earlier))
    while earlier and extensions.is_inherited(earlier[-1]):
        earlier.pop()  # left by an earlier copy, which this one replaces
    draft = folder.interrupted / "copy"
    _replace_with_copy(shorter, shorter.work, draft)
    _replace_with_copy(shorter, shorter.earlier_logs, folder.earlier_logs)
    if run.trainer["metrics"]["format"] == "wandb":
        _copy_wandb_files(shorter, folder, len(earlier))
    folder.logs.mkdir(exist_ok=True)
    for attempt in shorter.read_attempts() or [Attempt(1, "", "", {}, outcome="exited")]:
        copy = extensions.inherited(attempt, run, len(earlier) + 1)
        earlier.append(copy)
        old_stem, new_stem = shorter.log(attempt.number).stem, folder.log(copy.number).stem
        for log in shorter.logs.glob(f"{old_stem}.*"):
            shutil.copyfile(log, folder.logs / log.name.replace(old_stem, new_stem, 1))
    folder.write_attempts(earlier)
    draft.mkdir(parents=True, exist_ok=True)
    draft.rename(folder.work)  # last and whole, so that after a kill all this can be repeated
    with suppress(OSError):  # unless it holds the work of earlier attempts
        folder.interrupted.rmdir()


def inherit_divergence(run: Run, folder: RunFolder) -> bool:
    """If the run extends one that diverged, copy that in, mark it trained, and return True."""
    if not run.shorter or not scoring.has_diverged(run, _shorter_folder(run, folder)):
        return False
    inherit(run, folder, folder.read_attempts())
    folder.trained.touch()  # trained straight through, it would have diverged at the same step
    return True


def _shorter_folder(run: Run, folder: RunFolder) -> RunFolder:
    return RunFolder(folder.root, str(run.parent_id))


def _replace_with_copy(shorter: RunFolder, source: Path, target: Path) -> None:
    if target.exists():
        remove_tree(target)
    if source.is_dir():
        copy_tree(source, target, shorter.path)


def _copy_wandb_files(shorter: RunFolder, folder: RunFolder, own_attempts: int) -> None:
    """Copy W&B's files, which hold the metrics but lie outside work/."""
    theirs, ours = (each.tracking / "wandb" for each in (shorter, folder))
    if own_attempts and ours.exists():
        move(ours, folder.interrupted / f"wandb-{own_attempts}")
    _replace_with_copy(shorter, theirs, ours)
    for part in ours.glob("*run-*/run-*.wandb"):
        Path(f"{part}.synced").touch()  # or the extension would upload it again
