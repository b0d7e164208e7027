"""Runs a command, and prints its cost as JSON. The command's own output goes to stderr.

On Linux this process adopts the command's orphans, so that their CPU time counts too.
"""

import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36

if sys.platform == "linux":
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
started = time.perf_counter()
command = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
while (ended := os.wait())[0] != command.pid:
    pass
wall = time.perf_counter() - started
signal.signal(signal.SIGALRM, lambda *_: sys.exit("What it left behind is still running."))
signal.alarm(60)
with suppress(ChildProcessError):
    while True:
        os.wait()
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]))
sys.exit(ended[1] != 0)
