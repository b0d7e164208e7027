"""What a pack's marks tell its driver, without a scheduler."""

import subprocess
import sys

import pytest

from rlgrid.backends.queues import JobState
from rlgrid.backends.slurm.queue import PACKED
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Job

# A pack of two runs and two lanes, whose time limit comes while the second is at work.
PACK = """
import os, signal, sys, time
from pathlib import Path
from rlgrid.runner.pack import ForwardingStop, PackRunner, gpus
from rlgrid.runs.packs import PackFolder

def work(folders, stop, let_go):
    if folders[0].id == "A/m/0-0":
        return 0
    os.kill(os.getppid(), signal.SIGUSR1)
    while not stop.reason:
        time.sleep(0.01)
    return 1

gpus.visible_devices = lambda: ["0"]
gpus.why_unshared = lambda _: sys.argv[1]
plan = {"lanes": 2, "units": [["results/runs/A/m/0-0"], ["results/runs/A/m/1-0"]]}
PackRunner(plan, PackFolder(Path.cwd(), "packs/p").marks, work, ForwardingStop()).run()
"""


@pytest.mark.parametrize(
    ("why_unshared", "verdict"), [("", "interrupted"), ("exclusive", "postponed")]
)
def test_a_run_that_lost_its_lane_uses_no_retry_at_the_time_limit(tmp_path, why_unshared, verdict):
    subprocess.run([sys.executable, "-c", PACK, why_unshared], cwd=tmp_path, check=True, timeout=60)

    second = RunFolder(tmp_path, "A/m/1-0")
    job = Job("slurm", "7", seat={"pack": "packs/p", "runs": 2, "is_first": True})
    timed_out = JobState("7", "ended", "it reached its time limit", "interrupted")
    assert PACKED.states({second: job}, {second: timed_out})[second].verdict == verdict
