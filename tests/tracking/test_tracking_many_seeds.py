"""Both trackers, for seeds that share a process."""

import shutil

import pytest
from mlflow_server import mlflow_server_fixture  # noqa: F401
from tracking_harness import server_fixture, sync  # noqa: F401

from harness import REPOSITORY, wait_until
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import LOCKS
from rlgrid.runs.lock import Lock
from rlgrid.study import load_study

pytestmark = pytest.mark.slow
COMMAND = (
    "python -S {root}/seeds_trainer.py --root {root} --seeds {seeds} --out {work_dirs} "
    "--steps {steps} {params}"
)


def stored(study, **settings):
    shutil.copy(REPOSITORY / "tests/seeds_trainer.py", study.root)
    study.write(trainers={"toy": {"command": COMMAND, "resume": "continue"}}, **settings)
    folders = []
    for run in load_study(study.root / "config.yaml").runs:
        folders.append(RunFolder(study.root, run.id))
        folders[-1].write_run(run)
    return folders


def start_job(study, first, *others):
    mates = [f"--with={folder.relative}" for folder in others]
    return study.start("-P", "-m", "rlgrid.runner", str(first.relative), *mates, program="python")


def returns(seed):
    return [100 * seed + step for step in range(1, 11)]


def in_wandb(server):
    runs = server.runs.values()
    return {run.config["seed"]: (run.state, run.column("return")) for run in runs}


def test_each_tracker_has_one_side_process_and_a_run_for_each_seed(study, server, mlflow_server):
    both = {"wandb": {}, "mlflow": {"uri": mlflow_server.url}}
    folders = stored(study, seeds=20, params={"gate": 5}, tracking=both)
    job = start_job(study, *folders)
    ledgers = "results/runs/*/*/*/tracking/*.sent"
    wait_until(lambda: [path.stat().st_size for path in study.root.glob(ledgers)] == [5 * 8] * 40)
    family = job.process.children(recursive=True)
    assert sum("rlgrid.tracking" in process.cmdline() for process in family) == 2
    assert sum(process.name() == "wandb-core" for process in family) == 1
    study.open_gate()
    assert "behind" not in job.finish()

    assert in_wandb(server) == {seed: ("finished", returns(seed)) for seed in range(20)}
    copies = mlflow_server.runs()
    assert sorted(int(run.data.params["seed"]) for run in copies) == list(range(20))
    for run in copies:
        history = mlflow_server.client.get_metric_history(run.info.run_id, "return")
        assert sorted(point.value for point in history) == returns(int(run.data.params["seed"]))
        assert run.info.status == "FINISHED"
    left = [path for folder in folders for path in folder.path.glob("tracking/*")]
    greeting = folders[0].path / "tracking/wandb.log"  # the client says where its key is from
    assert {path.suffix for path in left if path != greeting} == {".json", ".sent"}


def test_a_seed_that_cannot_be_sent_holds_up_no_other(study, server):
    folders = stored(study, seeds=3, tracking={"wandb": {}})
    with Lock(study.root / LOCKS / folders[1].id / "wandb").held("another sender"):
        output = start_job(study, *folders).finish()
    assert output.count("is behind") == 1 and f"{folders[1].read_run()}: W&B is behind" in output
    assert in_wandb(server) == {seed: ("finished", returns(seed)) for seed in (0, 2)}
    assert "another sender" in (folders[1].path / "tracking/wandb.log").read_text()
    assert sync(study)
    assert in_wandb(server)[1] == ("finished", returns(1))
