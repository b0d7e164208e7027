"""Being told to stop."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

REASONS: dict[int, str] = {
    signal.SIGTERM: "SIGTERM",
    signal.SIGINT: "Ctrl-C",
    signal.SIGHUP: "SIGHUP",
    signal.SIGUSR1: "its job's time limit",  # from Slurm
    signal.SIGALRM: "its job's time limit",  # from the timer of a Batch job
}

# How long a signal to a whole job may take from the trainer to the runner, in seconds.
LEAST_LAG, MOST_LAG, LAG_OF_AN_ENDING_JOB = 0.5, 2, 30


class Stopped(Exception):
    """The runner was told to stop before the trainer started, or may no longer write."""


class Stop:
    """Turns signals and requests into a flag, so that the runner always ends in good order."""

    def __init__(self) -> None:
        self._reason: str | None = None
        self._next_look = 0.0
        self.requested: Callable[[], bool] = lambda: False  # by `rlgrid stop`
        self.has_own_job = False  # in a scheduler's queue
        # Each tells whether another writer has taken the run over.
        self.fences: list[Callable[[], bool]] = []
        for number in REASONS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._note)

    @property
    def reason(self) -> str | None:
        if not self._reason and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 1
            if self.requested():
                self._reason = "`rlgrid stop`"
        return self._reason

    def _note(self, number: int, _: object) -> None:
        self._reason = self._reason or REASONS[number]

    def settle(self, worked: float, fell_short: bool = False) -> None:
        """After a trainer has ended, wait for a signal that may have reached it first.

        A local run that gives no cause for doubt spends a hundredth of the seconds it `worked`.
        """
        began, lag = time.monotonic(), min(worked / 100, MOST_LAG)
        if self.has_own_job or fell_short:
            lag = max(lag, LEAST_LAG)
        if self.has_own_job and not self._reason and _slurm_is_ending_the_job():
            lag = LAG_OF_AN_ENDING_JOB
        while not self._reason and (left := began + lag - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))

    def check_fences(self) -> None:
        if any(lost() for lost in self.fences):
            raise Stopped

    def wait_for(self, attempt: Callable[[], T | None], longest_pause: float = 1.0) -> T:
        pause = 0.05
        while not self.reason:
            if outcome := attempt():
                return outcome
            time.sleep(pause)
            pause = min(1.5 * pause, longest_pause)
        raise Stopped


def _slurm_is_ending_the_job() -> bool:
    """The controller notes that before it has any process signalled."""
    if job := os.environ.get("SLURM_JOB_ID"):
        ask = ["squeue", "--noheader", "--format=%T", f"--jobs={job}"]
        with suppress(OSError, subprocess.SubprocessError):
            return b"COMPLETING" in subprocess.run(ask, capture_output=True, timeout=10).stdout
    return False
