"""The part of `rlgrid stop` that ends a study's evaluations, with or without a driver."""

import time
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.backends.queues import QUEUES, Unreachable, queue_of
from rlgrid.runs.evaluations import EVALUATIONS, EvaluationFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job
from rlgrid.runs.requests import stop_requests
from rlgrid.terminal import console, errors


def ask(study: str, root: Path) -> list[JobFolder]:
    """Returns those that were running or waiting."""
    folders: list[JobFolder] = []
    for path in (root / EVALUATIONS).glob("*/*/*/*"):
        folder = EvaluationFolder(root, str(path.relative_to(root / EVALUATIONS)))
        with suppress(UserError, OSError, TypeError):  # a damaged one must not keep others running
            if not folder.result_json.exists() and folder.read().run.study == study:
                folders.append(folder)
    try:
        live = _live(folders)
    except Unreachable as problem:
        errors.print(f"{problem} Evaluations may go on there.", style="yellow")
        live = [folder for folder in folders if folder.lock().holder()]
    for unfinished in folders:
        stop_requests(root).add(unfinished.id)
    for backend in QUEUES:
        with suppress(Unreachable):
            if jobs := _open_jobs(folders, backend):
                queue_of(backend).stop(jobs)
    return live


def wait_for(folders: list[JobFolder], seconds: float) -> None:
    deadline, pause, live = time.monotonic() + seconds, 0.2, folders
    while live:
        if time.monotonic() > deadline:
            raise UserError(f"{live[0].relative} did not stop in time.")
        time.sleep(pause := min(1.5 * pause, 5))
        try:
            live = _live(live)
        except Unreachable:
            live = [folder for folder in live if folder.lock().holder()]
    if folders:
        console.print(f"Stopped {len(folders):,} evaluation{'s' * (len(folders) > 1)}.")


def _live(folders: list[JobFolder]) -> list[JobFolder]:
    live = {folder for folder in folders if folder.lock().holder()}
    for backend in QUEUES:
        if jobs := _open_jobs(folders, backend):
            live.update(
                f for f, seen in queue_of(backend).look(jobs).items() if seen.state != "ended"
            )
    return [folder for folder in folders if folder in live]


def _open_jobs(folders: list[JobFolder], backend: str) -> dict[JobFolder, Job]:
    jobs = ((folder, folder.read_job()) for folder in folders)
    return {f: job for f, job in jobs if job and job.backend == backend and not job.ended}
