"""Turning SIGTERM and SIGINT into a request, which training answers when it can save."""

import os
import signal
import time
from types import FrameType

EXIT_STOPPED = 128 + signal.SIGTERM
SIGNALS = (signal.SIGTERM, signal.SIGINT)


class TrainingStopped(Exception):
    """Training was told to stop."""


class StopRequest:
    """Ends the process on a signal. Once `deferred` is set, it only notes the signal's time."""

    def __init__(self) -> None:
        self.deferred = False
        self._since: float | None = None
        for number in SIGNALS:
            signal.signal(number, self._handle)

    @property
    def requested(self) -> bool:
        return self._since is not None

    def requested_longer_than(self, seconds: float) -> bool:
        return self._since is not None and time.monotonic() - self._since > seconds

    def _handle(self, _number: int, _frame: FrameType | None) -> None:
        if not self.deferred:
            # Nothing needs saving yet, and an exception could be swallowed by an import.
            os._exit(EXIT_STOPPED)
        self._since = time.monotonic()
        # Ignore further signals: Slurm often sends two, and Python drops its handlers as it exits.
        for number in SIGNALS:
            signal.signal(number, signal.SIG_IGN)
