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
from rlgrid.backends.hooks import Course, RuleHooks, last_words
from rlgrid.backends.queues import queue_of
from rlgrid.backends.resources import Resources
from rlgrid.backends.retries import AskAgain
from rlgrid.code.worktree import Worktree
from rlgrid.files import last_lines, read_json
from rlgrid.runs.checkups import MINUTES, TIMEOUT, Check, CheckupFolder
from rlgrid.runs.records import Job
from rlgrid.runs.run import Run
from rlgrid.terminal import console

TARGET = "rlgrid_doctor"
OF_A_SHARED_FOLDER = ("study folder", "locks")
OF_A_TRAINER = ("job", "container", "interpreter", "program", "GPU")


class Doctor(RuleHooks):
    def __init__(self, worktree: Worktree, resources: Resources) -> None:
        self._today, self._resources, self._root = worktree, resources, worktree.root
        self._checks: list[Check] = []
        self._silences: dict[str, str] = {}  # by checkup
        self._too_late: dict[str, str] = {}
        self._deadline = math.inf

    @cached_property
    def runs(self) -> dict[str, Run]:
        """By checkup: each trainer's largest run, with today's code."""

        def size(run: Run) -> list[Any]:
            return [self._resources.of(run, key) or 0 for key in ("gpus", "mem", "threads")]

        runs = self._today.study.all_runs
        by_trainer = {run.trainer["name"]: run for run in sorted(runs, key=size)}
        # The job reads no profile, and must know whether any run would share its GPU.
        sharers = max((self._resources.of(run, "runs_per_gpu") or 1 for run in runs), default=1)
        largest = [
            replace(run, resources=run.resources | {"runs_per_gpu": sharers})
            for run in by_trainer.values()
        ]
        call = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        return {
            f"{call}-{number}": replace(run, code=self._today.code, parent=None, shorter=None)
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
        try:
            yield
        except (UserError, OSError, WorkflowError) as error:
            self._checks.append(Check(what, False, str(error)))
        else:
            self._checks += [Check(what, True, if_well)] * bool(if_well)

    @contextmanager
    def examining(self, backend: Backend) -> Iterator[None]:
        """Around the jobs, of which nothing is left but a log that a failed line names."""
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
                trainer = f" of {self.runs[name].trainer['name']}" * (len(folders) > 1)
                for check in self._findings(name, backend):
                    whose = trainer * (check.what in OF_A_TRAINER)
                    self._checks.append(check._replace(what=check.what + whose))
                self._remove(folder, but_logs=name in self._silences and bool(_logs(folder)))

    def failed(self, job: Any, ask_again: AskAgain) -> None:
        record = self._folder(job.wildcards.checkup).read_job()
        cause = last_words(job) or (record and record.cause) or "it ended without a word"
        self._silences[job.wildcards.checkup] = cause.rstrip(".")

    def has_news(self) -> bool:
        return time.monotonic() > self._deadline

    def steer(self, revive: Callable[[str], None]) -> Course:
        """End the call once the time is up, whatever the jobs wait for."""
        if not self.has_news():
            return "on"
        for name in self.runs:
            if not (folder := self._folder(name)).result_json.exists():
                record = folder.read_job()
                why = f": {record.waits}" if record and record.waits else "."
                self._too_late[name] = (
                    f"it had not ended in time{why} `--timeout` allows it longer."
                )
        return "end"

    def stopping(self) -> None:
        if not self.has_news():
            self._checks.append(Check("job", False, "it was interrupted. Run the doctor again."))

    def summarize(self) -> bool:
        checks = list({check[: 3 - check.passed]: check for check in self._checks}.values())
        width = max(len(check.what) for check in checks)
        for what, passed, words in checks:
            mark = "ok" if passed else "FAILED"
            console.print(f"{mark:6}  {what:{width}}  {words}", style="" if passed else "red")
        failures = sum(not check.passed for check in checks)
        verdict = f"{failures} of {len(checks)} checks failed." if failures else "All is ready."
        console.print(verdict, style="bold")
        return not failures

    def _findings(self, name: str, backend: Backend) -> Iterator[Check]:
        folder = self._folder(name)
        checks = [Check(*check) for check in read_json(folder.result_json) or []]
        if checks and not backend.shares_files:
            checks = [check for check in checks if check.what not in OF_A_SHARED_FOLDER]
            yield Check("bucket", True, "both you and the job can read and write it")
        yield from checks
        if not (cause := self._silences.get(name)):
            if name in self._too_late:
                yield Check("job", False, self._too_late[name])
            return
        record, logs = folder.read_job(), _logs(folder)
        see = f" See {logs[-1].relative_to(self._root)}." if logs else ""
        never_began = not folder.read_attempts()
        if never_began and self.runs[name].trainer["conda"] and (logs or backend.name == "local"):
            key = f"trainers.{self.runs[name].trainer['name']}.conda"
            yield Check("interpreter", False, f"{cause}. Check `{key}`.{see}")
        elif not never_began or (record and not _failed_without_cause(record)):
            yield Check("job", False, f"{cause}.{see}")
        elif not backend.shares_files:
            advice = "The image needs this release of rlgrid, and the job's role needs the bucket."
            yield Check("job", False, f"{cause}. {advice}")
        elif not record:  # another executor, which tells us nothing of its jobs
            advice = (
                "Check the profile's command that submits. "
                f"The nodes must be able to write to {self._root}, and to run {sys.executable}."
            )
            yield Check("job", False, f"{cause}. {advice}{see}")
        elif logs:
            advice = f"The nodes must be able to run {sys.executable}: install on a shared disk."
            yield Check("interpreter", False, f"{cause}. {advice}{see}")
        else:
            advice = f"The nodes must be able to write to {self._root}: move it to a shared disk."
            yield Check("study folder", False, f"{cause}. {advice}")

    def _remove(self, folder: CheckupFolder, but_logs: bool) -> None:
        with suppress(UserError):
            if record := folder.read_job():
                queue_of(record.backend).forget(folder, record)
        for path in [folder.lock().folder, *[folder.path] * (not but_logs)]:
            shutil.rmtree(path, ignore_errors=True)

    def _folder(self, name: str) -> CheckupFolder:
        return CheckupFolder(self._root, f"doctor/{name}")


def _failed_without_cause(job: Job) -> bool:
    return bool(job.id) and job.verdict == "failed" and not job.fault


def _logs(folder: CheckupFolder) -> list[Path]:
    """Snakemake leaves an empty one even if the job never came here."""
    return sorted(log for log in folder.logs.glob("*.log") if last_lines(log, 1))
