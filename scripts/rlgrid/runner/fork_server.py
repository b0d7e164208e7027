"""A small process that forks runners for the driver, whose threads and size forbid it to fork.

A request is a runner's arguments and a socket. On that the runner says its process id, and at its
end its exit code. The server says the code too, as a runner that is killed cannot.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from rlgrid.runner.forking import RUNNER_COMMAND, fork, preload
from rlgrid.runner.stopping import REASONS

LONGEST_REQUEST = 2**18
ROOM_FOR_ARGUMENTS = " " * 400  # see `forking._show_as`


class ForkedRunner:
    """As much of a `Popen` as Snakemake uses."""

    def __init__(self, line: socket.socket) -> None:
        self._line, self._ended = line, False
        word, _, pid = line.recv(64).partition(b" ")
        if word != b"pid":
            line.close()
            raise ConnectionError("no runner was forked")
        self.pid = int(pid)

    def wait(self) -> int:
        code = -int(signal.SIGKILL)
        with self._line:
            while said := self._line.recv(64):
                code = int(said.removeprefix(b"code "))
        self._ended = True
        return code

    def terminate(self) -> None:
        self._send(signal.SIGTERM)

    def kill(self) -> None:
        self._send(signal.SIGKILL)

    def _send(self, number: int) -> None:
        if not self._ended:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


class ForkServer:
    def __init__(self, **options: Any) -> None:
        """`options` are those of `Popen`, and hold for all its runners."""
        self._requests, its_end = _socket_pair()
        with its_end:
            number = its_end.fileno()
            command = [*RUNNER_COMMAND[:-1], __name__, str(number), ROOM_FOR_ARGUMENTS]
            self._process = subprocess.Popen(command, pass_fds=[number], **options)

    def start(self, arguments: list[str]) -> ForkedRunner:
        """Raises an OSError if the server has died."""
        line, its_end = _socket_pair()
        with its_end:
            socket.send_fds(self._requests, [json.dumps(arguments).encode()], [its_end.fileno()])
        return ForkedRunner(line)

    def close(self) -> None:
        """Waits for its runners."""
        with self._requests:
            self._requests.shutdown(socket.SHUT_WR)
        self._process.wait()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(type=socket.SOCK_SEQPACKET)
    for end in ends:
        end.settimeout(None)  # whatever default a library has set
    return ends


def _say(line: socket.socket, text: str) -> None:
    with suppress(OSError):  # the driver has died
        line.send(text.encode())


def serve(requests: socket.socket) -> None:
    """Until the driver has hung up, and the last runner has ended."""
    signal.pthread_sigmask(signal.SIG_BLOCK, REASONS)  # they are meant for the runners
    from rlgrid.runner import job

    lines: dict[int, socket.socket] = {}
    deaths, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(line: socket.socket, arguments: list[str]) -> int:
        signal.set_wakeup_fd(-1)
        for other in (requests, deaths, bell, *lines.values()):
            other.close()
        _say(line, f"pid {os.getpid()}")
        _say(line, f"code {(code := job.main(arguments))}")
        return code

    preload()
    sources = [deaths, requests]
    while lines or requests in sources:
        ready, _, _ = select.select(sources, [], [])
        if deaths in ready:
            deaths.recv(4096)
            while lines and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with lines.pop(ended[0]) as line:
                    _say(line, f"code {os.waitstatus_to_exitcode(ended[1])}")
        if requests in ready:
            request, numbers, _, _ = socket.recv_fds(requests, LONGEST_REQUEST, 1)
            if request:
                line = socket.socket(fileno=numbers[0])
                lines[fork(partial(run, line), json.loads(request))] = line
            else:
                sources.remove(requests)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
