"""`rlgrid stop`: having runs, or a whole study, save and stop."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rlgrid import UserError
from rlgrid.backends.queues import QUEUES, Queue, Unreachable, queue_of, survey
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.records import Job
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE
from rlgrid.terminal import console, errors, names

SECONDS_TO_END = 600  # after `stop_timeout`: for a last upload, or for a dead holder's lock

F = TypeVar("F", bound=JobFolder)


def stop_study(runs: list[Run], root: Path) -> None:
    """Also the runs of an earlier call, which an edit or its --config have set apart from these."""
    name = runs[0].study
    inbox = Inbox.of_study(root, name)
    if driver := inbox.lock.holder():
        inbox.ask_to_stop()
        console.print(f"Stopping the driver, {driver}")
    stored = _unfinished_on_disk(root, name, RunFolder, RunFolder.read_run)
    evaluations = list(_unfinished_on_disk(root, name, EvaluationFolder, lambda f: f.read().run))
    playing, _ = _live(evaluations)
    if problems := _ask(evaluations):
        errors.print(f"{problems[0]} Evaluations may go on there.", style="yellow")
    all_runs = list({run.id: run for run in [*stored.values(), *runs]}.values())
    stop(all_runs, root, had_driver=bool(driver or playing))
    if playing:
        _wait(playing, SECONDS_TO_END, patient=not problems)
        console.print(f"Stopped {len(playing):,} evaluation{'s' * (len(playing) > 1)}.")
    if driver:
        while inbox.lock.holder() == driver:
            time.sleep(0.2)
        console.print("The driver has ended. `snakemake --rerun-incomplete` carries on.")


def stop(runs: list[Run], root: Path, had_driver: bool = False) -> None:
    """Returns once they have stopped."""
    statuses = survey(runs, root, tolerate=lambda _: None)  # `_ask` meets the same
    unfinished = {s.run.id: s for s in statuses if not s.result}
    awaited: set[str] = set()
    for inbox in Inbox.of_live_drivers(root):
        awaited |= inbox.in_call(unfinished) - inbox.dropped.all()
    problems = _ask([status.folder for status in unfinished.values()])

    busy = {run for run, s in unfinished.items() if s.state in LIVE or (s.job and not s.job.ended)}
    if live := [unfinished[run].run for run in sorted(busy)]:
        console.print(f"Stopping {names(live)}. Ctrl-C ends only this waiting.")
        seconds = max(run.stop_timeout for run in live) + SECONDS_TO_END
        _wait([unfinished[run].folder for run in sorted(busy)], seconds, patient=not problems)
        survey(live, root, tolerate=lambda _: None)  # which fetches what they have saved
    if problems and not awaited:
        raise UserError(f"{problems[0]} To stop the jobs there, type this where they can be seen.")
    stopped = [s for run, s in unfinished.items() if run in busy or run in awaited]
    stopped = [s for s in stopped if not s.folder.result_json.exists()]
    if problems:
        errors.print(f"{problems[0]} The driver stops the jobs there.", style="yellow")
    elif stopped:
        console.print(f"Stopped {names([status.run for status in stopped])}.")
    elif not had_driver:
        console.print("Nothing is running or waiting to run.")


def _ask(folders: Sequence[JobFolder]) -> list[Unreachable]:
    # Also those that seem idle: a generic cluster does not tell which of them have a job.
    for folder in folders:
        stop_requests(folder.root).add(folder.id)
    problems = []
    for queue, jobs in _open_jobs(folders):
        try:
            queue.stop(jobs)
        except Unreachable as problem:
            problems.append(problem)
    return problems


def _wait(folders: Sequence[JobFolder], seconds: float, patient: bool) -> None:
    """`patient` says that the queues have answered, so that their silence will pass."""
    deadline, pause = time.monotonic() + seconds, 0.2
    while folders:
        if time.monotonic() > deadline:
            raise UserError(f"{folders[0].relative} did not stop in time. See `rlgrid status`.")
        time.sleep(pause := min(1.5 * pause, 5))
        live, all_answered = _live(folders)
        if all_answered or not patient:
            folders = live


def _live(folders: Sequence[JobFolder]) -> tuple[list[JobFolder], bool]:
    """Those that run or wait in a queue, and whether all queues have answered."""
    live, all_answered = {folder for folder in folders if folder.lock().holder()}, True
    for queue, jobs in _open_jobs(folders):
        try:
            live.update(f for f, seen in queue.look(jobs).items() if seen.state != "ended")
        except Unreachable:
            all_answered = False
    return [folder for folder in folders if folder in live], all_answered


def _open_jobs(folders: Sequence[JobFolder]) -> Iterator[tuple[Queue, dict[JobFolder, Job]]]:
    records = {folder: job for folder in folders if (job := folder.read_job()) and not job.ended}
    for backend in QUEUES:
        if jobs := {folder: job for folder, job in records.items() if job.backend == backend}:
            yield queue_of(backend), jobs


def _unfinished_on_disk(
    root: Path, study: str, kind: type[F], run_of: Callable[[F], Run]
) -> dict[F, Run]:
    found = {}
    for path in (root / kind.tree).glob("*/*/*" if kind is RunFolder else "*/*/*/*"):
        folder = kind(root, str(path.relative_to(root / kind.tree)))
        with suppress(UserError, OSError, TypeError):  # a damaged one must not keep others running
            if not folder.result_json.exists() and (run := run_of(folder)).study == study:
                found[folder] = run
    return found
