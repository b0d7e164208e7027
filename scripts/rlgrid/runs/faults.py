"""What a failed trainer's exit code and output say of the cause.

Wording is only a hint. It decides whether a trial may lose, and never how often a job is sent.
"""

import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from rlgrid.files import last_lines
from rlgrid.runs.records import Fault

LEAST_ROOM = 2**20  # bytes, below which a disk counts as full
BY_A_SHELL = 128  # a shell reports death by a signal as this plus the signal's number
KILLS = (signal.SIGBUS, signal.SIGKILL, signal.SIGTERM)
BAD_DISK = re.compile(
    "No space left|quota exceeded|disk is full|Input/output error|Stale file handle"
    "|Read-only file system|PytorchStreamWriter failed|Transport endpoint is not connected"
    r"|unexpected pos \d",
    re.IGNORECASE,
)
BAD_MACHINE = re.compile(
    "Network is unreachable|No route to host|name resolution|ECC error|busy or unavailable"
    "|No CUDA GPUs|no CUDA-capable|(CUDA|NVIDIA) driver|CUDA unknown error|CUDA_ERROR_NO_DEVICE"
)
SHORTAGE = re.compile(
    "out of memory|MemoryError|allocate memory|bad_alloc|RESOURCE_EXHAUSTED|ALLOC_FAILED"
    "|NCCL error|Too many open files|start new thread|temporarily unavailable"
    r"|Connection\w*Error|Connection (refused|reset|timed out)",
    re.IGNORECASE,
)


def of_exit(code: int, said: str, log: Path) -> Fault | None:
    """Return the likely fault. `code` is negative for a signal; `said` is the error's line."""
    number = -code if code < 0 else code - BY_A_SHELL
    if disk_failed(log) or BAD_MACHINE.search(said):
        return "machine"
    if number in KILLS:
        return "killed"
    if SHORTAGE.search(said):
        return "shortage"
    return "signal" if number in signal.valid_signals() else None


def disk_failed(log: Path) -> bool:
    """Whether the log's disk is full, or its last lines tell of a disk's error."""
    with suppress(OSError):
        if shutil.disk_usage(log.parent).free < LEAST_ROOM:
            return True
    return any(map(BAD_DISK.search, last_lines(log, 30)))  # other errors may follow it
