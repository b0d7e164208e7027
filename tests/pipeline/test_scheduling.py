"""Snakemake's own options for what runs, and how fast."""

import signal

import pytest

from harness import wait_until


def log(study):
    return "".join(path.read_text() for path in study.root.glob(".snakemake/log/*"))


@pytest.mark.parametrize("option", ["--immediate-submit", "--groups=train=pack"])
def test_options_that_would_lose_sight_of_runs_are_refused(study, option):
    study.write()
    cluster = ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", "sh", "--jobs", "2"]
    assert f"Error: {option.partition('=')[0]}" in study.snakemake(
        *cluster, "--notemp", option, code=1
    )
    assert study.folders() == []


def test_until_and_omit_from_hold_even_after_a_failure(study):
    study.write(models={"a": {}, "b": {"params": {"crash_at": 1}}})
    assert "Report:" not in study.snakemake("--until", "train", "--retries", "0", code=1)
    assert not (study.root / "results/reports").exists()
    assert "Report:" not in study.snakemake("report", "--until", "aggregate")
    study.write(models=["a"])
    assert "Report:" not in study.snakemake("--omit-from", "report")
    assert [row["state"] for row in study.table()] == ["finished"]
    assert not (study.root / "results/reports/toy/index.html").exists()


def test_a_profiles_limit_on_the_rate_of_jobs_holds_and_ctrl_c_does_not_wait_for_it(study):
    study.write(seeds=3)
    with (study.root / "profiles/default/config.yaml").open("a") as profile:
        profile.write("max-jobs-per-timespan: 2/1d\n")
    call = study.start("--cores", "3")
    wait_until(lambda: "rate limit reached" in log(study).partition("2 of 6 steps")[2])
    call.signal_group(signal.SIGINT)
    assert "Stopped" in call.finish(code=1)
    assert len(study.events("start")) == 2


def test_jobs_that_a_limit_per_second_has_delayed_start_by_themselves(study):
    study.write(seeds=2, models={"m": {"params": {"gate": 1}}})
    call = study.start("--until", "train", "--cores", "2", "--max-jobs-per-second", "1")
    study.wait_for("start", 2)  # while no job has ended
    study.open_gate()
    call.finish()
    assert log(study).count("Execute 1 jobs") == 2
