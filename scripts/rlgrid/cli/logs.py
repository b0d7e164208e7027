"""`rlgrid logs`: what a run's processes print."""

import shutil
import sys
import time
from pathlib import Path

from rlgrid import UserError, suggest
from rlgrid.backends.queues import seconds_between_surveys, survey
from rlgrid.files import last_lines
from rlgrid.runs.requests import Inbox
from rlgrid.runs.roles import members
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE, Status
from rlgrid.terminal import describe, errors, warn_unreachable

SECONDS_BETWEEN_READS = 0.5


def show(run: Run, root: Path, follow: bool, attempt: int | None, process: str | None) -> None:
    """Its output goes to stdout, as it is, and all that we say of it to stderr."""
    problems: set[str] = set()

    def look() -> tuple[Status, bool]:
        # The driver is asked first: once it is done with a run, the run's folder is final.
        awaited = _a_driver_awaits(run, root)
        (status,) = survey([run], root, warn_once)
        return status, status.state in LIVE or (awaited and not status.result)

    def warn_once(problem: Exception) -> None:
        if str(problem) not in problems:
            problems.add(str(problem))
            warn_unreachable(problem)

    status, goes_on = look()
    _check(status, attempt, process)
    output, said = Output(attempt or max(1, _attempts(status)), process), ""
    while True:
        output.catch_up(status, until=_attempts(status) if follow or not attempt else attempt)
        if (news := _state(status)) != said and not (follow and status.state == "running"):
            output.say(news)
        said = news
        if not (follow and goes_on):
            return
        due = time.monotonic() + seconds_between_surveys([status])
        time.sleep(SECONDS_BETWEEN_READS)
        while time.monotonic() < due:
            output.catch_up(status, until=_attempts(status))
            time.sleep(SECONDS_BETWEEN_READS)
        status, goes_on = look()


class Output:
    """Prints what is new in the logs of one attempt after another, as `tail` would."""

    def __init__(self, attempt: int, process: str | None) -> None:
        self._attempt, self._process = attempt, process
        self._printed: dict[Path, int] = {}
        self._current: Path | None = None
        self._within_line = False

    def catch_up(self, status: Status, until: int) -> None:
        for attempt in range(self._attempt, until + 1):
            self._attempt = attempt
            for name, path in _logs(status, attempt).items():
                if self._process in (None, name):
                    self._print_news(status, path)

    def say(self, text: str) -> None:
        errors.print("\n" * self._within_line + text, style="bold")
        self._within_line = False

    def _print_news(self, status: Status, path: Path) -> None:
        # Opened anew each time, since a download from S3 replaces the file.
        with path.open("rb") as log:
            start = self._printed.get(path, 0)
            if path in self._printed and log.seek(0, 2) <= start:
                return
            if path != self._current:
                self._current, where = path, path.relative_to(status.folder.root)
                self.say(f"Attempt {self._attempt} of {_attempts(status)}: {where}")
            log.seek(start)
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            self._printed[path] = log.tell()
            if log.tell():
                log.seek(-1, 1)
                self._within_line = log.read(1) != b"\n"


def _attempts(status: Status) -> int:
    return status.result.attempts if status.result else len(status.attempts)


def _logs(status: Status, attempt: int) -> dict[str, Path]:
    """By process. The one that tells most comes last, where a terminal shows it."""
    first = status.folder.log(attempt)
    others = sorted(first.parent.glob(f"{first.stem}.*.log"))
    logs = {path.stem.partition(".")[2]: path for path in others} | {_first(status.run): first}
    telling = status.log and status.folder.root / status.log
    in_order = sorted(logs.items(), key=lambda entry: entry[1] == telling)
    return {name: path for name, path in in_order if path.exists()}


def _first(run: Run) -> str:
    """The name of the process whose log bears none."""
    return next(f"{member.role}-0" for member in members(run) if not member.is_service)


def _check(status: Status, attempt: int | None, process: str | None) -> None:
    made = _attempts(status)
    if attempt is not None and not 1 <= attempt <= made:
        raise UserError(f"--attempt: {status.run} has no attempt {attempt}. It has had {made}.")
    names = _logs(status, attempt or made)
    if process and names and process not in names:
        raise UserError(
            f"--process: {status.run} has no log of {process!r}. {suggest(process, names)}"
        )


def _state(status: Status) -> str:
    if status.result or status.error:
        return describe(status)
    if status.state not in LIVE and (cause := last_lines(status.folder.runner_log, 1)):
        return f"{status.run} could not start: {cause[0]}"
    job = f" as {status.job.backend} job {status.job.id}" if status.job and status.job.id else ""
    silent = "" if status.attempts else ", and has no output yet"
    return f"{status.run} is {status.state}{job * (status.state in LIVE)}{silent}."


def _a_driver_awaits(run: Run, root: Path) -> bool:
    drivers = Inbox.of_live_drivers(root)
    return any(inbox.in_call([run.id]) and run.id not in inbox.dropped for inbox in drivers)
