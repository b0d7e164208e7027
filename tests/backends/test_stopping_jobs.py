"""`rlgrid stop`, `retry` and `logs` where runs are jobs in a queue."""

import json

import pytest
from test_generic import GENERIC

from harness import BIN, TOY, TOY_CURVE, wait_until

SLURM, BATCH = ("--profile", "profiles/slurm"), ("--profile", "profiles/aws-batch")
TWO_AT_ONCE = {"params": {"gate": 7}, "resources": {"threads": 8}}


def job_states(slurm, study):
    return [job["JobState"] for job in slurm.jobs(study)]


def test_slurm_jobs_stop_from_a_machine_without_slurm_and_come_back(study, slurm):
    study.write(seeds=3, **TWO_AT_ONCE)
    driver = study.start(*SLURM)
    study.wait_for_step(7, runs=2)
    wait_until(lambda: study.states() == ["running", "running", "queued"])
    assert "is queued as slurm job" in study.rlgrid("logs", "A/m/2")

    elsewhere = {"program": "rlgrid", "PATH": str(BIN)}
    assert "The driver stops the jobs" in study.start("stop", "A/m/2", **elsewhere).finish()
    wait_until(lambda: job_states(slurm, study)[2] == "CANCELLED")
    study.start("stop", "A/m/0", **elsewhere).finish()
    assert len(study.events("saved")) == 1
    wait_until(lambda: study.states() == ["interrupted", "running", "interrupted"])
    assert len(slurm.jobs(study)) == 3

    study.rlgrid("retry", "A/m/0", "A/m/2")
    study.open_gate()
    driver.finish()
    assert study.scores() == [10, 11, 12]
    assert len(slurm.jobs(study)) == 5


def test_a_slurm_study_stops_with_and_without_a_driver_and_spares_a_stranger(study, slurm):
    study.write(seeds=3, **TWO_AT_ONCE)
    for calls in (1, 2):
        driver = study.start(*SLURM)
        study.wait_for("start", 2 * calls)
        study.wait_for_step(7, runs=2)
        wait_until(lambda: study.states().count("queued") == 1)
        if calls == 2:
            driver.kill_tree()
        assert "and 2 more" in study.rlgrid("stop")
        assert len(study.events("saved")) == len(study.events("start")) == 2 * calls
        assert study.states() == ["interrupted"] * 3
        driver.process.wait(120)  # it gives up its lock a moment before it ends
        assert not slurm.run("squeue", "--noheader")

    # As when Slurm has used the id again, or the folder is a copy.
    stranger = slurm.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true")
    record = study.folders()[2] / "job.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"id": stranger}))
    assert "Nothing is running" in study.rlgrid("stop")
    assert slurm.run("squeue", "--noheader", "--format=%i %T") == f"{stranger} PENDING"


def test_a_generic_clusters_runs_stop_and_its_waiting_jobs_train_nothing(study, slurm):
    study.write(seeds=3, **TWO_AT_ONCE)
    driver = study.start(*GENERIC)
    study.wait_for_step(7, runs=2)
    wait_until(lambda: len(slurm.jobs(study)) == 3)
    study.rlgrid("stop", "A/m/2")
    study.rlgrid("stop", "A/m/0")
    wait_until(lambda: job_states(slurm, study) == ["FAILED", "RUNNING", "FAILED"])
    assert len(study.events("start")) == 2

    study.rlgrid("retry", "A/m/0")
    study.wait_for("start", 3)
    study.rlgrid("stop")
    driver.finish(code=1)
    assert len(study.events("saved")) == 3


@pytest.mark.slow
def test_a_batch_run_is_followed_stopped_and_retried_through_s3(study, batch):
    chatty = ["sh", "-c", 'echo "hello from $AWS_BATCH_JOB_ID"; exec "$@"', "sh"]
    trainer = TOY | {"command": chatty + TOY["command"].split()}
    study.write(seeds=2, params={"gate": 7}, checkpoint_every="1s", trainers={"toy": trainer})
    batch.paused = True
    driver = study.start(*BATCH)
    wait_until(lambda: [run["job"] for run in study.status()] == list(batch.jobs) != [])
    follower = study.start("logs", "-f", "A/m/0", program="rlgrid")
    wait_until(lambda: "is queued" in follower.output)
    first, second = batch.jobs
    study.rlgrid("stop", "A/m/1")
    batch.resume()
    wait_until(lambda: f"hello from {first}" in follower.output)
    assert list(batch.containers) == [first]
    assert batch.jobs[second]["isTerminated"]

    study.rlgrid("retry", "A/m/1")
    study.wait_for("start", 2)
    driver.kill_tree()
    study.rlgrid("stop")
    assert "stopped by `rlgrid stop`" in follower.finish()
    assert "isTerminated" not in batch.jobs[first]  # which would cut its time to save
    assert len(study.events("saved")) == 2

    study.write(params={"gate": 7}, checkpoint_every="1s", trainers={"toy": trainer})
    study.open_gate()
    study.snakemake(*BATCH)
    assert [s["step"] for s in study.events("start") if "/0-" in s["run"]] == [0, 7]
    assert study.curve() == TOY_CURVE
