"""A study whose trainer takes {seeds}, through the real commands."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from harness import REPOSITORY

MANY = {
    "command": "python -S {root}/seeds_trainer.py --root {root} --seeds {seeds} --out {work_dirs} "
    "--steps {steps} {params}",
    "resume": "continue",
}


def write(study, **settings):
    shutil.copy(REPOSITORY / "tests/seeds_trainer.py", study.root)
    study.write(**{"seeds": 3, "trainers": {"toy": MANY}} | settings)


def starts(study):
    return [(sorted(event["seeds"]), event["step"]) for event in study.events("start")]


def test_one_seed_is_stopped_and_comes_back_while_the_others_need_no_retry(study):
    write(study, params={"gate": 4})
    driver = study.start("--cores", "2", "--retries", "0")
    study.wait_for("gate")
    assert "Stopped A m seed 1." in study.rlgrid("stop", "A/m/1")
    driver.finish(code=1)
    assert study.states() == ["finished", "interrupted", "finished"]

    # An added seed cannot join the one that resumes, and does not wait for it either.
    (study.folders()[1] / "work/checkpoint").write_text("3")
    write(study, params={"gate": 4}, seeds=4)
    driver = study.start("--cores", "2")
    study.wait_for("gate", 3)
    study.open_gate()
    driver.finish()
    assert sorted(starts(study)) == [([0, 1, 2], 0), ([0, 2], 4), ([1], 3), ([3], 0)]
    assert study.scores() == [10, 110, 210, 310]
    assert "training" in study.rlgrid("logs", "A/m/2", "--attempt", "1")


@pytest.mark.slow
def test_a_kill_is_survived_and_added_seeds_train_alone_and_each_is_tracked(study):
    mlflow = pytest.importorskip("mlflow")
    settings = {"params": {"gate": 4}, "tracking": {"mlflow": {}}}
    write(study, seeds=2, **settings)
    driver = study.start()
    os.kill(study.wait_for("gate")[0]["pid"], signal.SIGKILL)
    study.open_gate()
    driver.finish()
    assert {step for _, step in starts(study)[1:]} == {4}

    write(study, seeds=4, **settings)
    before = len(starts(study))
    study.snakemake()
    assert starts(study)[before:] == [([2, 3], 0)]
    assert study.scores() == [10, 110, 210, 310]
    client = mlflow.MlflowClient(f"sqlite:///{study.root}/results/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("toy").experiment_id])
    tracked = {run.info.run_name: run.data.metrics.get("return") for run in runs}
    assert tracked.items() >= {f"A/m/{seed}": 100 * seed + 10 for seed in range(4)}.items()


@pytest.mark.slow
def test_it_is_tuned_and_given_further_seeds(study):
    tune = {"space": {"bonus": [1000, 2000, 3000]}, "budget": 6}
    write(study, seeds={"min": 3, "max": 6}, models={"m": {"tune": tune}, "plain": {}})
    study.snakemake("--cores", "2")

    chosen = {row["params"] for row in study.table("trials.csv") if row["chosen"] == "True"}
    assert [json.loads(params) for params in chosen] == [{"bonus": 3000}]
    for row in study.table():
        assert float(row["score"]) == 100 * int(row["seed"]) + 10 + 3000 * (row["model"] == "m")
    assert any(len(seeds) > 1 for seeds, _ in starts(study))


@pytest.mark.slow
def test_seeds_are_extended_together(study):
    write(study)
    study.snakemake()
    write(study, steps=20, extend_from=10)
    study.snakemake()
    assert starts(study) == [([0, 1, 2], 0), ([0, 1, 2], 10)]
    assert study.scores() == [19.5, 119.5, 219.5]


def test_one_crash_of_many_seeds_is_retried_and_holds_nothing_back(study):
    write(study, seeds=8, params={"crash": 1})
    assert "held back" not in study.snakemake("--retries", "1", code=1)
    assert starts(study) == [(list(range(8)), 0)] * 2


@pytest.mark.slow
def test_a_time_limit_costs_no_seed_a_retry(study, slurm):
    write(study, params={"gate": 4})
    driver = study.start("--profile", "profiles/slurm", "--retries", "0")
    study.wait_for("gate")
    slurm.run("scancel", "--batch", "--signal=USR1", slurm.jobs(study)[0]["JobId"])
    driver.finish()
    assert study.scores() == [10, 110, 210]


def test_a_command_by_hand_is_for_one_seed(study):
    write(study, seeds=2)
    subprocess.run(["sh", "-ec", study.rlgrid("commands")], check=True, capture_output=True)
    assert starts(study) == [([0], 0), ([1], 0)]
