"""Forking a local runner, where Snakemake would start a shell that only starts the runner."""

import atexit
import re
import shlex
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rlgrid.backends.patches.tools import change
from rlgrid.runner.fork_server import ForkedRunner, ForkServer
from rlgrid.runner.forking import RUNNER_COMMAND

# A conda environment, a `shell.prefix` or a word that the shell would interpret does not match.
ONLY_A_RUNNER = re.compile(
    rf"set -euo pipefail; +exec {re.escape(shlex.join(RUNNER_COMMAND))}( [\w@%+=:,./ -]*)"
)
# A server has one environment, and jobs' environments differ by their `threads` and `tmpdir`.
MOST_SERVERS = 8

_servers: dict[object, ForkServer] = {}
_lock = threading.Lock()


@cache
def fork_runners() -> None:
    """Replace the `Popen` of Snakemake's shell, which gets the whole command and environment."""
    if sys.platform == "linux":
        ours = SimpleNamespace(**vars(subprocess) | {"Popen": _start})
        change(import_module("snakemake.shell"), sp=ours)


def _start(command: str, **options: Any) -> ForkedRunner | subprocess.Popen[Any]:
    """Fork the runner if that is all that the command does, or else start the shell."""
    plain = ONLY_A_RUNNER.fullmatch(command)
    if plain and "BASH_ENV" not in options["env"] and options["stdout"] != subprocess.PIPE:
        with suppress(OSError):  # the server was killed, and the shell does just as well
            if server := _server(options["env"], options["stdout"]):
                return server.start(plain[1].split())
    return subprocess.Popen(command, **options)


def _server(environ: dict[str, str], output: Any) -> ForkServer | None:
    """Return the fork server for this environment. Start one if needed, unless too many run."""
    setting = (Path.cwd(), frozenset(environ.items()))
    with _lock:
        if setting not in _servers and len(_servers) < MOST_SERVERS:
            _servers[setting] = ForkServer(env=environ, stdout=output)
            atexit.register(_servers[setting].close)
        return _servers.get(setting)
