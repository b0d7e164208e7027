"""MLflow, against a real SQLite store."""

import json

import pytest
from tracking_harness import only_folder, own_trainer, start_job, sync

from harness import wait_until
from rlgrid import UserError
from rlgrid.runs.records import Attempt
from rlgrid.study import load_study
from rlgrid.tracking.checks import check_tracking
from rlgrid.tracking.syncing import sync_report

mlflow = pytest.importorskip("mlflow")
ON = {"mlflow": {}}


def prepare(study, monkeypatch, **settings):
    """What the driver does before the first job. Returns a client of the store."""
    study.write(**{"tracking": ON} | settings)
    monkeypatch.chdir(study.root)
    check_tracking(load_study())
    return mlflow.MlflowClient(f"sqlite:///{study.root}/results/mlflow.db")


def runs(client):
    return client.search_runs([client.get_experiment_by_name("toy").experiment_id])


def curve(client, name="return"):
    histories = (client.get_metric_history(run.info.run_id, name) for run in runs(client))
    return sorted((point.step, point.value) for history in histories for point in history)


def test_a_killed_and_resumed_run_is_one_run_and_the_report_follows(study, monkeypatch):
    params = {"gate": 5, "odd[name]": 1, "wandb": {"key": "hunter2"}, "db": "db://me:hunter2@host"}
    client = prepare(study, monkeypatch, params=params, tags=["paper"])
    job = start_job(study)
    ledgers = only_folder(study).path.glob
    wait_until(lambda: sum(path.stat().st_size for path in ledgers("tracking/*.sent")) == 5 * 8)
    job.kill_tree()
    study.open_gate()
    study.snakemake()

    (run,) = runs(client)
    assert curve(client) == [(step, step) for step in range(1, 11)]
    assert (run.info.status, run.info.run_name) == ("FINISHED", "A/m/0")
    assert (run.data.metrics["score"], run.data.tags["rlgrid.tags"]) == (10, "paper")
    assert run.data.params.items() >= {"env": "A", "params.odd_name_": "1"}.items()
    assert "hunter2" not in str(run.data)

    assert sync_report(load_study(), study.root / "results/reports/toy")
    (report,) = (other for other in runs(client) if other.info.run_name == "toy report")
    names = {file.path for file in client.list_artifacts(report.info.run_id)}
    assert names == {"summary.csv", "figures"}


def test_a_row_that_the_built_in_trainer_repeats_at_another_speed_is_sent_once(study, monkeypatch):
    client = prepare(study, monkeypatch, trainer="sb3", models=["ppo"])
    folder, attempts = only_folder(study), []
    folder.work.mkdir()
    for number in (1, 2):
        rows = ({"step": step, "return": 7, "speed": number} for step in range(1, number + 2))
        (folder.work / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        attempts.append(
            Attempt(number, "token", "2026-01-01T00:00:00+00:00", {}, outcome="stopped")
        )
        folder.write_attempts(attempts)
        assert sync(study)
    assert curve(client) == [(1, 7), (2, 7), (3, 7)]
    assert curve(client, "speed") == [(1, 1), (2, 1), (3, 2)]


@pytest.mark.slow
def test_all_roles_and_attempts_of_a_trainer_that_logs_itself_share_one_run(study, monkeypatch):
    command = own_trainer(study, "mlflow_script.py")["toy"]["command"].removesuffix(" {params}")
    roles = {"learner": {"command": f"{command} --crash"}, "actor": {"command": command}}
    trainer = {"roles": roles, "logs_to": "mlflow", "resume": "continue"}
    client = prepare(study, monkeypatch, trainers={"toy": trainer})
    start_job(study).finish(code=1)
    assert [run.info.status for run in runs(client)] == ["FAILED"]
    start_job(study).finish()
    (run,) = runs(client)
    assert set(run.data.metrics) == {"learner/return", "actor/return", "score", "train_seconds"}
    assert (run.info.status, run.data.params["seed"]) == ("FINISHED", "its own")


@pytest.mark.slow
def test_a_server_that_is_down_costs_no_run_and_sync_makes_up_for_it(study, monkeypatch):
    trainers = own_trainer(study, "mlflow_script.py", logs_to="mlflow")
    client = prepare(study, monkeypatch, trainers=trainers)
    output = start_job(study, MLFLOW_TRACKING_URI="http://me:hunter22@127.0.0.1:9").finish()
    assert "MLflow is behind" in output
    folder = only_folder(study)
    assert folder.read_result().score == 7
    assert not any(b"hunter22" in path.read_bytes() for path in folder.path.rglob("*.*"))
    assert sync(study)
    assert curve(client) == [(10, 7)]


@pytest.mark.slow
def test_metrics_that_are_scored_stay_in_the_folder_and_are_copied(study, monkeypatch):
    metrics = {"format": "mlflow", "return": "trainer/return"}
    trainers = own_trainer(study, "mlflow_script.py", logs_to="mlflow", metrics=metrics)
    client = prepare(study, monkeypatch, trainers=trainers)
    start_job(study, MLFLOW_TRACKING_URI=client.tracking_uri).finish()
    assert only_folder(study).read_result().score == 7
    assert curve(client, "trainer/return") == [(10, 7)]


@pytest.mark.parametrize("in_study", [True, False])
@pytest.mark.parametrize(
    "uri",
    [
        "mlruns",
        "./mlruns",
        "{}/a:b",
        "file:mlruns",
        "file://{}/mlruns",
        "localhost:9",
        "sqlite://x",
    ],
)
def test_a_store_that_the_client_refuses_is_named_before_training(
    study, monkeypatch, uri, in_study
):
    uri = uri.format(study.root)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "false")
    if "mlruns" in uri or "a:b" in uri:
        skip_where_folders_are_taken()
    if not in_study:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(UserError, match=r"sqlite:///results/mlflow\.db") as error:
        prepare(study, monkeypatch, tracking={"mlflow": {"uri": uri} if in_study else {}})
    assert "config.yaml" in str(error.value)
    assert ("tracking.mlflow.uri" if in_study else "MLFLOW_TRACKING_URI") in str(error.value)
    assert not (study.root / "mlruns").exists()


def skip_where_folders_are_taken():
    if not hasattr(mlflow.environment_variables, "MLFLOW_ALLOW_FILE_STORE"):
        pytest.skip("this MLflow still takes a folder")


@pytest.mark.slow
def test_a_folder_is_refused_by_snakemake_and_works_once_mlflow_is_told_so(study, monkeypatch):
    skip_where_folders_are_taken()
    trainers = own_trainer(study, "mlflow_script.py", logs_to="mlflow")
    study.write(tracking={"mlflow": {"uri": "file:mlruns"}}, trainers=trainers)
    assert "MLFLOW_ALLOW_FILE_STORE=true" in study.snakemake(code=1)
    assert not study.folders()
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    study.snakemake()
    assert curve(mlflow.MlflowClient((study.root / "mlruns").as_uri()), "trainer/return") == [
        (10, 7)
    ]
