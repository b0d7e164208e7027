"""The side process: `python -m rlgrid.tracking prepare|follow TRACKER RUN...`."""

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
from rlgrid.tracking.mirror import sender_for
from rlgrid.tracking.side_process import end_signal, error_log
from rlgrid.tracking.tracked_run import TrackedRun, client_for, tracked_runs

LONGEST_PAUSE = 300


def follow_all(runs: list[TrackedRun]) -> None:
    """A thread for each, since their last uploads share one time limit."""
    ended = threading.Event()
    with ThreadPoolExecutor(len(runs)) as pool:
        for tracked in runs:
            pool.submit(follow, tracked, ended)
        while not os.path.exists(end_signal(runs[0])):  # noqa: PTH110 - it must not raise
            time.sleep(0.25)
        ended.set()


def follow(tracked: TrackedRun, ended: threading.Event) -> None:
    try:
        with sender_for(tracked, tracked.project.timeout) as sender:
            pause, failures = sender.pause / 10, 0
            while not ended.wait(pause):
                try:
                    sender.update()
                    pause, failures = sender.pause, 0
                except Exception as error:
                    _note(tracked, error)
                    failures += 1
                    pause = min(sender.pause * 2 ** min(failures, 10), LONGEST_PAUSE)
            sender.finish()
    except Exception as error:
        _note(tracked, error)


def _note(tracked: TrackedRun, error: Exception) -> None:
    with suppress(OSError), error_log(tracked).open("a") as log:
        print(_line(error), file=log)


def _line(error: Exception) -> str:
    return f"{time.strftime('%F %T')} {cause(error)}"


def main(task: str, tracker: str, *ids: str) -> int:
    # Slurm signals every process of a job, but the last rows come after that.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    try:
        folders = [RunFolder(Path.cwd(), id) for id in ids]
        found = (
            tracked for folder in folders for tracked in tracked_runs(folder.read_run(), folder)
        )
        runs = [tracked for tracked in found if tracked.project.tracker == tracker]
        client = client_for(runs[0].project)  # threads would race to import it
        client.prepare(runs[0]) if task == "prepare" else follow_all(runs)
    except Exception as error:
        print(_line(error), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # the clients' exit hooks can wait for ever
