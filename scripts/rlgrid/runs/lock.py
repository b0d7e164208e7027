"""A lock that dies with its holder and needs no flock, which many cluster file systems lack.

A lock is a folder of numbered tickets, and belongs to whoever made the highest. To take it, link
the next number: of several contenders exactly one succeeds, also over NFS. A holder on this
machine is alive if its process is. One elsewhere is alive while it keeps touching its ticket.

A ticket holds its holder's record. Without hard links it stays empty, and the record lies beside
it in a "bid", `.NUMBER.RANDOM`.
"""

import errno
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from rlgrid.files import again_if_stale, blaming, is_same_folder

HEARTBEAT_SECONDS = 5
EXPIRY_SECONDS = 90
# The errors by which file systems refuse hard links. The last is rclone's.
NO_HARD_LINKS = (
    errno.EPERM,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.ENOSYS,
    errno.EMLINK,
    errno.EIO,
)


@dataclass(frozen=True)
class Holder:
    host: str
    namespace: int  # containers may share a host name, but not their process ids
    pid: int
    born: int  # see `_identity`
    since: str
    about: str  # what the process is, for messages
    folder: str = ""  # the lock's, since a copy of a study has the same tickets

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}, since {self.since}: {self.about}"


class Lock:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._ticket = 0
        self._record = folder / "0"  # our ticket, or our bid
        self._released = threading.Event()

    def holder(self) -> Holder | None:
        return self._read_state(time.time())[1]

    def dead_holder(self) -> Holder | None:
        """Return the latest holder if it has died, and so has never released the lock."""
        highest, alive = self._read_state(time.time())
        if alive:
            return None
        for path in [self.folder / str(highest), *self.folder.glob(f".{highest}.*")]:
            with suppress(OSError, ValueError):
                holder = Holder(**json.loads(path.read_bytes()))
                if is_same_folder(self.folder, Path(holder.folder)):
                    return holder
        return None

    def try_acquire(self, about: str, is_brief: bool = False) -> bool:
        """`is_brief`: it will be released within a moment, and so needs no heartbeat."""
        self.folder.mkdir(parents=True, exist_ok=True)
        pid = os.getpid()
        since = time.strftime("%F %T")
        me = Holder(*_machine(), pid, _identity(pid), since, about, str(self.folder.absolute()))
        draft = self.folder / f".{os.urandom(8).hex()}"
        try:
            with blaming(self.folder):
                draft.write_text(json.dumps(vars(me)))
            # The draft's time comes from the file server's clock, as the heartbeats do.
            highest, holder = self._read_state(now=draft.stat().st_mtime)
            if holder:
                return False
            self._record = _make_ticket(draft, self.folder / str(highest + 1))
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        self._ticket = highest + 1
        if self.lost:  # we were slow, and linked a number that others had used and cleared
            return False
        for earlier in [self.folder / str(highest), *self.folder.glob(f".{highest}.*")]:
            earlier.unlink(missing_ok=True)
        self._released = threading.Event()
        if not is_brief:
            threading.Thread(target=self._beat, args=[self._released], daemon=True).start()
        return True

    def acquire(self, about: str) -> None:
        while not self.try_acquire(about):
            time.sleep(0.05)

    @contextmanager
    def held(self, about: str) -> Iterator[None]:
        self.acquire(about)
        try:
            yield
        finally:
            self.release()

    @property
    def lost(self) -> bool:
        """Whether another process has taken the lock over, as when this one was frozen for long."""
        return _highest(again_if_stale(self._names)) != self._ticket

    def release(self) -> None:
        self._released.set()
        # Emptied, not removed: numbers must only rise. O_TRUNC, as rclone fails `truncate`.
        with suppress(FileNotFoundError):
            os.close(os.open(self._record, os.O_WRONLY | os.O_TRUNC))

    def _beat(self, released: threading.Event) -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._record)

    def _names(self) -> list[str]:
        try:
            return [path.name for path in self.folder.iterdir()]
        except FileNotFoundError:
            return []

    def _read_state(self, now: float) -> tuple[int, Holder | None]:
        """Return the number of the highest ticket, and its holder if that is alive."""

        def read() -> tuple[int, Holder | None]:
            names = self._names()
            highest = _highest(names)
            bids = [name for name in names if name.startswith(f".{highest}.")]
            holders = (_live_holder(self.folder / name, now) for name in [*bids, str(highest)])
            return highest, next(filter(None, holders), None)

        return again_if_stale(read)


def _highest(names: list[str]) -> int:
    return max((int(name) for name in names if name.isdigit()), default=0)


def _make_ticket(draft: Path, ticket: Path) -> Path:
    """Create the ticket, or raise FileExistsError. Return the file that holds the draft's record.

    That is the ticket or, without hard links, a bid beside it. The record is not written into the
    new ticket, since another mount's cache would still show that as empty.
    """
    try:
        os.link(draft, ticket)
        return ticket
    except OSError as error:
        if error.errno not in NO_HARD_LINKS:
            raise
    bid = draft.rename(draft.with_name(f".{ticket.name}{draft.name}"))
    try:
        ticket.touch(exist_ok=False)
    except OSError as error:
        bid.unlink(missing_ok=True)
        # sshfs says EPERM for a name that is taken.
        raise FileExistsError if error.errno == errno.EPERM else error from None
    return bid


def _live_holder(ticket: Path, now: float) -> Holder | None:
    """Return the holder that a ticket or bid names, unless it has released the lock or died."""
    try:
        with ticket.open("rb") as file:
            holder = Holder(**json.load(file))
            touched = os.fstat(file.fileno()).st_mtime
    except (FileNotFoundError, ValueError):
        return None
    if (holder.host, holder.namespace) == _machine():
        with suppress(OSError):
            if holder.folder and not is_same_folder(ticket.parent, Path(holder.folder)):
                return None  # the ticket was copied here with its study, and locks nothing
        # Where /proc hides other users' processes, only their heartbeat can tell.
        with suppress(psutil.AccessDenied):
            if (identity := _identity(holder.pid)) == holder.born:
                return holder
            # The holder is dead if its id is free or ours. Otherwise the heartbeat decides.
            if not identity or holder.pid == os.getpid():
                return None
    return holder if now - touched < EXPIRY_SECONDS else None


def _machine() -> tuple[str, int]:
    """Return the host name and the namespace within which our process id has meaning."""
    namespace = Path("/proc/self/ns/pid")
    return socket.gethostname(), namespace.stat().st_ino if namespace.exists() else 0


def _identity(pid: int) -> int:
    """Return a number that tells a live process from others that had its id; 0 if none has it.

    psutil hashes the kernel's own stamp of its start. Unlike `create_time`, no clock changes that.
    """
    try:
        os.kill(pid, 0)
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return hash(process)
    except PermissionError:
        raise psutil.AccessDenied(pid) from None
    except (ProcessLookupError, psutil.NoSuchProcess):
        pass
    return 0
