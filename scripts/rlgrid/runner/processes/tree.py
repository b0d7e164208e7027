"""A trainer's whole process tree, which must not outlive its run."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import psutil

from rlgrid.runner.software.containers import MARKER, is_client, remove_all

# The watchdog collects session ids until the runner says "done". If the socket closes first, the
# runner was killed, and the watchdog becomes this module's main. Until then it is an idle shell.
# It leaves its parent, so that whoever kills the runner with all its descendants misses it.
WATCHDOG = """
trap '' TERM INT HUP
{
    while read -r line; do
        [ "$line" = done ] && exit
        set -- "$@" "$line"
    done
    exec "$@"
} <&1 &
"""
# This helper frees torch's shared memory two seconds after its last client, unless signalled.
SHM_MANAGER = "torch_shm_manager"
# These processes are stopped last, since a trainer cannot save without its image's file systems,
# its network, its display and its data loaders.
HELPERS = {
    *("squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs", "gocryptfs"),
    *("slirp4netns", "pasta", "Xvfb", "pt_data_worker", SHM_MANAGER),
}
SECONDS_FOR_HELPERS = 5
# Linux ignores this limit, but every process inherits it, and so it can carry a mark.
MARKED_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
# Indices into `proc_stat_fields`.
STARTED, COMMAND_LINE = 19, slice(45, 47)


def proc_stat_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name. This is far faster than psutil."""
    file = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        return os.read(file, 4096).rpartition(b")")[2].split()
    finally:
        os.close(file)


def _start_time(pid: int) -> int:
    """Return when a process started, in ticks since the machine booted; 0 if that is unknown."""
    try:
        return int(proc_stat_fields(pid)[STARTED])
    except (OSError, IndexError):
        return 0


class ProcessTree:
    """An attempt's processes: those with its token or in its sessions, and their descendants.

    Daemons leave the session and lose their parent, and some programs clear their environment.
    So on Linux the token also lies in a resource limit, which none of that changes.
    """

    def __init__(
        self, token: str, engine: Sequence[str] = (), sessions: Collection[int] = ()
    ) -> None:
        """`engine` is the container engine, if the processes are in containers."""
        self.token, self._engine = token, engine
        self._sessions = set(sessions)
        self._known: set[psutil.Process] = set()
        self._mark = 2**62 + int.from_bytes(sha256(token.encode()).digest()[:7])
        self._earliest_start = 0  # older processes need no closer look

    def members(self) -> set[psutil.Process]:
        """Return the live processes of the tree, by searching all of this machine's."""
        children: dict[int, list[psutil.Process]] = {}
        found = []
        for pid in psutil.pids():
            if 0 < _start_time(pid) < self._earliest_start:
                continue
            with suppress(psutil.Error, OSError), (process := psutil.Process(pid)).oneshot():
                if process.status() != psutil.STATUS_ZOMBIE:
                    children.setdefault(process.ppid(), []).append(process)
                    if self._belongs(process):
                        found.append(process)
        for process in found:  # the list grows meanwhile, and so takes in all descendants
            found += children.pop(process.pid, [])
        self._known = {process for process in found if not _is_podman_pause(process)}
        return self._known

    def stop(self, grace: float) -> None:
        """Send SIGTERM, and SIGKILL to all that are left after `grace` seconds."""
        if everyone := self.members():
            deadline = time.monotonic() + grace
            _signal(_not_named(HELPERS, everyone), signal.SIGTERM)
            _signal(everyone, signal.SIGCONT)  # a suspended process could not act on SIGTERM
            while time.monotonic() < deadline and _not_named(HELPERS, self.members()):
                time.sleep(0.1)
            self.kill()
        else:
            remove_all(self._engine, self.token)

    def kill(self) -> None:
        """Kill all processes and containers. The `HELPERS` go last, with time to clean up."""
        while _signal(_not_named(HELPERS, self.members()), signal.SIGKILL):
            time.sleep(0.02)
        if self._known:  # only helpers are left
            deadline = time.monotonic() + SECONDS_FOR_HELPERS
            _signal(_not_named({SHM_MANAGER}, self._known), signal.SIGTERM)
            while time.monotonic() < deadline and _signal(self.members(), signal.SIGCONT):
                time.sleep(0.1)
            while _signal(self.members(), signal.SIGKILL):
                time.sleep(0.02)
        remove_all(self._engine, self.token)

    @contextmanager
    def marking(self) -> Iterator[None]:
        """Mark the processes that are started in this block as members, by the resource limit."""
        me = psutil.Process()
        usual = None if MARKED_LIMIT is None else me.rlimit(MARKED_LIMIT)
        # Mark nothing if the limit is missing or capped, or for Docker and Podman. Their containers
        # have a label, and their monitors must stay unmarked, and so alive, to clean up.
        if not usual or usual[1] != psutil.RLIM_INFINITY or is_client(self._engine):
            yield
            return
        me.rlimit(MARKED_LIMIT, (self._mark, usual[1]))
        try:
            yield
        finally:
            me.rlimit(MARKED_LIMIT, usual)

    def _belongs(self, process: psutil.Process) -> bool:
        return (
            process in self._known
            or os.getsid(process.pid) in self._sessions
            or self._is_marked(process)
            or process.environ().get(MARKER) == self.token
        )

    def _is_marked(self, process: psutil.Process) -> bool:
        with suppress(psutil.AccessDenied):
            return MARKED_LIMIT is not None and process.rlimit(MARKED_LIMIT)[0] == self._mark
        return False


def _is_podman_pause(process: psutil.Process) -> bool:
    """Recognise the process that the first rootless container starts, and all later ones need."""
    with suppress(psutil.Error):
        return bool(process.cmdline() == ["catatonit", "-P"])
    return False


def _not_named(names: Collection[str], processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    others = []
    for process in processes:
        with suppress(psutil.Error):
            if process.name() not in names:
                others.append(process)
    return others


def _signal(processes: Iterable[psutil.Process], number: int) -> bool:
    reached = False
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
            reached = True
    return reached


class GuardedTree(ProcessTree, AbstractContextManager["GuardedTree"]):
    """A tree that is killed when the block ends, or when this process does, however that comes."""

    def __init__(self, token: str, hold_open: Sequence[int], engine: Sequence[str] = ()) -> None:
        """`hold_open` are file locks, which must last until the last process has gone."""
        super().__init__(token, engine)
        self._stopped = False
        self._earliest_start = _start_time(os.getpid())
        kill_command = [sys.executable, "-P", "-m", __name__, token, json.dumps(engine)]
        self._watchdog, its_end = socket.socketpair()
        with its_end:
            subprocess.call(
                ["/bin/sh", "-c", WATCHDOG, "watchdog", *kill_command],
                stdin=subprocess.DEVNULL,
                stdout=its_end.fileno(),
                stderr=subprocess.DEVNULL,
                pass_fds=hold_open,
                start_new_session=True,
            )

    def start(
        self, command: list[str], cwd: Path, environ: dict[str, str], log: Path
    ) -> subprocess.Popen[bytes]:
        """Start a command as a member of the tree, with its output appended to `log`."""
        with log.open("ab") as output, self.marking():
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=environ | {MARKER: self.token},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that Ctrl-C reaches it as our one SIGTERM
            )
        self._sessions.add(process.pid)
        self._tell_watchdog(str(process.pid))
        return process

    def stop(self, grace: float) -> None:
        super().stop(grace)
        self._stopped = True

    def __exit__(self, *_: object) -> None:
        if not self._stopped:
            self.kill()
        self._tell_watchdog("done")
        with self._watchdog, suppress(ConnectionError):
            self._watchdog.recv(1)  # wait for its exit, which frees the locks that it holds

    def _tell_watchdog(self, line: str) -> None:
        with suppress(ConnectionError):
            self._watchdog.sendall(f"{line}\n".encode())


if __name__ == "__main__":
    ProcessTree(sys.argv[1], json.loads(sys.argv[2]), [int(pid) for pid in sys.argv[3:]]).kill()
