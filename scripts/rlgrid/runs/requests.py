"""What `rlgrid stop` and `rlgrid retry` ask of runners and drivers.

Each request is an empty file. So it reaches every machine that shares the study folder, and no
process has to be found, or trusted to be the right one.
"""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from rlgrid.files import Damaged, read_json, write_json
from rlgrid.runs.folder import DRIVERS
from rlgrid.runs.job_folder import LOCKS
from rlgrid.runs.lock import Lock


@dataclass(frozen=True)
class IdSet:
    """A set of ids that several processes change, kept as a folder of empty files."""

    folder: Path

    def __contains__(self, id: str) -> bool:
        return os.path.exists(self._file(id))  # noqa: PTH110 - an I/O error must not end a run

    def all(self) -> set[str]:
        with suppress(OSError):
            return {unquote(file.name) for file in self.folder.iterdir()}
        return set()

    def add(self, id: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._file(id).touch()

    def discard(self, id: str) -> None:
        self._file(id).unlink(missing_ok=True)

    def _file(self, id: str) -> Path:
        return self.folder / quote(id, safe="")


def stop_requests(root: Path) -> IdSet:
    """Return the runs that `rlgrid stop` has stopped, until a driver is to train them again."""
    return IdSet(root / LOCKS / ".stops")


class Inbox:
    """The files by which `rlgrid stop` and `rlgrid retry` talk with a study's driver."""

    def __init__(self, lock: Lock) -> None:
        self.lock = lock  # the driver's
        self._folder = lock.folder / "inbox"
        self.retries = IdSet(self._folder / "retry")  # the driver removes each when it has decided
        self.taken = IdSet(self._folder / "taken")  # and then these are the ones that it took
        self.dropped = IdSet(self._folder / "dropped")  # stopped, or failed for the last time

    @classmethod
    def of_live_drivers(cls, root: Path) -> list["Inbox"]:
        return [cls(lock) for lock in map(Lock, (root / DRIVERS).glob("*/")) if lock.holder()]

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder)

    def ask_to_stop(self) -> None:
        self._folder.mkdir(exist_ok=True)
        (self._folder / "stop").touch()

    @property
    def asked_to_stop(self) -> bool:
        return (self._folder / "stop").exists()

    def announce(self, runs: Iterable[str]) -> None:
        """Record the runs that the driver has set out to train."""
        write_json(self._folder / "runs", sorted(runs), durable=False)

    def in_call(self, runs: Iterable[str]) -> set[str]:
        """Return those of the runs that the driver has announced; until it has, all of them."""
        with suppress(Damaged):
            if (announced := read_json(self._folder / "runs")) is not None:
                return set(runs).intersection(announced)
        return set(runs)
