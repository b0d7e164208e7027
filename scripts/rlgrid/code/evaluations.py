"""Which evaluations an edit has outdated, and the folder of each that is wanted."""

from contextlib import suppress
from itertools import count

from rlgrid import UserError
from rlgrid.code.worktree import Worktree
from rlgrid.files import fingerprint
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import Run
from rlgrid.study import Study
from rlgrid.study.evaluations import latest, stored_folders


def evaluation_id(start: str, run: Run, worktree: Worktree) -> str:
    """Return an evaluation's id: `start`, which its settings give, and six digits for the code.

    It is that of a finished one that is not outdated, or else a new one.
    """
    finished = [folder.id for folder in stored_folders(worktree.root, start) if folder.has_result()]
    new = (start + fingerprint(worktree.code["version"], n)[:6] for n in count())
    fitting = next((id for id in finished if not _changes(id, run, worktree)), None)
    return fitting or next(id for id in new if id not in finished)


def outdated_evaluations(study: Study, worktree: Worktree) -> dict[str, list[str]]:
    """Return the changed files, by the id of each outdated evaluation that the study shows."""
    found = {}
    for evaluation in study.file.evaluations.values():
        for run in (run for run in study.runs if run.trainer["evaluate"]):
            folder = latest(worktree.root, run, evaluation)
            changes = _changes(folder.id, run, worktree) if folder else []
            if folder and changes and folder.has_result():
                found[folder.id] = changes
    return found


def reads_of(id: str, worktree: Worktree) -> Reads | None:
    """Return what the evaluation has read, or its whole snapshot if that was not recorded."""
    if reads := worktree.records.of(EvaluationFolder, id):
        return reads
    with suppress(UserError, OSError, TypeError):
        snapshot = EvaluationFolder(worktree.root, id).snapshot
        return worktree.unobserved(snapshot) if snapshot else None
    return None


def _changes(id: str, run: Run, worktree: Worktree) -> list[str]:
    return worktree.changes(reads, run) if (reads := reads_of(id, worktree)) else []
