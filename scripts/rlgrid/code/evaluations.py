"""Which evaluations an edit has outdated, and the folder of each that is wanted."""

import os
from contextlib import suppress
from itertools import count

from rlgrid import UserError
from rlgrid.code.today import Today
from rlgrid.files import fingerprint
from rlgrid.runs.evaluations import EVALUATIONS, EvaluationFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import Run
from rlgrid.study import Study
from rlgrid.study.evaluations import latest, stored_ids


def evaluation_id(start: str, run: Run, today: Today) -> str:
    """A finished one whose id has that start and whose files are unchanged, or else a new one."""
    finished = [id for id in stored_ids(today.root, start) if _is_finished(id, today)]
    new = (start + fingerprint(today.code["version"], n)[:6] for n in count())
    fitting = next((id for id in finished if not _changes(id, run, today)), None)
    return fitting or next(id for id in new if id not in finished)


def outdated_evaluations(study: Study, today: Today) -> dict[str, list[str]]:
    """The changed files, by the id of each evaluation whose score the study shows."""
    found = {}
    for evaluation in study.file.evaluations.values():
        for run in (run for run in study.runs if run.trainer["evaluate"]):
            folder = latest(today.root, run, evaluation)
            if (
                folder
                and (changes := _changes(folder.id, run, today))
                and _is_finished(folder.id, today)
            ):
                found[folder.id] = changes
    return found


def reads_of(id: str, today: Today) -> Reads | None:
    if reads := today.records.of(EvaluationFolder, id):
        return reads
    with suppress(UserError, OSError, TypeError):
        snapshot = EvaluationFolder(today.root, id).snapshot
        return today.unobserved(snapshot) if snapshot else None
    return None


def _changes(id: str, run: Run, today: Today) -> list[str]:
    return today.changes(reads, run) if (reads := reads_of(id, today)) else []


def _is_finished(id: str, today: Today) -> bool:
    return os.access(f"{today.root}/{EVALUATIONS}/{id}/result.json", os.F_OK)
