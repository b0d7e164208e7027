"""The one rule for sending a job again. docs/recovery.md states it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# Why a job that has ended without its result should be sent again:
# - "progress": it got further than any before it.
# - "no turn": it was cancelled by rlgrid, or the other runs of its pack used up the time.
# - "excused": it got no further, but that may well not be its own fault.
# - "failure": it got no further.
Reason = Literal["progress", "no turn", "excused", "failure"]
# Asks for another job. It returns the seconds until it is sent, or None if it is not.
RequestRetry = Callable[[Reason], float | None]

MOST_EXCUSES = 5  # in a row; after that they count as failures
MOST_DOUBLINGS = 4
LOCAL_PAUSE = 0.25  # seconds; on a cluster, the pause is that between two status checks


def backoff(count: int, pause: float) -> float:
    """Return the seconds to wait after `count` setbacks: 0, `pause`, twice that, and so on."""
    return pause * 2.0 ** min(count - 1, MOST_DOUBLINGS) if count else 0


def describe_retry(wait: float) -> str:
    return f"Trying again in {wait:.0f} s." if wait >= 1 else "Trying again."


@dataclass
class Tries:
    """What one run, evaluation or other job has used up in this call."""

    pause: float
    retries: int  # that `--retries` allows
    failures: int = 0
    excuses: int = 0
    setbacks: int = 0  # jobs in a row that got no further

    def again(self, reason: Reason) -> float | None:
        """Note how the latest job has ended. Return the wait for the next, or None for no more."""
        if reason == "progress":
            self.excuses = self.setbacks = 0
        if reason in ("progress", "no turn"):
            return 0
        if reason == "excused" and self.excuses < MOST_EXCUSES:
            self.excuses += 1
        elif self.failures < self.retries:
            self.failures += 1
        else:
            return None
        self.setbacks += 1
        return backoff(self.setbacks - 1, self.pause)
