"""Being told to stop."""

import signal
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

REASONS: dict[int, str] = {
    signal.SIGTERM: "SIGTERM",
    signal.SIGINT: "Ctrl-C",
    signal.SIGHUP: "SIGHUP",
    signal.SIGUSR1: "its job's time limit",  # from Slurm
    signal.SIGALRM: "its job's time limit",  # from the timer of a Batch job
}


class Stopped(Exception):
    """The runner was told to stop before the trainer started, or may no longer write."""


class Stop:
    """Turns signals and requests into a flag, so that the runner always ends in good order."""

    def __init__(self) -> None:
        self._reason: str | None = None
        self._next_look = 0.0
        self.requested: Callable[[], bool] = lambda: False  # by `rlgrid stop`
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
