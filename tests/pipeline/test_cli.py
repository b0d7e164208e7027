import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from importlib import import_module

import pytest

from harness import BIN, wait_until
from rlgrid.cli.parser import SUBCOMMANDS


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_subcommand_is_the_module_of_its_name(name):
    assert callable(import_module(f"rlgrid.cli.{name}").main)


def test_status_show_and_reset(study):
    study.write(envs=["ALE/Pong-v5"], seeds=2, sweep={"gain": [1, 2]})
    assert study.states() == ["pending"] * 4
    study.snakemake()
    assert re.search(r"m\[gain=2\] +1 +finished +10 steps +score 21", study.rlgrid("status"))
    run = study.status()[1]

    names = [run["path"], run["log"], run["path"][-12:], "ALE/Pong-v5/m[gain=2]/0"]
    (shown,) = {study.rlgrid("show", name) for name in names}
    assert "--env ALE/Pong-v5 --algo m --seed 0 --steps 10 --gain 2" in shown
    assert "exited 0" in shown
    assert "Did you mean" in study.rlgrid("show", "ALE/Pong-v5/m[gain=2]/7", code=1)

    study.rlgrid("reset", "*/m[gain=2]/0")
    assert study.states() == ["finished", "pending", "finished", "finished"]
    assert len(list(study.root.glob("results/reset/*/*/*/work/metrics.jsonl"))) == 1
    study.snakemake()
    assert len(study.events("start")) == 5


def test_status_stays_short_at_5000_runs(study):
    study.write(envs=[f"E{i}" for i in range(100)], seeds=10, sweep={"gain": [1, 2, 3, 4, 5]})
    output = study.rlgrid("status")
    assert "5,000 pending" in output
    assert len(output.splitlines()) < 50


def test_init_overwrites_nothing(study):
    study.write()
    before = (study.root / "config.yaml").read_text()
    assert "already has a Snakefile" in study.rlgrid("init", ".", code=1)
    (study.root / "Snakefile").unlink()
    assert "Kept your own config.yaml" in study.rlgrid("init", ".")
    assert (study.root / "config.yaml").read_text() == before


def test_a_terminal_gets_progress_bars_and_time_left(study):
    screens = {}

    def read_screens():
        """All of them, since a process whose terminal nobody reads soon stands still."""
        for terminal, screen in screens.items():
            with suppress(BlockingIOError):
                screen.extend(os.read(terminal, 65536))

    def watch(*command):
        ours, theirs = pty.openpty()
        os.set_blocking(ours, False)
        process = subprocess.Popen(
            [BIN / command[0], *command[1:]],
            cwd=study.root,
            env=os.environ | {"TERM": "xterm"},
            stdout=theirs,
            stderr=theirs,
        )
        screens[ours] = bytearray()

        def shows_progress():
            read_screens()
            return re.search(r"━.*70%, \d+s left", screens[ours].decode(errors="replace"))

        wait_until(shows_progress)
        return process

    study.write(params={"gate": 7})
    driver = watch("snakemake")
    status = watch("rlgrid", "status", "--watch")
    status.send_signal(signal.SIGTERM)
    study.open_gate()
    wait_until(lambda: read_screens() or None not in (status.poll(), driver.poll()))
    assert driver.returncode == 0


def test_a_call_says_what_the_files_for_a_paper_do_not_show(study):
    (study.root / "scores.csv").write_text("env,model,score\nA,old,1\nA-v0x,old,2\n")
    study.write(baselines=[{"path": "scores.csv"}], report={"figures": {"font": "Helvetika"}})
    output = study.snakemake()
    assert "no env of the study matches A-v0x" in output and "'Helvetika'" in output
