"""What a run knew as secret stays hidden from a later call that does not know it."""

import time

import pytest
from projects import HEAD, Project

from rlgrid.credentials import Secrets
from rlgrid.runs import log_ends

PRINTS = 'print("hello", os.environ["WANDB_API_KEY"], flush=True)\n'


def trained(root, monkeypatch, script, kill=False):
    project = Project(root, {"train.py": HEAD + script})
    (run,) = project.queue()
    with monkeypatch.context() as shell:
        shell.setenv("WANDB_API_KEY", "hunter2")
        runner = project.start(run)
    log = project.status(run).folder.log(1)
    if kill:
        while runner.poll() is None and not (log.exists() and log.read_text()):
            time.sleep(0.05)
        runner.kill()
    runner.wait()
    status = project.status(run)
    return status, log_ends.shown(status.folder, 1, None, 1000, Secrets())


@pytest.mark.parametrize("end", ["log(1)", "sys.exit(78)"])
def test_a_printed_key_is_hidden_from_the_record_and_the_page(tmp_path, monkeypatch, end):
    status, shown = trained(tmp_path, monkeypatch, PRINTS + end)
    assert shown == "hello HIDDEN" and status.error == (None if status.result else shown)
    assert status.folder.log(1).read_text() == "hello hunter2\n"


def test_the_log_of_a_killed_runner_is_withheld(tmp_path, monkeypatch):
    _, shown = trained(tmp_path, monkeypatch, PRINTS + "time.sleep(60)", kill=True)
    assert shown == log_ends.WITHHELD
