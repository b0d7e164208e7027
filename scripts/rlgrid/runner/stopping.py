"""The signals and requests that stop a runner, and waits that they can cut short."""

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

# A signal to a whole job may reach the runner this many seconds after the trainer.
MIN_SIGNAL_LAG = 0.5
MAX_SIGNAL_LAG = 2
SIGNAL_LAG_OF_ENDING_JOB = 30  # if Slurm says that it is ending the job


class Stopped(Exception):
    """The runner was told to stop while it waited, or another writer has taken its run over."""


class Stop:
    """Turns signals and requests into a flag, so that the runner always ends in good order."""

    def __init__(self) -> None:
        self._reason: str | None = None
        self._next_request_check = 0.0
        self.requested: Callable[[], bool] = lambda: False  # by `rlgrid stop`
        self.in_scheduled_job = False  # whether a scheduler, such as Slurm, may signal the job
        # Each returns True if another writer has taken the run over.
        self.takeover_checks: list[Callable[[], bool]] = []
        for number in REASONS:
            if signal.getsignal(number) != signal.SIG_IGN:  # an ignored one stays so, as for nohup
                signal.signal(number, self._note)

    @property
    def reason(self) -> str | None:
        """What has stopped the runner, in words, or None."""
        if not self._reason and time.monotonic() >= self._next_request_check:
            self._next_request_check = time.monotonic() + 1
            if self.requested():
                self._reason = "`rlgrid stop`"
        return self._reason

    def _note(self, number: int, _: object) -> None:
        self._reason = self._reason or REASONS[number]

    def wait_for_late_signal(self, worked: float, fell_short: bool = False) -> None:
        """After a command has ended, wait in case a signal that ended it is on its way to us.

        If it comes, `reason` is set. The wait is a hundredth of the seconds that it `worked`, and
        longer in a scheduler's job or if a trainer `fell_short` of its steps.
        """
        began = time.monotonic()
        lag = min(worked / 100, MAX_SIGNAL_LAG)
        if self.in_scheduled_job or fell_short:
            lag = max(lag, MIN_SIGNAL_LAG)
        if self.in_scheduled_job and not self._reason and _slurm_is_ending_the_job():
            lag = SIGNAL_LAG_OF_ENDING_JOB
        while not self._reason and (left := began + lag - time.monotonic()) > 0:
            time.sleep(min(left, 0.05))

    def raise_if_taken_over(self) -> None:
        """Raise `Stopped` if another writer has the run, so that this one writes no more."""
        if any(lost() for lost in self.takeover_checks):
            raise Stopped

    def wait_for(self, poll: Callable[[], T | None], max_pause: float = 1.0) -> T:
        """Call `poll` until it returns something, and return that. Raise `Stopped` on a stop."""
        pause = 0.05
        while not self.reason:
            if outcome := poll():
                return outcome
            time.sleep(pause)
            pause = min(1.5 * pause, max_pause)
        raise Stopped


def wait_for_exit(process: subprocess.Popen[bytes], timeout: float, stop: Stop) -> int | None:
    """Return the exit code, or None if a stop or the timeout comes first."""
    deadline = time.monotonic() + timeout
    while process.returncode is None and not stop.reason and time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    return process.returncode


def _slurm_is_ending_the_job() -> bool:
    """Ask Slurm's controller, which knows that before any process is signalled."""
    if job := os.environ.get("SLURM_JOB_ID"):
        ask = ["squeue", "--noheader", "--format=%T", f"--jobs={job}"]
        with suppress(OSError, subprocess.SubprocessError):
            return b"COMPLETING" in subprocess.run(ask, capture_output=True, timeout=10).stdout
    return False
