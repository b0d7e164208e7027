"""The side process: `python -m rlgrid.tracking prepare|follow TRACKER RUN`."""

import os
import signal
import sys
import time
from pathlib import Path

from rlgrid.credentials import cause
from rlgrid.runs.folder import RunFolder
from rlgrid.tracking.mirror import sender_for
from rlgrid.tracking.side_process import end_signal
from rlgrid.tracking.tracked_run import TrackedRun, client_for, tracked_runs

LONGEST_PAUSE = 300


def follow(tracked: TrackedRun) -> None:
    with sender_for(tracked, tracked.project.timeout) as sender:
        pause, failures = sender.pause / 10, 0
        while not _ends_within(tracked, pause):
            try:
                sender.update()
                pause, failures = sender.pause, 0
            except Exception as error:
                _note(error)
                failures += 1
                pause = min(sender.pause * 2 ** min(failures, 10), LONGEST_PAUSE)
        sender.finish()


def _ends_within(tracked: TrackedRun, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (ended := end_signal(tracked).exists()) and time.monotonic() < deadline:
        time.sleep(0.25)
    return ended


def _note(error: Exception) -> None:
    print(f"{time.strftime('%F %T')} {cause(error)}", flush=True)


def main(task: str, tracker: str, run: str) -> int:
    # Slurm signals every process of a job, but the last rows come after that.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    try:
        folder = RunFolder(Path.cwd(), run)
        tracked = {t.project.tracker: t for t in tracked_runs(folder.read_run(), folder)}[tracker]
        client_for(tracked.project).prepare(tracked) if task == "prepare" else follow(tracked)
    except Exception as error:
        _note(error)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # the clients' exit hooks can wait for ever
