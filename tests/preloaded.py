"""Starts `snakemake` and `rlgrid` as forks of a process that has loaded their libraries.

Loading is two thirds of a small call. Each fork is a real process with its own session, folder and
environment, and runs the installed script. What it starts, such as a runner, starts afresh.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import threading
from pathlib import Path

import psutil

SERVER = multiprocessing.get_context("forkserver")
# None of these may read a test's environment while it loads, as huggingface_hub would.
LIBRARIES = [
    "snakemake.cli",
    "snakemake.report.html_reporter",
    "snakemake_storage_plugin_s3",
    "smart_open",
    "rich.live",
    "rlgrid.study",
    "rlgrid.analysis.report",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
]
SERVER.set_forkserver_preload(LIBRARIES)


class Fork(psutil.Process):
    """Stands in for `psutil.Popen`."""

    def __init__(self, command, cwd, environ, log):
        their_end, our_end = SERVER.Pipe(duplex=False)
        self._fork = SERVER.Process(target=_become, args=[their_end])
        self._fork.start()
        super().__init__(self._fork.pid)  # before it can have ended
        with their_end, our_end:
            our_end.send((command, cwd, environ, log))

    def poll(self):
        return self._fork.exitcode

    def wait(self, timeout=None):
        self._fork.join(timeout)
        if self.poll() is None:
            raise psutil.TimeoutExpired(timeout, self.pid)
        return self.poll()


def _become(pipe):
    os.setsid()
    command, cwd, environ, log = pipe.recv()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with Path(os.devnull).open() as nothing, log.open("a") as output:
        for number, file in enumerate([nothing, output, output]):
            os.dup2(file.fileno(), number)
    sys.argv = [str(word) for word in command]
    tests = Path(__file__).parent
    sys.path[:] = [path for path in sys.path if not Path(path).is_relative_to(tests)]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:  # as Python does at its end, and multiprocessing does not
        threading._shutdown()
        atexit._run_exitfuncs()
