"""MLflow, against a real server."""

import pytest
from mlflow_server import mlflow_server_fixture  # noqa: F401
from tracking_harness import inside, only_folder, start_job, sync

from harness import wait_until
from rlgrid import tracking
from rlgrid.study import load_study
from rlgrid.tracking.probing import probe_trackers
from rlgrid.tracking.syncing import sync_report

pytestmark = pytest.mark.slow
WHOLE = list(range(1, 11))


def test_a_server_that_restarts_gets_each_row_once_and_the_report(study, mlflow_server):
    server, client = mlflow_server, mlflow_server.client
    wide = {f"p{number}": number for number in range(120)}  # a request takes at most 100
    params = {"gate": 5, "odd[name]": "é" * 7000, **wide}
    study.write(tracking={"mlflow": {"uri": server.url}}, params=params)
    assert probe_trackers(only_folder(study).read_run(), study.root) == [("MLflow", None)]
    assert not client.get_experiment_by_name("toy")
    job = start_job(study)
    wait_until(lambda: server.steps() == WHOLE[:5])
    server.kill()
    study.open_gate()
    wait_until(only_folder(study).trained.exists)
    server.start()
    job.finish()
    study.snakemake()
    assert sync(study)

    (run,) = server.runs()
    assert (server.steps(), run.info.status, run.data.metrics["score"]) == (WHOLE, "FINISHED", 10)
    assert run.data.params["params.p119"] == "119"
    page = f"{server.url}/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
    assert tracking.links(only_folder(study)) == {"mlflow": page}
    with inside(study):
        assert sync_report(load_study(), study.root / "results/reports/toy")
    (summary,) = server.folder.glob("mlartifacts/**/summary.csv")
    assert summary.read_bytes() == (study.root / "results/reports/toy/summary.csv").read_bytes()


def test_a_deleted_run_comes_back_and_a_deleted_experiment_is_named(study, mlflow_server, capsys):
    server, client = mlflow_server, mlflow_server.client
    study.write(tracking={"mlflow": {"uri": server.url}}, params={"gate": 5})
    job = start_job(study)
    wait_until(lambda: server.steps() == WHOLE[:5])
    (old,) = server.runs()
    client.delete_run(old.info.run_id)
    study.open_gate()
    job.finish()
    assert sync(study)
    assert server.steps() == WHOLE

    client.delete_experiment(old.info.experiment_id)
    study.write(tracking={"mlflow": {"uri": server.url}}, params={"gate": 5}, tags=["new"])
    assert not sync(study)
    ((_, advice),) = probe_trackers(only_folder(study).read_run(), study.root)
    for text in (" ".join(capsys.readouterr().err.split()), advice):
        assert "tracking.mlflow.experiment" in text
