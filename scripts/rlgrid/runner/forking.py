"""Runners as forks of a process that has done their imports, which are most of a short run's cost.

A fork is a runner like any other: it stays in its parent's process group, and outlives its parent.
"""

import argparse
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from rlgrid.runner.processes.tree import COMMAND_LINE, proc_stat_fields
from rlgrid.runner.stopping import REASONS

# -P keeps a user's random.py or logging.py in the study folder from hiding the real one.
RUNNER_COMMAND = [sys.executable, "-P", "-m", "rlgrid.runner"]
SIGNALS = {*REASONS, signal.SIGCHLD}
# What a runner would load on the way. Nothing with threads, such as numpy, may be among them.
LOADED_LATE = [
    "encodings.latin_1",
    "rlgrid.metrics.formats.jsonl",
    "rlgrid.metrics.formats.sb3_monitor",
]


def preload() -> None:
    """Do the imports and other set-up that each fork would otherwise do again."""
    for module in ["rlgrid.runner.job", *LOADED_LATE]:
        import_module(module)
    parser = argparse.ArgumentParser()  # the first compiles patterns, and loads translations
    parser.add_argument("id")
    parser.parse_args(["id"])
    gc.freeze()  # or a fork's collector would copy all memory by looking at it


def fork(main: Callable[[list[str]], int], arguments: list[str]) -> int:
    """Fork a process that exits with `main(arguments)`, and return its id.

    It has none of the caller's signal handlers. The caller must have no other threads.
    """
    _flush()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        return os.fork() or _become_runner(main, arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _become_runner(main: Callable[[list[str]], int], arguments: list[str]) -> NoReturn:
    """Reset the signals in a new fork, run `main`, and exit without Python's clean-up."""
    code = 1
    try:
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # an ignored one stays so, as for nohup
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        _show_as([*RUNNER_COMMAND, *arguments])
        code = main(arguments)
    except SystemExit as leaving:  # argparse's way
        code = leaving.code if isinstance(leaving.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def _show_as(command: list[str]) -> None:
    """Make `ps` on Linux show this command, as far as it fits in the parent's command line."""
    with suppress(OSError, ValueError), Path("/proc/self/mem").open("r+b", buffering=0) as memory:
        start, end = map(int, proc_stat_fields(os.getpid())[COMMAND_LINE])
        if room := end - start:
            memory.seek(start)
            memory.write(os.fsencode("\0".join(command))[: room - 1].ljust(room, b"\0"))


def _flush() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
