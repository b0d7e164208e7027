"""The side process: `python -m rlgrid.tracking prepare|follow TRACKER RUN...`.

`prepare` exits with 0 if the tracker answers. `follow` sends the runs until the attempt ends.
"""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from rlgrid.credentials import cause
from rlgrid.runs.folder import RunFolder
from rlgrid.tracking.senders import sender_for
from rlgrid.tracking.side_process import end_marker, error_log
from rlgrid.tracking.tracked_run import TrackedRun, client_for, tracked_runs

MAX_PAUSE = 300  # seconds between tries while a tracker fails


def follow_all(runs: list[TrackedRun]) -> None:
    """Follow the runs until the end marker appears, in threads: they share one time limit."""
    ended = threading.Event()
    with ThreadPoolExecutor(len(runs)) as pool:
        for tracked in runs:
            pool.submit(follow, tracked, ended)
        while not os.path.exists(end_marker(runs[0])):  # noqa: PTH110 - it must not raise
            time.sleep(0.25)
        ended.set()


def follow(tracked: TrackedRun, ended: threading.Event) -> None:
    """Send updates until `ended` is set, and then the rest. After errors, wait ever longer."""
    try:
        with sender_for(tracked, tracked.project.timeout) as sender:
            pause = sender.pause / 10
            failures = 0
            while not ended.wait(pause):
                try:
                    sender.update()
                    pause = sender.pause
                    failures = 0
                except Exception as error:
                    _log_error(tracked, error)
                    failures += 1
                    pause = min(sender.pause * 2 ** min(failures, 10), MAX_PAUSE)
            sender.finish()
    except Exception as error:
        _log_error(tracked, error)


def _log_error(tracked: TrackedRun, error: Exception) -> None:
    with suppress(OSError), error_log(tracked).open("a") as log:
        print(time.strftime("%F %T"), cause(error), file=log)


def main(task: str, tracker: str, *ids: str) -> int:
    # Slurm signals every process of a job, but the last rows come after that.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    try:
        runs = []
        for id in ids:
            folder = RunFolder(Path.cwd(), id)
            copies = tracked_runs(folder.read_run(), folder)
            runs += [tracked for tracked in copies if tracked.project.tracker == tracker]
        client = client_for(runs[0].project)  # threads would race to import it
        if task == "prepare":
            client.prepare(runs[0])
        else:
            follow_all(runs)
    except Exception as error:
        print(time.strftime("%F %T"), cause(error), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # the clients' exit hooks can wait for ever
