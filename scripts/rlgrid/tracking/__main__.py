"""The side process: `python -m rlgrid.tracking prepare|follow TRACKER RUN`."""

import os
import signal
import sys
import time
from pathlib import Path

from rlgrid.runs.folder import RunFolder
from rlgrid.tracking.beside import end_signal
from rlgrid.tracking.copy import Copy, client_for, copies
from rlgrid.tracking.mirror import keeper_of
from rlgrid.tracking.secrets import cause

LONGEST_PAUSE = 300


def follow(copy: Copy) -> None:
    with keeper_of(copy, copy.place.timeout) as keeper:
        pause, failures = keeper.pause / 10, 0
        while not _ends_within(copy, pause):
            try:
                keeper.update()
                pause, failures = keeper.pause, 0
            except Exception as error:
                _note(error)
                failures += 1
                pause = min(keeper.pause * 2 ** min(failures, 10), LONGEST_PAUSE)
        keeper.finish()


def _ends_within(copy: Copy, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (ended := end_signal(copy).exists()) and time.monotonic() < deadline:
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
        (copy,) = (c for c in copies(folder.read_run(), folder) if c.place.tracker == tracker)
        client_for(copy.place).prepare(copy) if task == "prepare" else follow(copy)
    except Exception as error:
        _note(error)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # the clients' exit hooks can wait for ever
