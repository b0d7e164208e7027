"""Starting a command in a mount namespace of its own, in which some paths show other files.

It runs as a script, with the arguments `SOURCE TARGET ... -- COMMAND`. It needs Linux and, for
anybody but root, user namespaces.
"""

import ctypes
import os
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
BIND, RECURSIVE, FOLLOW_HOST = 0x1000, 0x4000, 0x80000
SCRIPT = [sys.executable, "-I", "-S", __file__]


def with_binds(command: list[str], binds: dict[Path, Path]) -> list[str]:
    """Return a command that runs `command` with each value of `binds` mounted over its key."""
    pairs = [str(path) for target, source in binds.items() for path in (source, target)]
    return [*SCRIPT, *pairs, "--", *command] if binds else command


@cache
def can_bind() -> bool:
    probe = with_binds(["true"], {Path(__file__): Path(__file__)})
    return subprocess.run(probe, capture_output=True).returncode == 0


def _main(arguments: list[str]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.getuid(), os.getgid()

    def check(result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    check(libc.unshare(NEW_MOUNTS | NEW_USERS if user else NEW_MOUNTS))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    check(libc.mount(None, b"/", None, RECURSIVE | FOLLOW_HOST, None))
    separator = arguments.index("--")
    paths, command = arguments[:separator], arguments[separator + 1 :]
    for source, target in zip(paths[::2], paths[1::2], strict=True):
        check(libc.mount(os.fsencode(source), os.fsencode(target), None, BIND, None))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _main(sys.argv[1:])
