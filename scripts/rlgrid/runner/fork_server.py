"""A small process that forks runners for the driver, whose threads and size forbid it to fork.

A request is a runner's arguments and a socket. On that the runner sends its process id, and at its
end its exit code. The server sends the code too, as a runner that is killed cannot.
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
    """The driver's handle on a forked runner, with as much of `Popen` as Snakemake uses."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._ended = False
        word, _, pid = channel.recv(64).partition(b" ")
        if word != b"pid":
            channel.close()
            raise ConnectionError("no runner was forked")
        self.pid = int(pid)

    def wait(self) -> int:
        code = -int(signal.SIGKILL)  # stands if neither the runner nor the server sends a code
        with self._channel:
            while message := self._channel.recv(64):
                code = int(message.removeprefix(b"code "))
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
    """The driver's handle on a server process."""

    def __init__(self, **options: Any) -> None:
        """Start the server. `options` are those of `Popen`, and hold for all of its runners."""
        self._requests, its_end = _socket_pair()
        with its_end:
            number = its_end.fileno()
            command = [*RUNNER_COMMAND[:-1], __name__, str(number), ROOM_FOR_ARGUMENTS]
            self._process = subprocess.Popen(command, pass_fds=[number], **options)

    def start(self, arguments: list[str]) -> ForkedRunner:
        """Have a runner forked with these arguments. Raise an OSError if the server has died."""
        channel, its_end = _socket_pair()
        with its_end:
            socket.send_fds(self._requests, [json.dumps(arguments).encode()], [its_end.fileno()])
        return ForkedRunner(channel)

    def close(self) -> None:
        """Tell the server to exit, and wait until it and its runners have."""
        with self._requests:
            self._requests.shutdown(socket.SHUT_WR)
        self._process.wait()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair(type=socket.SOCK_SEQPACKET)
    for end in ends:
        end.settimeout(None)  # whatever default a library has set
    return ends


def _reply(channel: socket.socket, text: str) -> None:
    with suppress(OSError):  # the driver has died
        channel.send(text.encode())


def serve(requests: socket.socket) -> None:
    """Fork a runner for each request, until the driver has hung up and all runners have ended."""
    signal.pthread_sigmask(signal.SIG_BLOCK, REASONS)  # they are meant for the runners
    from rlgrid.runner import job

    channels: dict[int, socket.socket] = {}  # by the process id of each live runner
    # Python writes a byte to `bell` at each SIGCHLD, which wakes the `select` below.
    deaths, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(channel: socket.socket, arguments: list[str]) -> int:
        signal.set_wakeup_fd(-1)
        for other in (requests, deaths, bell, *channels.values()):
            other.close()
        _reply(channel, f"pid {os.getpid()}")
        code = job.main(arguments)
        _reply(channel, f"code {code}")
        return code

    preload()
    sources = [deaths, requests]
    while channels or requests in sources:
        ready, _, _ = select.select(sources, [], [])
        if deaths in ready:
            deaths.recv(4096)
            while channels and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with channels.pop(ended[0]) as channel:
                    _reply(channel, f"code {os.waitstatus_to_exitcode(ended[1])}")
        if requests in ready:
            request, numbers, _, _ = socket.recv_fds(requests, LONGEST_REQUEST, 1)
            if request:
                channel = socket.socket(fileno=numbers[0])
                channels[fork(partial(run, channel), json.loads(request))] = channel
            else:
                sources.remove(requests)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
