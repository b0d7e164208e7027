"""Watching a live trainer from outside: how far it is, and whether it shows signs of life."""

import os
import time
from contextlib import suppress
from functools import cached_property

from rlgrid.metrics import Follower
from rlgrid.runs import attempt_logs, trials
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run

MOST_SAMPLES = 100


class Progress:
    def __init__(self, run: Run, folder: RunFolder, attempts: list[Attempt], seeds: int) -> None:
        """Each of the `seeds` that share a process is charged with its share of the time."""
        self.run, self.folder, self.attempt = run, folder, attempts[-1]
        self.attempts, self._seeds = attempts, seeds
        self.seconds = 0.0  # by the clock, at the latest sample
        self._has_reached_hold = False
        from_zero = run.trainer["metrics"].get("resumed_count") == "from_zero"
        self._base = attempts[-2].step if from_zero and self.attempt.found_state else 0
        self._started = self._last_change = self._last_look = time.monotonic()
        self.sample()
        self._files = self._fingerprint()
        self._next_check = self._next_hold_check = 0.0
        self._new_ground: set[int] = set()  # the steps of checks at which it was further than ever

    def sample_is_due(self) -> bool:
        """Every second at first, then ever more rarely: thousands of runs may share one disk."""
        pause = min(max(1, self.seconds / 20), 30)
        return time.monotonic() - self._started >= self.seconds + pause

    @cached_property
    def _follower(self) -> Follower:
        follower = Follower(self.folder.work, self.run.trainer["metrics"], [self.attempt.offsets])
        if self._base:
            follower.skip_to_end()
        return follower

    def _step(self) -> int:
        noted, logged = self.folder.read_trainer_note().get("step"), self._base
        with suppress(Exception):  # such as a format whose library is missing; scoring reports it
            logged += self._follower.furthest_step()
        return max(logged, noted if isinstance(noted, int) else 0)

    def sample(self) -> None:
        step = self._step()
        self.seconds = time.monotonic() - self._started
        seconds, pace = round(self.seconds / self._seeds, 2), self.attempt.pace
        if len(pace) > 2 and pace[-1][0] - pace[-2][0] < seconds / MOST_SAMPLES:
            pace.pop()
        pace.append((seconds, step))
        if len(pace) > 2 * MOST_SAMPLES:
            del pace[1:-1:2]

    def reached_hold(self) -> bool:
        """Looks so often that a trial overshoots by about a hundredth of its time."""
        began = time.monotonic()
        if not self.run.hold or self._has_reached_hold or began < self._next_hold_check:
            return self._has_reached_hold
        is_near = self._step() >= self.run.hold
        reached = is_near and trials.points_to_hold(self.run, self.folder, self.attempts)
        pause = max((began - self._started) / 100, 20 * (time.monotonic() - began))
        self._next_hold_check = began + pause
        self._has_reached_hold = bool(reached)
        return self._has_reached_hold

    def began_again(self) -> str | None:
        """Reads all the logs, so ever more rarely, and only until the attempt is on new ground."""
        attempt, began = self.attempt, time.monotonic()
        if not attempt.found_state or len(self._new_ground) > 2 or began < self._next_check:
            return None
        if attempt.step > attempt.pace[0][1]:
            self._new_ground.add(attempt.step)
        reason = attempt_logs.began_again(self.run, self.folder, self.attempts)
        self._next_check = began + max(self.seconds / 4, 20 * (time.monotonic() - began))
        return reason

    def stalled(self) -> bool:
        now = time.monotonic()
        if now - self._last_look >= self.run.stall_timeout / 10:
            self._last_look, files = now, self._fingerprint()
            if files != self._files:
                self._files, self._last_change = files, now
        return self._last_look - self._last_change >= self.run.stall_timeout

    def _fingerprint(self) -> int:
        """Changes whenever a log or a file in work/ does, whatever the file server's clock says."""
        total = self.attempt.step  # W&B's files lie elsewhere
        for top in (self.folder.logs, self.folder.work):
            for directory, _, names in os.walk(top):
                for name in names:
                    with suppress(OSError):
                        stat = os.lstat(f"{directory}/{name}")
                        total += stat.st_mtime_ns + stat.st_size
        return total
