"""Sharing a machine's GPUs and cores. Snakemake counts them, but assigns none."""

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
class Claim:
    devices: list[str] = field(default_factory=list)
    locks: list[int] = field(default_factory=list)  # file descriptors; a slot is a flock


@contextmanager
def claim(kind: str, parts: dict[str, int], count: int, stop: Stop) -> Iterator[Claim]:
    """One of the `parts` of each of the `count` least loaded devices, waiting if need be."""
    claimed = stop.wait_for(lambda: _try_claim(kind, parts, count), 0.25)
    try:
        yield claimed
    finally:
        for lock in claimed.locks:
            os.close(lock)


def _try_claim(kind: str, parts: dict[str, int], count: int) -> Claim | None:
    # Outside the study, so that all of a user's studies share the slots.
    folder = Path(tempfile.gettempdir(), f"rlgrid-{kind}-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "turn").open("ab") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        places = {device: folder / folder_name(device) for device in parts}
        loads = {device: _load(place) for device, place in places.items()}
        chosen = sorted(parts, key=loads.__getitem__)[:count]
        if any(loads[device] + Fraction(1, parts[device]) > 1 for device in chosen):
            return None
        locks = [os.open(_free_slot(places[d], parts[d]), os.O_WRONLY) for d in chosen]
        for lock in locks:
            fcntl.flock(lock, fcntl.LOCK_EX)
        return Claim(chosen, locks)


def _load(device: Path) -> Fraction:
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
