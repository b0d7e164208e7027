"""`rlgrid stop`: have runs, or a whole study, save and stop."""

import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.backends.queues import Unreachable, by_backend, queue_of, survey
from rlgrid.cli.common import stored_study
from rlgrid.cli.selection import select_all
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder, driver_lock
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.runs.run import Run
from rlgrid.terminal import console, errors, names
from rlgrid.words import counted

SECONDS_TO_END = 600  # after `stop_timeout`: for a last upload, or for a dead holder's lock


def main(options: Namespace) -> None:
    root, runs = Path.cwd(), stored_study(options).all_runs
    if options.runs:
        _stop_runs(select_all(options.runs, runs, root), root, say_if_idle=True)
    else:
        _stop_study(runs, root)


def _stop_study(runs: list[Run], root: Path) -> None:
    """Stop a study's driver, evaluations and runs, and wait for them.

    That includes the runs of earlier calls, which had other settings or another --config.
    """
    name = runs[0].study
    inbox = Inbox(driver_lock(root, name))
    if driver := inbox.lock.holder():
        inbox.ask_to_stop()
        console.print(f"Stopping the driver, {driver}")
    stored = _unfinished_runs_by_folder(RunFolder.find(root, "*/*/*"), name)
    evaluations = list(_unfinished_runs_by_folder(EvaluationFolder.find(root, "*/*/*/*"), name))
    live_evaluations, _ = _live_folders(evaluations)
    if unreachable := _request_stop(evaluations):
        errors.print(f"{unreachable[0]} Evaluations may go on there.", style="yellow")
    all_runs = list({run.id: run for run in [*stored.values(), *runs]}.values())
    _stop_runs(all_runs, root, say_if_idle=not (driver or live_evaluations))
    if live_evaluations:
        _wait_until_ended(live_evaluations, SECONDS_TO_END, queues_answered=not unreachable)
        console.print(f"Stopped {counted(len(live_evaluations), 'evaluation')}.")
    if driver:
        while inbox.lock.holder() == driver:
            time.sleep(0.2)
        console.print("The driver has ended. `snakemake --rerun-incomplete` carries on.")


def _stop_runs(runs: list[Run], root: Path, say_if_idle: bool) -> None:
    statuses = survey(runs, root, tolerate=lambda _: None)  # `_request_stop` finds the same problem
    unfinished = {s.run.id: s for s in statuses if not s.result}
    awaited: set[str] = set()  # by a driver, which would start them
    for inbox in Inbox.of_live_drivers(root):
        awaited |= inbox.in_call(unfinished) - inbox.dropped.all()
    unreachable = _request_stop([status.folder for status in unfinished.values()])

    busy = {id for id, s in unfinished.items() if s.is_under_way}
    if live := [unfinished[id].run for id in sorted(busy)]:
        console.print(f"Stopping {names(live)}. They stop even if you press Ctrl-C.")
        seconds = max(run.stop_timeout for run in live) + SECONDS_TO_END
        folders = [unfinished[run.id].folder for run in live]
        _wait_until_ended(folders, seconds, queues_answered=not unreachable)
        survey(live, root, tolerate=lambda _: None)  # which fetches what they have saved

    if unreachable and not awaited:
        advice = "To stop the jobs there, type this where they can be seen."
        raise UserError(f"{unreachable[0]} {advice}")
    affected = [s for id, s in unfinished.items() if id in busy or id in awaited]
    stopped = [s.run for s in affected if not s.folder.has_result()]
    if unreachable:
        errors.print(f"{unreachable[0]} The driver stops the jobs there.", style="yellow")
    elif stopped:
        console.print(f"Stopped {names(stopped)}.")
    elif say_if_idle:
        console.print("Nothing is running or waiting to run.")


def _request_stop(folders: Sequence[JobFolder]) -> list[Unreachable]:
    """Ask the folders' jobs to stop. Return the error of each queue that cannot be reached."""
    # Even idle folders get a request: a generic cluster does not tell which have a job.
    for folder in folders:
        stop_requests(folder.root).add(folder.id)
    problems = []
    for backend, jobs in by_backend({each: each.open_job() for each in folders}).items():
        try:
            queue_of(backend).stop(jobs)
        except Unreachable as problem:
            problems.append(problem)
    return problems


def _wait_until_ended(folders: Sequence[JobFolder], seconds: float, queues_answered: bool) -> None:
    """Wait up to `seconds` for the folders' jobs to end.

    With `queues_answered`, a queue that stops answering is awaited. Otherwise it is ignored.
    """
    deadline = time.monotonic() + seconds
    pause = 0.2
    while folders:
        if time.monotonic() > deadline:
            raise UserError(f"{folders[0].relative} did not stop in time. See `rlgrid status`.")
        pause = min(1.5 * pause, 5)
        time.sleep(pause)
        live, all_answered = _live_folders(folders)
        if all_answered or not queues_answered:
            folders = live


def _live_folders(folders: Sequence[JobFolder]) -> tuple[list[JobFolder], bool]:
    """Return the folders whose jobs are running or queued, and whether all queues answered."""
    live = {folder for folder in folders if folder.lock().holder()}
    all_answered = True
    for backend, jobs in by_backend({each: each.open_job() for each in folders}).items():
        try:
            states = queue_of(backend).look(jobs)
            live.update(folder for folder, seen in states.items() if seen.state != "ended")
        except Unreachable:
            all_answered = False
    return [folder for folder in folders if folder in live], all_answered


def _unfinished_runs_by_folder(
    folders: Sequence[RunFolder | EvaluationFolder], study: str
) -> dict[JobFolder, Run]:
    found: dict[JobFolder, Run] = {}
    for folder in folders:
        with suppress(UserError, OSError, TypeError):  # a damaged one must not keep others running
            if not folder.has_result() and (run := folder.read_run()).study == study:
                found[folder] = run
    return found
