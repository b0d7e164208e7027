"""Both kinds of local store, written by MLflow's own client."""

import math

import pytest
from logged_runs import Logged

from rlgrid.metrics import MetricsError


@pytest.fixture(params=["sqlite:///{}/mlflow.db", "{}/mlruns"], ids=["database", "folder"])
def log(request, tmp_path, monkeypatch):
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    client = MlflowClient(request.param.format(tmp_path))
    run = client.create_run(client.create_experiment("e")).info.run_id
    clock = iter(range(1000))

    def log(step, values):
        now = next(clock)
        client.log_batch(run, [Metric(name, value, now, step) for name, value in values.items()])

    return log


def test_a_resumed_run_whose_steps_are_another_metric(tmp_path, log):
    run = Logged(tmp_path, "agent/return", format="mlflow", step="train/env_steps")
    run.append("not MLflow's", "metrics/notes.txt")
    follower = run.follower()
    assert run.step() == 0
    log(1, {"agent/return": 1, "train/env_steps": 100})
    log(2, {"agent/return": 1})
    log(2, {"train/env_steps": 200})
    log(3, {"train/env_steps": 300, "agent/return": 1})
    assert run.step() == 300
    assert [row.step for row in follower.new_rows()] == [100, 200, 300]

    run.resume()
    log(3, {"train/env_steps": 290})
    log(4, {"agent/return": 2})
    log(5, {"train/env_steps": 400, "agent/return": 3})
    before = run.contents()
    assert run.points() == [(100, 1), (200, 1), (290, 2), (400, 3)]
    assert [row.step for row in follower.new_rows()] == [290, 290, 400]
    assert run.contents() == before

    with pytest.raises(MetricsError, match="found: agent/return, step, train/env_steps"):
        Logged(tmp_path, format="mlflow").curve()


def test_nan_and_infinity_survive_the_store(tmp_path, log):
    for step, value in enumerate([1, -math.inf, math.nan]):
        log(step, {"return": value})
    assert str(Logged(tmp_path, format="mlflow").points()) == "[(0, 1.0), (1, -inf), (2, nan)]"


@pytest.mark.parametrize("log", ["{}/mlruns"], indirect=True)
def test_a_store_that_a_resume_deletes_and_a_metric_by_seconds(tmp_path, log):
    run = Logged(tmp_path, format="mlflow")
    for step in (10, 20, 30):
        log(step, {"return": step})
        log(1_700_000_000 + step, {"by/time": step})
    assert run.step() == 30
    run.resume().empty()
    Logged(tmp_path, format="mlflow").log([(40, 40)])
    assert (len(run.points()), run.curve().last_step) == (4, 40)
