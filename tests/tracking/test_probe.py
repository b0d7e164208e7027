"""Trying the trackers before a study depends on them."""

import sys

import pytest
from loopback_wandb import KEY
from tracking_harness import inside, server_fixture  # noqa: F401

from rlgrid import UserError
from rlgrid.study import load_study
from rlgrid.tracking import probing
from rlgrid.tracking.projects import projects
from rlgrid.tracking.tracked_run import client_for

pytest.importorskip("mlflow")


def probe(study, **trackers):
    study.write(tracking=trackers)
    with inside(study):
        return probing.probe_trackers(load_study().runs[0], study.root)


def problem(study, tracker, **settings):
    """What the probe's process does, without its start."""
    (project,) = projects({tracker: settings}, "toy")
    with inside(study), pytest.raises(UserError) as error:
        client_for(project).probe(project, study.root)
    return str(error.value)


def test_each_tracker_gets_a_verdict_and_nothing_is_created(study, server):
    assert probe(study) == []
    study.environ["MLFLOW_TRACKING_URI"] = "http://me:hunter22@127.0.0.1:9"
    wandb, (name, advice) = probe(study, wandb={}, mlflow={})
    assert (wandb, name) == (("W&B", None), "MLflow")
    assert "out of reach" in advice and "Connection refused" in advice and "hunter22" not in advice
    assert server.requests and not server.runs and not (study.root / "results").exists()


def test_a_client_that_hangs_is_given_up(study, server, monkeypatch):
    server.fault = "hang"
    monkeypatch.setattr(probing, "PROBE_TIMEOUT", 0.2)
    assert "no answer" in dict(probe(study, wandb={}))["W&B"]


def test_what_keeps_a_job_from_wandb_is_named(study, server):
    server.fault = "refuse"
    assert "refuses the key" in (advice := problem(study, "wandb")) and KEY not in advice
    study.environ["WANDB_BASE_URL"] = "http://127.0.0.1:9"
    assert "tracking.wandb.offline" in problem(study, "wandb")
    study.environ["WANDB_API_KEY"] = ""
    assert "no W&B login" in problem(study, "wandb")


def test_what_keeps_a_job_from_mlflow_is_named(study, server, monkeypatch):
    server.fault = "refuse"
    assert "MLFLOW_TRACKING_TOKEN" in problem(study, "mlflow", uri=server.url)
    for path in ("toy_trainer.py", "toy_trainer.py/mlflow.db"):
        assert "cannot be written" in problem(study, "mlflow", uri=f"sqlite:///{path}")
    study.environ["AWS_BATCH_JOB_ID"] = "1"
    assert "ends with its Batch job" in problem(study, "mlflow")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert "its extra `mlflow`" in problem(study, "mlflow")
