"""Who gets which signal when a run ends."""

import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from harness import alive, wait_until
from rlgrid.runner import job, stopping
from rlgrid.runner.processes.tree import GuardedTree
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study

SAVES_WITH_HELPER = """
./squashfuse_ll 600 & helper=$!
trap 'sleep 0.5; read -r _ _ state _ < /proc/$helper/stat; echo $state > saved; exit' TERM
until [ "$(cat /proc/$helper/comm)" = squashfuse_ll ]; do sleep 0.02; done
echo $helper > started
while :; do sleep 0.1; done
"""
SHARES_MEMORY = """
import os, time, torch.multiprocessing
torch.multiprocessing.set_sharing_strategy("file_system")
tensor = torch.zeros(8).share_memory_()
with open("draft", "w") as file:
    file.write(tensor.untyped_storage()._share_filename_cpu_()[1].decode())
os.rename("draft", "started")
time.sleep(600)
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and /dev/shm")


def start(tree, folder, *command):
    tree.start(list(command), folder, dict(os.environ), folder / "log")
    note = folder / "started"
    return wait_until(lambda: note.exists() and note.read_text().strip())


@pytest.fixture
def signal_after(study, monkeypatch):
    """Runs a job here. Its SIGTERM comes once the runner has waited that long for one."""
    handlers = {number: signal.getsignal(number) for number in stopping.REASONS}
    monkeypatch.chdir(study.root)

    def run(lag, *arguments, **settings):
        waited = []

        def sleep(seconds):
            waited.append(max(seconds, 0.001))
            if sum(waited) >= lag:
                signal.raise_signal(signal.SIGTERM)

        clock = SimpleNamespace(sleep=sleep, monotonic=lambda: sum(waited))
        monkeypatch.setattr(stopping, "time", clock)
        study.write(steps=100, **settings)
        (run,) = load_study(study.root / "config.yaml").runs
        (folder := RunFolder(study.root, run.id)).write_run(run)
        job.main([str(folder.relative), *arguments])
        return folder.read_attempts()[-1].outcome, folder.trained.exists()

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("arguments", "params", "expected"),
    [
        ([], {}, ("stopped", False)),
        ([], {"crash_at": 50}, ("stopped", False)),
        (["--runs-per-gpu=1"], {"quit_at": 99}, ("stopped", False)),
        (["--runs-per-gpu=1"], {}, ("exited", True)),  # a short local run does not wait so long
    ],
)
def test_a_signal_may_reach_the_trainer_first(signal_after, arguments, params, expected):
    assert signal_after(0.4, *arguments, params=params) == expected


def test_a_cancelled_slurm_job_waits_for_its_signal(signal_after, slurm, monkeypatch, tmp_path):
    lingers = "--wrap=trap '' TERM; touch up; until [ -e go ]; do sleep 0.1; done"
    job = slurm.run("sbatch", "--parsable", "--mem=100", f"--chdir={tmp_path}", lingers)
    monkeypatch.setenv("PATH", slurm.environ["PATH"])
    monkeypatch.setenv("SLURM_JOB_ID", job)
    wait_until((tmp_path / "up").exists)
    assert signal_after(20, params={"gain": 1}) == ("exited", True)
    slurm.run("scancel", job)
    assert signal_after(20, params={"gain": 2}) == ("stopped", False)
    (tmp_path / "go").touch()


def test_a_helper_lives_until_the_trainer_has_saved_and_no_longer(tmp_path):
    shutil.copy("/bin/sleep", tmp_path / "squashfuse_ll")
    with GuardedTree(os.urandom(8).hex(), []) as tree:
        helper = int(start(tree, tmp_path, "sh", "-c", SAVES_WITH_HELPER))
        tree.stop(grace=600)
        assert (tmp_path / "saved").read_text().strip() in ("R", "S", "D")
        assert not alive(helper)


@pytest.mark.slow
@pytest.mark.parametrize("grace", [600, None])
def test_torch_frees_its_shared_memory_after_a_stop_or_a_kill(tmp_path, grace):
    with GuardedTree(os.urandom(8).hex(), []) as tree:
        block = Path("/dev/shm" + start(tree, tmp_path, sys.executable, "-c", SHARES_MEMORY))
        everyone = tree.members()
        assert block.exists()
        assert "torch_shm_manager" in map(psutil.Process.name, everyone)
        if grace:
            tree.stop(grace)
    leaked = block.exists()
    block.unlink(missing_ok=True)
    assert not leaked
    assert not any(alive(process.pid) for process in everyone)
