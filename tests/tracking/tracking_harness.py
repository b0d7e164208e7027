"""A study folder with a loopback W&B. Test modules import the fixtures."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import wandb
from loopback_wandb import KEY, LoopbackWandb

from harness import TOY
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.status import read_status
from rlgrid.study import load_study
from rlgrid.tracking.syncing import sync_study

HERE = Path(__file__).parent


@pytest.fixture(name="server")
def server_fixture(study):
    with LoopbackWandb() as server:
        home = study.scratch / "home"
        home.mkdir()
        study.environ |= server.environ | {"HOME": str(home)}
        yield server
        study.close()  # a live job's files come and go
    for path in [*study.root.rglob("*"), *study.scratch.glob("*.log")]:
        assert not path.is_file() or KEY.encode() not in path.read_bytes(), f"{path} has the key"


def toy(**changes):
    return {"toy": TOY | changes}


def own_trainer(study, script, **changes):
    shutil.copy(HERE / script, study.root)
    return {"toy": {"command": f"python {{root}}/{script} {{params}}", **changes}}


def only_folder(study):
    (run,) = load_study(study.root / "config.yaml").runs
    folder = RunFolder(study.root, run.id)
    folder.write_run(run)
    return folder


def start_job(study, **environ):
    """The job of the study's one run, without the seconds that Snakemake takes to start."""
    arguments = ["-P", "-m", "rlgrid.runner", str(only_folder(study).relative)]
    return study.start(*arguments, program="python", **environ)


@contextmanager
def inside(study):
    """For calls in this process, which has already imported the clients."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(study.root)
        for name, value in study.environ.items():
            patch.setenv(name, value)
        try:
            yield
        finally:
            wandb.teardown()  # or its service and settings would reach the next test


def sync(study):
    """What `snakemake sync` calls. Returns whether all went up."""
    with inside(study):
        loaded = load_study()
        statuses = [read_status(run, RunFolder(study.root, run.id)) for run in loaded.runs]
        return sync_study(loaded, statuses)


def the_run(server):
    (run,) = server.runs.values()
    return run
