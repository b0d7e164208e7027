"""Working through a pack. Each run or seed group gets its own runner, forked from this process."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from rlgrid import UserError
from rlgrid.files import explain
from rlgrid.runner.devices import gpus
from rlgrid.runner.forking import fork, preload
from rlgrid.runner.stopping import MIN_SIGNAL_LAG, Stop
from rlgrid.runner.training import OnRunEnded
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.job_kinds import folder_at
from rlgrid.runs.packs import PackMarks, mark

# What a forked runner does. It returns 0 or 1, as `run_job` does; a higher code ends the pack.
Work = Callable[[list[JobFolder], Stop, OnRunEnded], int]


class ForwardingStop(Stop):
    """The `Stop` of a pack's own process, which forwards each signal to the pack's runners."""

    def __init__(self) -> None:
        self.runners: dict[int, list[JobFolder]] = {}  # by process id
        self._signal = 0
        super().__init__()
        self.in_scheduled_job = True

    def add(self, pid: int, folders: list[JobFolder]) -> None:
        """Register a runner, and forward any signal that came while it was being forked."""
        self.runners[pid] = folders
        if self._signal:
            os.kill(pid, self._signal)

    def _note(self, number: int, frame: object) -> None:
        super()._note(number, frame)
        self._signal = number
        for pid in list(self.runners):
            with suppress(ProcessLookupError):
                os.kill(pid, number)


class LaneStop(Stop):
    """The `Stop` of a runner in one of a pack's lanes."""

    def __init__(self, folder: JobFolder) -> None:
        super().__init__()
        self._folder = folder

    def wait_for_late_signal(self, worked: float, fell_short: bool = False) -> None:
        """Wait for a late signal, unless the run was very short and has logged all of its steps.

        Half a second and a call of squeue would be most of what such a run costs.
        """
        has_steps = isinstance(self._folder, RunFolder) and self._folder.read_run().steps
        self.in_scheduled_job = fell_short or worked > MIN_SIGNAL_LAG or not has_steps
        super().wait_for_late_signal(worked, fell_short)


class PackRunner:
    """The process of a pack's job. It keeps the lanes busy, and marks each run's start and end."""

    def __init__(
        self,
        plan: dict[str, Any],
        marks: PackMarks,
        work: Work,
        stop: ForwardingStop,
        patience: float = 600,
    ) -> None:
        """Take a pack's `plan`: how many `lanes` it has, and the folders of each of its `units`.

        It gives up if the marks are out of reach for `patience` seconds while no run is at work.
        """
        self._marks = marks
        self._work = work
        self._stop = stop
        self._patience = patience
        self._lanes: int = plan["lanes"]
        self._waiting = deque([folder_at(path) for path in group] for group in plan["units"])
        self._late: set[JobFolder] = set()  # were to start with the job, but lost their lane
        self._ended = deque[JobFolder]()  # and not yet marked so
        self._fatal_code = 0
        # Only this process keeps the write end open, so a runner's read returns when it dies.
        self._read_end, self._write_end = os.pipe()

    def run(self) -> int:
        """Work until all runs have ended or a signal stops them, and return the job's exit code."""
        self._choose_lanes()
        if any(isinstance(group[0], EvaluationFolder) for group in self._waiting):
            import_module("rlgrid.runner.evaluation")
        preload()
        stop = self._stop
        last_answer = time.monotonic()
        while stop.runners or self._ended or self._has_more_to_start:
            try:
                self._mark_ended()
                self._fill_lanes()
            except (UserError, OSError) as error:  # the runs go on through an outage
                print(explain(error), file=sys.stderr)
                if stop.runners:
                    last_answer = time.monotonic()
                elif stop.reason or time.monotonic() > last_answer + self._patience:
                    raise
                time.sleep(1)
                self._reap(block=False)
            else:
                self._reap(block=True)
                last_answer = time.monotonic()
        if stop.reason:
            print(f"it was stopped by {stop.reason}", file=sys.stderr)
        return self._fatal_code or (1 if stop.reason else 0)

    @property
    def _has_more_to_start(self) -> bool:
        return bool(self._waiting) and not self._stop.reason and not self._fatal_code

    def _choose_lanes(self) -> None:
        """Fall back to one lane if the job's GPUs take only one process at a time."""
        if self._lanes <= 1:
            return
        if why := gpus.why_unshared(gpus.visible_devices()):
            print(why, file=sys.stderr)
            first_of_other_lanes = list(self._waiting)[1 : self._lanes]
            self._late = {folder for group in first_of_other_lanes for folder in group}
            self._lanes = 1
        else:
            gpus.share_memory()

    def _mark_ended(self) -> None:
        while self._ended:
            self._marks.add(mark("ended", self._ended[0].id))
            self._ended.popleft()  # only now, since marking may fail

    def _fill_lanes(self) -> None:
        while self._has_more_to_start and len(self._stop.runners) < self._lanes:
            if folders := [folder for folder in self._waiting[0] if self._claim(folder)]:
                self._start_runner(folders)
            self._waiting.popleft()

    def _claim(self, folder: JobFolder) -> bool:
        """Mark the run as started, and return False if it has ended or is cancelled ("off")."""
        if mark("ended", folder.id) in self._marks:  # before the job was requeued
            return False
        if folder in self._late:
            self._marks.add(mark("late", folder.id))  # it will not get the job's whole time
        self._marks.add(mark("started", folder.id))
        if mark("off", folder.id) in self._marks:  # only now, so a cancel never misses a start
            self._marks.add(mark("ended", folder.id))
            return False
        return True

    def _start_runner(self, folders: list[JobFolder]) -> None:
        pid = fork(lambda _: self._run_in_fork(folders), [str(folders[0].relative)])
        self._stop.add(pid, folders)

    def _reap(self, block: bool) -> None:
        """Collect one child process that has exited, and note how its runs ended."""
        if not self._stop.runners:
            return
        pid, status = os.waitpid(-1, 0 if block else os.WNOHANG)
        folders = self._stop.runners.pop(pid, None)
        if not folders:  # in a container, this process also inherits all orphans
            return
        code = os.waitstatus_to_exitcode(status)
        if code > 1:
            self._fatal_code = code  # the pack starts no further run, and exits with this code
            return
        if code:
            self._stop.wait_for_late_signal(0)  # a signal to the job may reach a runner before us
            if self._stop.reason:
                return  # not marked as ended, its runs go on if the job is requeued
        self._ended += folders

    def _run_in_fork(self, folders: list[JobFolder]) -> int:
        stop = LaneStop(folders[0])
        os.close(self._write_end)
        threading.Thread(target=self._exit_with_the_pack, daemon=True).start()

        def mark_seed_as_ended(folder: JobFolder) -> None:
            if len(folders) > 1 and not stop.reason:
                with suppress(UserError, OSError):  # the pack marks it again
                    self._marks.add(mark("ended", folder.id))

        return self._work(folders, stop, mark_seed_as_ended)

    def _exit_with_the_pack(self) -> None:
        """Exit when the pack's process dies, as the driver then sends the run again."""
        os.read(self._read_end, 1)
        os._exit(1)
