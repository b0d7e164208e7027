"""`rlgrid logs`: copy a run's output to stdout, byte for byte. Our own remarks go to stderr."""

import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import cache
from pathlib import Path

from rlgrid import UserError, suggest
from rlgrid.backends.queues import seconds_between_surveys, survey
from rlgrid.cli.common import named_run
from rlgrid.files import last_lines
from rlgrid.runs.requests import Inbox
from rlgrid.runs.roles import members
from rlgrid.runs.run import Run
from rlgrid.runs.status import LIVE, Status
from rlgrid.terminal import describe, errors, warn_unreachable

SECONDS_BETWEEN_READS = 0.5


def main(options: Namespace) -> None:
    run, follow, attempt = named_run(options), options.follow, options.attempt
    warn_once = cache(warn_unreachable)
    status, may_go_on = _read_status(run, warn_once)
    process, count = options.process, status.attempt_count
    if attempt is not None and not 1 <= attempt <= count:
        raise UserError(f"--attempt: {run} has no attempt {attempt}. It has had {count}.")
    names = _logs_by_process(status, attempt or count)
    if process and names and process not in names:
        raise UserError(f"--process: {run} has no log of {process!r}. {suggest(process, names)}")
    printer = LogPrinter(attempt or max(1, count), process)
    last_state = ""
    while True:
        printer.catch_up(status, until=attempt if attempt and not follow else status.attempt_count)
        state = _describe_state(status)
        if state != last_state and not (follow and status.state == "running"):
            printer.remark(state)
        last_state = state
        if not (follow and may_go_on):
            return
        # Logs are cheap to read, but a backend must not be asked as often.
        next_survey = time.monotonic() + seconds_between_surveys([status])
        time.sleep(SECONDS_BETWEEN_READS)
        while time.monotonic() < next_survey:
            printer.catch_up(status, until=status.attempt_count)
            time.sleep(SECONDS_BETWEEN_READS)
        status, may_go_on = _read_status(run, warn_once)


class LogPrinter:
    """Prints what is new in the logs of one attempt after another, as `tail` would."""

    def __init__(self, attempt: int, process: str | None) -> None:
        self._attempt, self._process = attempt, process
        self._bytes_printed: dict[Path, int] = {}
        self._current_log: Path | None = None
        self._is_within_line = False

    def catch_up(self, status: Status, until: int) -> None:
        """Print what is new in the logs, up to and including the attempt `until`."""
        for attempt in range(self._attempt, until + 1):
            self._attempt = attempt
            for process, path in _logs_by_process(status, attempt).items():
                if self._process in (None, process):
                    self._print_new_bytes(status, path)

    def remark(self, text: str) -> None:
        errors.print(f"\n{text}" if self._is_within_line else text, style="bold")
        self._is_within_line = False

    def _print_new_bytes(self, status: Status, path: Path) -> None:
        # Opened anew each time, since a download from S3 replaces the file.
        with path.open("rb") as log:
            start = self._bytes_printed.get(path, 0)
            if path in self._bytes_printed and log.seek(0, os.SEEK_END) <= start:
                return
            if path != self._current_log:
                self._current_log = path
                where = path.relative_to(status.folder.root)
                self.remark(f"Attempt {self._attempt} of {status.attempt_count}: {where}")
            log.seek(start)
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            self._bytes_printed[path] = log.tell()
            if log.tell():
                log.seek(-1, os.SEEK_CUR)
                self._is_within_line = log.read(1) != b"\n"


def _read_status(run: Run, warn: Callable[[str], None]) -> tuple[Status, bool]:
    """Return a run's status, and whether more output may come."""
    # The drivers are asked first: once they are done with a run, the run's folder is final.
    drivers = Inbox.of_live_drivers(Path.cwd())
    is_awaited = any(inbox.in_call([run.id]) and run.id not in inbox.dropped for inbox in drivers)
    (status,) = survey([run], Path.cwd(), lambda problem: warn(str(problem)))
    return status, status.state in LIVE or (is_awaited and not status.result)


def _logs_by_process(status: Status, attempt: int) -> dict[str, Path]:
    """Return an attempt's logs, by process. The one that `status.log` names comes last."""
    main_log = status.folder.log(attempt)
    others = sorted(main_log.parent.glob(f"{main_log.stem}.*.log"))
    logs = {path.stem.partition(".")[2]: path for path in others}
    main_role = next(member.role for member in members(status.run) if not member.is_service)
    logs[f"{main_role}-0"] = main_log
    telling = status.log and status.folder.root / status.log
    in_order = sorted(logs, key=lambda process: logs[process] == telling)
    return {process: logs[process] for process in in_order if logs[process].exists()}


def _describe_state(status: Status) -> str:
    if status.result or status.error:
        return describe(status)
    text = f"{status.run} is {status.state}"
    if status.state not in LIVE:
        if cause := last_lines(status.folder.runner_log, 1):
            return f"{status.run} could not start: {cause[0]}"
    elif status.job and status.job.id:
        text += f" as {status.job.backend} job {status.job.id}"
    return f"{text}." if status.attempts else f"{text}, and has no output yet."
