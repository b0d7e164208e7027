"""The commands that follow jobs beside the driver: `doctor`, `status` and `logs`."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest
from slurm_helpers import PROFILE, before_the_rules, counting_squeue, shadow

from harness import BIN, wait_until


@pytest.mark.slow
def test_the_doctor_follows_a_job_whose_sbatch_never_answers(study, slurm):
    study.write()
    before_the_rules(study, "from rlgrid.backends.slurm import queue\nqueue.ANSWER_SECONDS = 3")
    real = f'{slurm.state}/bin/sbatch "$@"'
    mute = f'#!/bin/sh\ncase "$*" in *--test-only*) exec {real};; esac\n'
    mute += f"{real} >/dev/null\nexec sleep 60\n"
    output = study.rlgrid("doctor", "--profile", "slurm", PATH=shadow(study, "sbatch", mute))
    assert "All is ready" in output and len(slurm.jobs(study)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "words"),
    [("drain", "takes no job for now"), ("down", "its partition is down"), ("up", "`--timeout`")],
)
def test_the_doctor_ends_though_its_job_never_starts(study, slurm, state, words):
    study.write()
    slurm.occupy("high")
    with slurm.changed("low", f"state={state}", "state=up"):
        output = study.rlgrid("doctor", "--profile", "slurm", "--timeout", "0.1", code=1)
    assert words in output.splitlines()[-2]
    assert all(job["JobState"] == "CANCELLED" for job in slurm.jobs(study))


@pytest.mark.slow
@pytest.mark.parametrize(("command", "pause"), [("status --watch", 2), ("logs --follow A/m/0", 6)])
def test_who_watches_asks_no_more_often_than_the_driver(study, slurm, command, pause):
    study.write()
    slurm.occupy("high")
    driver = study.start(*PROFILE, "--seconds-between-status-checks", str(pause))
    wait_until(lambda: slurm.jobs(study))
    driver.kill_tree()

    environ = os.environ | {"PATH": counting_squeue(study, slurm), "TERM": "xterm"}
    calls, (ours, theirs) = study.scratch / "bin/squeue.calls", pty.openpty()
    calls.touch()
    os.set_blocking(ours, False)

    def two_calls():
        with suppress(BlockingIOError):
            os.read(ours, 2**16)
        return len(times := calls.read_text().split()) >= 2 and list(map(float, times))

    watcher = subprocess.Popen(
        [BIN / "rlgrid", *command.split()], cwd=study.root, env=environ, stdout=theirs
    )
    try:
        first, second, *_ = wait_until(two_calls)
    finally:
        watcher.kill()
        watcher.wait()
        os.close(ours)
        os.close(theirs)
    assert second - first >= pause
