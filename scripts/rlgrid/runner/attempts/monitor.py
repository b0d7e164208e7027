"""Following a live trainer from outside: how far it is, and whether it shows signs of life."""

import os
import shutil
import time
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

from rlgrid.metrics import Follower, LoggedRow
from rlgrid.metrics.live import LiveSummary
from rlgrid.runs import attempt_logs, trials
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.runs.run import Run

PACE_SAMPLES = 100  # an attempt's `pace` is thinned to this many once it has twice as many


class RunMonitor:
    """Follows one run's current attempt, the last of `attempts`, and records its progress."""

    def __init__(self, run: Run, folder: RunFolder, attempts: list[Attempt], seeds: int) -> None:
        """`seeds` is the size of the seed group. Each run is charged an equal share of the time."""
        self.run, self.folder, self.attempts = run, folder, attempts
        self.attempt = attempts[-1]
        self.seconds = 0.0  # wall time from the start to the latest sample
        self._seeds = seeds
        from_zero = run.trainer["metrics"].get("resumed_count") == "from_zero"
        self._step_offset = attempts[-2].step if from_zero and self.attempt.found_state else 0
        self._started = self._last_change = self._last_stall_check = time.monotonic()
        self._next_restart_check = self._next_hold_check = 0.0
        self._has_reached_hold = False
        self._steps_past_start: set[int] = set()  # as `began_again` has seen them
        self._summary = LiveSummary(run.trainer["metrics"]["return"])
        if self.attempt.resumed or folder.has_work():
            self.sample()
            earlier = attempts[-2].returns if self.attempt.resumed else []
            self._summary.resume(earlier or self._summary.returns())
            self.attempt.returns, self.attempt.turned_nan = self._summary.returns(), {}
        else:  # until this attempt is stored, the output of the one before would pass for its own
            self.attempt.pace.append((0.0, 0))
        for ended in attempts[:-1]:
            ended.returns = []
        self._activity = self._activity_stamp()

    def sample_is_due(self) -> bool:
        """Return True every second at first, then more rarely: many runs may share one disk."""
        pause = min(max(1, self.seconds / 20), 30)
        return time.monotonic() - self._started >= self.seconds + pause

    def sample(self) -> None:
        """Add the present time and step to the attempt's `pace`, and note what it has logged."""
        step = self._step()
        self.attempt.returns = self._summary.returns()
        if self.run.trainer["metrics"]["gaps"] == "check":
            self.attempt.turned_nan = self._summary.turned_nan()
        self.seconds = time.monotonic() - self._started
        seconds = round(self.seconds / self._seeds, 2)
        pace = self.attempt.pace
        if len(pace) > 2 and pace[-1][0] - pace[-2][0] < seconds / PACE_SAMPLES:
            pace.pop()  # the last sample is too close to the one before, so replace it
        pace.append((seconds, step))
        if len(pace) > 2 * PACE_SAMPLES:
            del pace[1:-1:2]  # every second sample, but neither the first nor the last

    def reached_hold(self) -> bool:
        """Return whether the run is a trial whose logs have reached its check.

        The logs are read just often enough that it overshoots by about a hundredth of its time.
        """
        now = time.monotonic()
        if not self.run.hold or self._has_reached_hold or now < self._next_hold_check:
            return self._has_reached_hold
        if self._step() >= self.run.hold:
            points = trials.points_up_to_check(self.run, self.folder, self.attempts)
            self._has_reached_hold = bool(points)
        self._next_hold_check = _next_check(now, min_pause=(now - self._started) / 100)
        return self._has_reached_hold

    def began_again(self) -> str | None:
        """Return why the attempt must be discarded, if it was to resume but counts from the start.

        That takes reading all the logs. So it is checked ever more rarely, and no longer once
        three checks have found the attempt beyond the step at which it started.
        """
        attempt, now = self.attempt, time.monotonic()
        is_settled = len(self._steps_past_start) > 2
        if not attempt.found_state or is_settled or now < self._next_restart_check:
            return None
        if attempt.step > attempt.pace[0][1]:
            self._steps_past_start.add(attempt.step)
        reason = attempt_logs.began_again(self.run, self.folder, self.attempts)
        self._next_restart_check = _next_check(now, min_pause=self.seconds / 4)
        return reason

    def stalled(self) -> bool:
        """Return whether no log, file or step has changed for `stall_timeout`."""
        now = time.monotonic()
        if now - self._last_stall_check >= self.run.stall_timeout / 10:
            self._last_stall_check = now
            activity = self._activity_stamp()
            if activity != self._activity:
                self._activity = activity
                self._last_change = now
        return self._last_stall_check - self._last_change >= self.run.stall_timeout

    @cached_property
    def _follower(self) -> Follower:
        follower = Follower(self.folder.work, self.run.metrics, [self.attempt.offsets])
        if self._step_offset:
            follower.skip_to_end()
        return follower

    def _step(self) -> int:
        """Return the highest step in the metrics or in work/rlgrid.json."""
        noted = self.folder.read_trainer_note().get("step")
        logged = self._step_offset
        with suppress(Exception):  # such as a format whose library is missing; scoring reports it
            logged += self._follower.furthest_step(self._summarize)
        return max(logged, noted if type(noted) is int else 0)

    def _summarize(self, row: LoggedRow) -> None:
        self._summary.add(row.step + self._step_offset, row.values)

    def _activity_stamp(self) -> int:
        """Return a number that changes with any log or file in work/, whatever the clocks say."""
        total = self.attempt.step  # the step counts too, since W&B's files lie outside work/
        for top in (self.folder.logs, self.folder.work):
            for directory, _, names in os.walk(top):
                for name in names:
                    with suppress(OSError):
                        stat = os.lstat(f"{directory}/{name}")
                        total += stat.st_mtime_ns + stat.st_size
        return total


def _next_check(began: float, min_pause: float) -> float:
    """Return when to repeat a check that has just ended, spending at most 5% of the time on it."""
    return began + max(min_pause, 20 * (time.monotonic() - began))


class SharedLog(AbstractContextManager["SharedLog"]):
    """Makes the log of each run in a seed group show what its process writes to the first.

    They are hard links, which survive any kill. Without hard links they are copies.
    """

    def __init__(self, logs: list[Path]) -> None:
        self._written, *others = logs
        self._copies: list[Path] = []
        for log in others:
            self._written.touch()
            try:
                log.hardlink_to(self._written)
            except OSError:
                self._copies.append(log)

    def catch_up(self) -> None:
        for path in self._copies:
            with suppress(OSError), self._written.open("rb") as written, path.open("ab") as copy:
                written.seek(copy.tell())
                shutil.copyfileobj(written, copy)

    def __exit__(self, *_: object) -> None:
        self.catch_up()
