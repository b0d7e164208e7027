"""The shipped study. It learns here, and its debug preset goes through each remote backend."""

import pytest

DEBUG = ("--config", "use=debug")


@pytest.mark.slow
def test_the_demo_learns(study):
    study.start("--config", "seeds=1").finish(seconds=900)

    runs = study.table(study="demo-scratch")
    scores = {(run["env"], run["model"]): float(run["score"]) for run in runs}
    points = study.table("curves.csv", "demo-scratch")
    untrained = {(p["env"], p["model"]): float(p["return"]) for p in points if p["step"] == "0"}
    assert len(scores) == 4
    assert all(score > untrained[cell] for cell, score in scores.items())
    assert scores["CartPole-v1", "ppo"] >= 400


@pytest.mark.slow
def test_the_debug_preset_is_one_short_job_on_slurm(study, slurm):
    study.snakemake("--profile", "profiles/slurm", *DEBUG)
    assert [job["TimeLimit"] for job in slurm.jobs(study)] == ["00:10:00"]
    assert [row["state"] for row in study.table(study="demo-scratch")] == ["finished"]


@pytest.mark.slow
def test_the_debug_preset_brings_its_model_back_from_batch(study, batch):
    study.snakemake("--profile", "profiles/aws-batch", *DEBUG)
    assert len(batch.jobs) == 1
    assert [row["state"] for row in study.table(study="demo-scratch")] == ["finished"]
    assert (study.folders()[0] / "work/model.zip").exists()
