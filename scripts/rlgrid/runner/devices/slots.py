"""Sharing a machine's GPUs and cores among runs. Snakemake counts them, but assigns none.

A slot is a share of one device. It is a file such as `2-of-4`, and is held by a flock on that.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from rlgrid.runner.stopping import Stop
from rlgrid.runs.run import folder_name


@dataclass(frozen=True)
class HeldSlots:
    devices: list[str] = field(default_factory=list)
    locks: list[int] = field(default_factory=list)  # file descriptors


@contextmanager
def hold(kind: str, capacity: dict[str, int], count: int, stop: Stop) -> Iterator[HeldSlots]:
    """Hold one slot on each of the `count` least loaded devices, waiting if need be.

    `capacity` says into how many slots this run divides each device. Other runs may differ.
    """
    held = stop.wait_for(lambda: _try_to_hold(kind, capacity, count), 0.25)
    try:
        yield held
    finally:
        for lock in held.locks:
            os.close(lock)


def _try_to_hold(kind: str, capacity: dict[str, int], count: int) -> HeldSlots | None:
    # Outside the study, so that all of a user's studies share the slots.
    folder = Path(tempfile.gettempdir(), f"rlgrid-{kind}-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "turn").open("ab") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        folders = {device: folder / folder_name(device) for device in capacity}
        loads = {device: _load(path) for device, path in folders.items()}
        chosen = sorted(capacity, key=loads.__getitem__)[:count]
        if any(loads[device] + Fraction(1, capacity[device]) > 1 for device in chosen):
            return None
        locks = [os.open(_free_slot(folders[d], capacity[d]), os.O_WRONLY) for d in chosen]
        for lock in locks:
            fcntl.flock(lock, fcntl.LOCK_EX)
        return HeldSlots(chosen, locks)


def _load(device: Path) -> Fraction:
    """Return the share of the device that is held, from 0 to 1."""
    taken = (slot for slot in device.glob("*-of-*") if not _is_free(slot))
    return sum((Fraction(1, int(slot.name.rpartition("-")[2])) for slot in taken), Fraction())


def _free_slot(device: Path, count: int) -> Path:
    device.mkdir(exist_ok=True)
    return next(filter(_is_free, (device / f"{number}-of-{count}" for number in range(count))))


def _is_free(slot: Path) -> bool:
    with slot.open("ab") as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
