"""The shipped study. It learns here, and its debug preset goes through each remote backend."""

import pytest

DEBUG = ("--config", "use=debug")


@pytest.mark.slow
def test_the_demo_learns_and_decides_its_lead(study):
    study.start().finish(seconds=900)

    assert "ppo is ahead of a2c" in (study.root / "results/reports/demo/index.html").read_text()
    runs = study.table(study="demo")
    best = max(float(run["score"]) for run in runs if run["model"] == "ppo")
    assert (len(runs), best) == (24, 500)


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
