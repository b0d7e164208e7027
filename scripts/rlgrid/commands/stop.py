"""`rlgrid stop`: having runs, or a whole study, save and stop."""

import time
from contextlib import suppress
from pathlib import Path

from rlgrid import UserError
from rlgrid.backends.queues import QUEUES, Unreachable, open_jobs, queue_of, survey
from rlgrid.commands import stop_evaluations
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.requests import Inbox, stop_requests
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE, Status
from rlgrid.terminal import console, errors, names

SECONDS_TO_END = 600  # after `stop_timeout`: for a last upload, or for a dead holder's lock


def stop_study(runs: list[Run], root: Path) -> None:
    """Also the runs of an earlier call, which an edit or its --config have set apart from these."""
    name = runs[0].study
    inbox = Inbox.of_study(root, name)
    if driver := inbox.lock.holder():
        inbox.ask_to_stop()
        console.print(f"Stopping the driver, {driver}")
    stored = [run for run in _unfinished_on_disk(root) if run.study == name]
    playing = stop_evaluations.ask(name, root)
    all_runs = list({run.id: run for run in stored + runs}.values())
    stop(all_runs, root, had_driver=bool(driver or playing))
    stop_evaluations.wait_for(playing, SECONDS_TO_END)
    if driver:
        while inbox.lock.holder() == driver:
            time.sleep(0.2)
        console.print("The driver has ended. `snakemake --rerun-incomplete` carries on.")


def stop(runs: list[Run], root: Path, had_driver: bool = False) -> None:
    """Returns once they have stopped."""
    statuses = survey(runs, root, tolerate=lambda _: None)  # `_stop_jobs` meets the same
    unfinished = {s.run.id: s for s in statuses if not s.result}
    awaited: set[str] = set()
    for inbox in Inbox.of_live_drivers(root):
        awaited |= inbox.in_call(unfinished) - inbox.dropped.all()
    # Also those that seem idle: a generic cluster does not tell which of them have a job.
    for run in unfinished:
        stop_requests(root).add(run)
    problems = _stop_jobs(list(unfinished.values()))

    busy = {run for run, s in unfinished.items() if s.state in LIVE or (s.job and not s.job.ended)}
    if live := [unfinished[run].run for run in sorted(busy)]:
        console.print(f"Stopping {names(live)}. Ctrl-C ends only this waiting.")
        _wait(live, root, patient=not problems)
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


def _stop_jobs(statuses: list[Status]) -> list[Unreachable]:
    problems = []
    for backend in QUEUES:
        try:
            if jobs := open_jobs(statuses, backend):
                queue_of(backend).stop(jobs)
        except Unreachable as problem:
            problems.append(problem)
    return problems


def _wait(runs: list[Run], root: Path, patient: bool) -> None:
    """`patient` says that the queues have answered, so that their silence will pass."""
    deadline = time.monotonic() + max(run.stop_timeout for run in runs) + SECONDS_TO_END
    pause = 0.2
    while runs:
        if time.monotonic() > deadline:
            raise UserError(f"{names(runs)} did not stop in time. See `rlgrid status`.")
        time.sleep(pause := min(1.5 * pause, 5))
        problems: list[Unreachable] = []
        statuses = survey(runs, root, problems.append)
        if not (problems and patient):
            runs = [status.run for status in statuses if status.state in LIVE]


def _unfinished_on_disk(root: Path) -> list[Run]:
    runs = []
    for path in (root / RUNS).glob("*/*/*"):
        folder = RunFolder(root, str(path.relative_to(root / RUNS)))
        with suppress(UserError, OSError):  # one damaged folder must not keep the others running
            if not folder.result_json.exists():
                runs.append(folder.read_run())
    return runs
