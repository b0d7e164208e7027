"""`rlgrid doctor`: checking a set-up, here and with a short job for each trainer."""

import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError

from rlgrid import UserError
from rlgrid.backends.base import Backend
from rlgrid.backends.hooks import NextStep, RuleHooks, last_log_line
from rlgrid.backends.queues import queue_of
from rlgrid.backends.resources import RuleResources
from rlgrid.backends.retries import RequestRetry
from rlgrid.code.worktree import Worktree
from rlgrid.files import last_lines, read_json
from rlgrid.runs.checkups import MINUTES, TIMEOUT, CheckResult, CheckupFolder
from rlgrid.runs.run import Run
from rlgrid.terminal import console

TARGET = "rlgrid_doctor"
OF_A_SHARED_FOLDER = ("study folder", "locks")
OF_A_TRAINER = ("job", "container", "interpreter", "program", "GPU")


class Doctor(RuleHooks):
    """The hooks of the doctor's rules, and the checks that it has made so far."""

    def __init__(self, worktree: Worktree, resources: RuleResources) -> None:
        self._worktree, self._resources, self._root = worktree, resources, worktree.root
        self._checks: list[CheckResult] = []
        self._failures: dict[str, str] = {}  # why a checkup's job failed, by its name
        self._too_late: dict[str, str] = {}
        self._deadline = math.inf

    @cached_property
    def runs(self) -> dict[str, Run]:
        """Each trainer's largest run, with the present code, by the name of its checkup."""

        def size(run: Run) -> list[Any]:
            return [self._resources.of(run, key) or 0 for key in ("gpus", "mem", "threads")]

        runs = self._worktree.study.all_runs
        by_trainer = {run.trainer["name"]: run for run in sorted(runs, key=size)}
        # The job reads no profile, so it is told the most runs that would share a GPU.
        sharers = max((self._resources.of(run, "runs_per_gpu") or 1 for run in runs), default=1)
        largest = [
            replace(run, resources=run.resources | {"runs_per_gpu": sharers})
            for run in by_trainer.values()
        ]
        call = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        return {
            f"{call}-{number}": replace(run, code=self._worktree.code, parent=None, shorter=None)
            for number, run in enumerate(largest)
        }

    # What the rules ask.

    def results(self, _: Any) -> list[str]:
        return [self._folder(name).target for name in self.runs]

    def run(self, wildcards: Any) -> Run:
        return self.runs[wildcards.checkup]

    # The call.

    @contextmanager
    def checking(self, what: str, if_well: str = "") -> Iterator[None]:
        """Record the block as the check `what`: failed on an error, else passed if `if_well`."""
        try:
            yield
        except (UserError, OSError, WorkflowError) as error:
            self._checks.append(CheckResult(what, False, str(error)))
        else:
            if if_well:
                self._checks.append(CheckResult(what, True, if_well))

    @contextmanager
    def examining(self, backend: Backend) -> Iterator[None]:
        """Write the checkups' folders. Afterwards, collect their findings and remove them."""
        folders = {name: self._folder(name) for name in self.runs}
        for name, folder in folders.items():
            folder.write_run(self.runs[name])
            folder.doctors_lock().try_acquire("rlgrid doctor")
        console.print(f"Trying a short job for each trainer, with the executor {backend.name}.")
        self._deadline = time.monotonic() + 60 * float(os.environ.get(TIMEOUT, MINUTES))
        try:
            yield
        finally:
            for name, folder in folders.items():
                for check in self._findings(name, backend):
                    if check.what in OF_A_TRAINER and len(folders) > 1:
                        trainer = self.runs[name].trainer["name"]
                        check = check._replace(what=f"{check.what} of {trainer}")
                    self._checks.append(check)
                self._remove(folder, keep_logs=name in self._failures and bool(_logs(folder)))

    def failed(self, job: Any, request_retry: RequestRetry) -> None:
        record = self._folder(job.wildcards.checkup).read_job()
        cause = last_log_line(job) or (record and record.cause) or "it ended without a word"
        self._failures[job.wildcards.checkup] = cause.rstrip(".")

    def has_news(self) -> bool:
        return time.monotonic() > self._deadline

    def steer(self, revive: Callable[[str], None]) -> NextStep:
        """End the call once the time is up, whatever the jobs wait for."""
        if not self.has_news():
            return "on"
        for name in self.runs:
            if not (folder := self._folder(name)).has_result():
                record = folder.read_job()
                why = f": {record.waits}" if record and record.waits else "."
                advice = "`--timeout` allows it longer."
                self._too_late[name] = f"it had not ended in time{why} {advice}"
        return "end"

    def stopping(self) -> None:
        if not self.has_news():  # the time is not up, so the user has ended the call
            words = "it was interrupted. Run the doctor again."
            self._checks.append(CheckResult("job", False, words))

    def summarize(self) -> bool:
        """Print the checks, and return whether all have passed."""
        # Of the same check in several jobs, one line is shown for all that passed.
        distinct = {(c.what, None if c.passed else c.words): c for c in self._checks}
        checks = list(distinct.values())
        width = max(len(check.what) for check in checks)
        for what, passed, words in checks:
            mark = "ok" if passed else "FAILED"
            console.print(f"{mark:6}  {what:{width}}  {words}", style="" if passed else "red")
        failures = sum(not check.passed for check in checks)
        verdict = f"{failures} of {len(checks)} checks failed." if failures else "All is ready."
        console.print(verdict, style="bold")
        return not failures

    def _findings(self, name: str, backend: Backend) -> Iterator[CheckResult]:
        """Yield the checks that a job has made, and one for the job itself if it has failed."""
        folder = self._folder(name)
        checks = [CheckResult(*check) for check in read_json(folder.result_json) or []]
        if checks and not backend.shares_files:
            checks = [check for check in checks if check.what not in OF_A_SHARED_FOLDER]
            yield CheckResult("bucket", True, "both you and the job can read and write it")
        yield from checks
        if name in self._failures:
            yield self._diagnose(name, self._failures[name], backend)
        elif name in self._too_late:
            yield CheckResult("job", False, self._too_late[name])

    def _diagnose(self, name: str, cause: str, backend: Backend) -> CheckResult:
        """Return the likeliest reason why a checkup's job has failed, with its remedy."""
        folder = self._folder(name)
        record, logs = folder.read_job(), _logs(folder)
        see = f" See {logs[-1].relative_to(self._root)}." if logs else ""
        never_began = not folder.read_attempts()
        if never_began and self.runs[name].trainer["conda"] and (logs or not backend.is_remote):
            key = f"trainers.{self.runs[name].trainer['name']}.conda"
            return CheckResult("interpreter", False, f"{cause}. Check `{key}`.{see}")
        is_unexplained = record and record.id and record.verdict == "failed" and not record.fault
        # The cause needs no advice if the runner began, or if the backend has explained it.
        if not never_began or (record and not is_unexplained):
            return CheckResult("job", False, f"{cause}.{see}")
        if not backend.shares_files:
            advice = "The image needs this release of rlgrid, and the job's role needs the bucket."
            return CheckResult("job", False, f"{cause}. {advice}")
        if not record:  # this executor tells us nothing of its jobs
            advice = (
                "Check the profile's command that submits. "
                f"The nodes must be able to write to {self._root}, and to run {sys.executable}."
            )
            return CheckResult("job", False, f"{cause}. {advice}{see}")
        if logs:  # the node could write its log, so it sees the study folder
            advice = f"The nodes must be able to run {sys.executable}: install on a shared disk."
            return CheckResult("interpreter", False, f"{cause}. {advice}{see}")
        advice = f"The nodes must be able to write to {self._root}: move it to a shared disk."
        return CheckResult("study folder", False, f"{cause}. {advice}")

    def _remove(self, folder: CheckupFolder, keep_logs: bool) -> None:
        with suppress(UserError):
            if record := folder.read_job():
                queue_of(record.backend).forget(folder, record)
        shutil.rmtree(folder.lock().folder, ignore_errors=True)
        if not keep_logs:
            shutil.rmtree(folder.path, ignore_errors=True)

    def _folder(self, name: str) -> CheckupFolder:
        return CheckupFolder(self._root, f"doctor/{name}")


def _logs(folder: CheckupFolder) -> list[Path]:
    """Return the logs that hold anything. Snakemake leaves an empty one after any failure."""
    return sorted(log for log in folder.logs.glob("*.log") if last_lines(log, 1))
