"""A job that works through several runs. Each has a runner of its own, forked from this one."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

from rlgrid import UserError
from rlgrid.files import explain
from rlgrid.runner import gpus
from rlgrid.runner.forking import fork, preload
from rlgrid.runner.stopping import LEAST_LAG, Stop
from rlgrid.runner.together import LetGo
from rlgrid.runs.evaluations import EvaluationFolder, folder_of_job
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.packs import Board, mark

# Returns 0 or 1, as `run_job` does. A higher code says that no further run should try.
Work = Callable[[list[str], Stop, LetGo], int]


class Relay(Stop):
    """Passes each signal on to the runners."""

    def __init__(self) -> None:
        self.runners: dict[int, list[str]] = {}  # the ids of their runs, by process
        self._signal = 0
        super().__init__()
        self.has_own_job = True

    def add(self, runner: int, ids: list[str]) -> None:
        self.runners[runner] = ids
        if self._signal:
            os.kill(runner, self._signal)

    def _note(self, number: int, frame: object) -> None:
        super()._note(number, frame)
        self._signal = number
        for runner in list(self.runners):
            with suppress(ProcessLookupError):
                os.kill(runner, number)


class RunnersStop(Stop):
    def __init__(self, folder: JobFolder) -> None:
        super().__init__()
        self._folder = folder

    def settle(self, worked: float, fell_short: bool = False) -> None:
        """Half a second and a call of squeue would be most of what a very short run costs.

        One that has logged all of its steps needs neither.
        """
        is_whole = isinstance(self._folder, RunFolder) and self._folder.read_run().steps
        self.has_own_job = fell_short or worked > LEAST_LAG or not is_whole
        super().settle(worked, fell_short)


@dataclass
class Pack:
    units: list[list[str]]  # the ids for each runner
    lanes: int
    board: Board
    work: Work
    stop: Relay
    patience: float = 600  # with nothing running, the seconds to wait for the board

    def work_through(self) -> int:
        """A run that a signal cuts short gets no mark, and so goes on if the job is requeued."""
        self._prepare()
        self._waiting, self._ended = deque(self.units), deque[str]()
        self._lifeline, self._held_end = os.pipe()
        self._code, last_answer = 0, time.monotonic()
        while self.stop.runners or self._ended or self._goes_on:
            try:
                self._report_and_start()
            except (UserError, OSError) as error:  # the runs go on through an outage
                print(explain(error), file=sys.stderr)
                if self.stop.runners:
                    last_answer = time.monotonic()
                elif self.stop.reason or time.monotonic() > last_answer + self.patience:
                    raise
                time.sleep(1)
                self._reap(os.WNOHANG)
            else:
                self._reap(0)
                last_answer = time.monotonic()
        if self.stop.reason:
            print(f"it was stopped by {self.stop.reason}", file=sys.stderr)
        return self._code or int(bool(self.stop.reason))

    @property
    def _goes_on(self) -> bool:
        return bool(self._waiting) and not (self.stop.reason or self._code)

    def _prepare(self) -> None:
        if self.lanes > 1 and (why := gpus.why_unshared(gpus.visible_devices())):
            print(why, file=sys.stderr)
            self.lanes = 1
        if self.lanes > 1:
            gpus.share_memory()
        folders = (folder_of_job(Path.cwd(), unit[0]) for unit in self.units)
        if any(isinstance(folder, EvaluationFolder) for folder in folders):
            import_module("rlgrid.runner.evaluation")
        preload()

    def _report_and_start(self) -> None:
        while self._ended:
            self.board.add(mark("ended", self._ended[0]))
            self._ended.popleft()
        while self._goes_on and len(self.stop.runners) < self.lanes:
            if ids := [id for id in self._waiting[0] if self._claim(id)]:
                self.stop.add(fork(partial(self._run, ids), ids[:1]), ids)
            self._waiting.popleft()

    def _claim(self, id: str) -> bool:
        if mark("ended", id) in self.board:  # before the job was requeued
            return False
        self.board.add(mark("started", id))
        if is_off := mark("off", id) in self.board:
            self.board.add(mark("ended", id))
        return not is_off

    def _reap(self, options: int) -> None:
        """In a container, this process also inherits all orphans."""
        runner, status = os.waitpid(-1, options) if self.stop.runners else (0, 0)
        if not (ids := self.stop.runners.pop(runner, None)):
            return
        if (code := os.waitstatus_to_exitcode(status)) > 1:
            self._code = code
            return
        if code:
            self.stop.settle(0)
        if not (code and self.stop.reason):
            self._ended += ids

    def _run(self, ids: list[str], _: list[str]) -> int:
        stop = RunnersStop(folder_of_job(Path.cwd(), ids[0]))
        os.close(self._held_end)
        threading.Thread(target=self._die_with_the_pack, daemon=True).start()

        def let_go(folder: JobFolder) -> None:
            if len(ids) > 1 and not stop.reason:
                with suppress(UserError, OSError):  # the pack marks it again
                    self.board.add(mark("ended", folder.id))

        return self.work(ids, stop, let_go)

    def _die_with_the_pack(self) -> None:
        """Its job is over, and the driver sends the run again. The watchdog ends the trainer."""
        os.read(self._lifeline, 1)
        os._exit(1)
