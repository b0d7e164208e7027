"""What a run knew as secret stays hidden from a later call that does not know it."""

import errno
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


def test_an_extension_inherits_the_log_without_the_key(tmp_path, monkeypatch):
    script = """print("hello", os.environ["WANDB_API_KEY"])
with open(Path(os.environ["WORK"], "metrics.jsonl"), "a") as file:
    print(json.dumps({"step": int(sys.argv[1]), "return": 1}), file=file)
Path(os.environ["WORK"], "checkpoint").write_text("weights")
"""
    files, command = {"train.py": HEAD + script}, "python {root}/train.py {steps}"
    project = Project(tmp_path, files, command, resume="continue")
    with monkeypatch.context() as shell:
        shell.setenv("WANDB_API_KEY", "hunter2")
        project.finish(*project.queue())
    project.configure(seeds=1, steps=2, extend_from=1)
    (run,) = project.queue()
    project.finish(run)
    assert log_ends.shown(project.status(run).folder, 1, None, 1000, Secrets()) == "hello HIDDEN"


def test_a_log_stays_withheld_if_its_copy_cannot_be_written(tmp_path, monkeypatch):
    status, _ = trained(tmp_path, monkeypatch, PRINTS + "log(1)")
    folder, (attempt,) = status.folder, status.folder.read_attempts()
    log_ends.withhold(folder, attempt)

    def full_disk(*given, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(log_ends, "write_text", full_disk)
    log_ends.release(folder, attempt, Secrets(others=["hunter2"]))
    assert log_ends.shown(folder, 1, None, 1000, Secrets()) == log_ends.WITHHELD
