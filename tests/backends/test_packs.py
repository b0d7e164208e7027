"""Several runs in one job of Slurm or Batch."""

import json
import signal
from collections import Counter

import pytest

from harness import TOY, wait_until

SLURM, BATCH = ("--profile", "profiles/slurm"), ("--profile", "profiles/aws-batch")
PROFILES = {"slurm": SLURM, "batch": BATCH}
TWO_LANES = {"gpus": 1, "runs_per_gpu": 2, "runs_per_job": 8}
# It tells which job it is in, and what JAX would make of its GPU.
TELLING = [
    *("sh", "-c", 'TOY="$SLURM_JOB_ID$AWS_BATCH_JOB_ID $XLA_PYTHON_CLIENT_PREALLOCATE" exec "$@"'),
    *("sh", *TOY["command"].split()),
]
EVALUATE = ["sh", "-c", """echo '{"returns": [7]}' > "$0" """, "{output}", "{episodes}"]
TRAINER = TOY | {"command": TELLING, "files": ["checkpoint"], "evaluate": EVALUATE}


def write(study, **settings):
    study.write(trainers={"toy": TRAINER}, checkpoint_every="1s", **settings)


def seed_of(event):
    return int(event["run"].split("/")[2].partition("-")[0])


def jobs_by_seed(study):
    """Return the jobs that started each seed, numbered in the order of their first starts."""
    numbers, jobs = {}, {}
    for start in study.events("start"):
        number = numbers.setdefault(start["TOY"].split()[0], len(numbers))
        jobs.setdefault(seed_of(start), []).append(number)
    return [jobs.get(seed, []) for seed in range(max(jobs) + 1)]


@pytest.mark.parametrize("backend", ["slurm", pytest.param("batch", marks=pytest.mark.slow)])
def test_each_run_of_a_pack_stops_fails_and_is_adopted_by_itself(study, request, backend):
    rig, profile = request.getfixturevalue(backend), PROFILES[backend]
    crash = {"when": {"seed": 0}, "params": {"crash_at": 2, "crashes": 1}}
    resources = TWO_LANES | {"threads": 2, "mem": "1GB"}
    write(study, seeds=5, params={"gate": 7}, overrides=[crash], resources=resources)
    driver = study.start(*profile)
    study.wait_for("start", 4)  # the crashed one is tried again beside the pack
    wait_until(lambda: study.states() == ["running"] * 3 + ["queued"] * 2)
    assert "works through other runs first" in study.status()[4]["waits"]

    driver.kill_tree()
    study.rlgrid("stop", "A/m/3", "A/m/1")
    study.wait_for("start", 5)
    assert list(map(seed_of, study.events("saved"))) == [1]
    driver = study.start(*profile)
    study.wait_for("start", 7)
    study.open_gate()
    driver.finish()

    assert jobs_by_seed(study) == [[0, 1], [0, 2], [0], [2], [0]]
    assert study.scores() == [10, 11, 12, 13, 14]
    starts = study.events("start")
    assert [start["TOY"].split()[1:] for start in starts[:2]] == [["false"]] * 2
    assert {start["OMP_NUM_THREADS"] for start in starts} == {"2"}
    assert starts[0]["CUDA_VISIBLE_DEVICES"] == starts[1]["CUDA_VISIBLE_DEVICES"] != ""
    if backend == "slurm":
        asked = [(job["NumCPUs"], job["MinMemoryNode"]) for job in rig.jobs(study)]
        assert asked == [("4", "2G"), ("2", "1G"), ("4", "2G")]
    else:
        containers = (job["container"]["resourceRequirements"] for job in rig.jobs.values())
        asked = [[int(entry["value"]) for entry in entries] for entries in containers]
        assert asked == [[4, 2048, 1], [2, 1024, 1], [4, 2048, 1]]


@pytest.mark.slow
def test_evaluations_pack_too_and_packing_trains_nothing_again(study, batch):
    write(study, seeds=5)
    study.snakemake("--cores", "2")
    write(study, seeds=5, resources={"runs_per_job": 4}, evaluations={"again": {"episodes": 1}})
    study.snakemake(*BATCH, "--jobs", "1")

    assert len(study.events("start")) == 5
    assert [float(row["again"]) for row in study.table()] == [7] * 5
    records = study.root.glob("results/evaluations/*/*/*/*/job.json")
    packs = Counter(json.loads(record.read_text())["id"] for record in records)
    assert sorted(packs.values()) == [2, 3]
    assert len(batch.jobs) == 2


@pytest.mark.slow
def test_a_time_limit_and_a_cancel_cost_no_retry_of_those_that_had_no_whole_turn(study, slurm):
    gates = [
        {"when": {"seed": 1}, "params": {"gate": 0}},
        {"when": {"seed": 2}, "params": {"gate": 7}},
    ]
    write(study, seeds=12, overrides=gates, resources={"runs_per_job": 12})
    driver = study.start(*SLURM, "--retries", "0")
    job = study.wait_for("start", 2)[1]["SLURM_JOB_ID"]
    slurm.run("scancel", "--batch", "--signal=USR1", job)  # as before its time limit
    job = study.wait_for("start", 3)[2]["SLURM_JOB_ID"]
    slurm.run("scancel", job)
    study.wait_for("start", 4)
    study.open_gate()

    output = driver.finish(code=1)
    assert jobs_by_seed(study) == [[0], [0, 1], *[[2]] * 10]
    assert study.states() == ["finished", "interrupted", *["finished"] * 10]
    assert "ended during its turn" in output and f"job {job} was cancelled" in output
    assert "held back" not in output


@pytest.mark.slow
def test_a_requeued_pack_goes_on_where_it_was(study, slurm):
    models = {"bad": {"params": {"crash_at": 0}}, "m": {"params": {"gate": 7}}, "last": {}}
    write(study, models=models, resources={"runs_per_job": 3})
    driver = study.start(*SLURM, "--retries", "0")
    study.wait_for_step(7)
    intruder = slurm.occupy("high")
    wait_until(lambda: slurm.jobs(study)[0]["JobState"] == "PENDING")
    slurm.run("scancel", intruder)
    study.open_gate()
    slurm.hasten(slurm.jobs(study)[0]["JobId"])

    driver.finish(code=1)
    starts = [(start["run"].split("/")[1], start["step"]) for start in study.events("start")]
    assert starts == [("bad", 0), ("m", 0), ("m", 7), ("last", 0)]
    assert len(slurm.jobs(study)) == 1


@pytest.mark.slow
def test_a_run_that_takes_its_packs_memory_costs_only_itself(study, slurm):
    hog = (
        "import os, sys, time\n"
        "while not os.path.exists(sys.argv[1]): time.sleep(0.1)\n"
        "time.sleep(0.5); held = b'x' * 700_000_000; time.sleep(600)"
    )
    command = ["python", "-S", "-c", hog, "{root}/events.jsonl", "{seed}"]  # once the other runs
    trainers = {"toy": TRAINER, "hog": {"command": command}}
    models = {"hog": {"trainer": "hog"}, "m": {"params": {"gate": 0}}}
    study.write(trainers=trainers, models=models, resources=TWO_LANES | {"mem": "250MB"})
    driver = study.start(*SLURM, "--retries", "0")
    study.wait_for("start", 2)
    study.open_gate()

    assert "the next takes fewer" in driver.finish(code=1)
    assert study.states() == ["failed", "finished"]
    assert "ran out of memory" in study.status()[0]["error"]
    assert [job["NumCPUs"] for job in slurm.jobs(study)] == ["2", "1", "1"]


@pytest.mark.slow
def test_ctrl_c_the_breaker_and_a_refusal_leave_no_pack_behind(study, slurm):
    write(
        study, seeds=4, params={"gate": 7}, resources={"runs_per_job": 2, "threads": 8, "gpus": 2}
    )
    driver = study.start(*SLURM)
    study.wait_for_step(7, runs=2)
    driver.signal_group(signal.SIGINT)
    driver.finish(code=1)
    wait_until(lambda: not slurm.run("squeue", "--noheader"))
    assert len(study.events("saved")) == len(study.events("start")) == 2

    write(study, seeds=60, params={"crash_at": 0}, resources={"runs_per_job": 15, "threads": 8})
    assert "held back" in study.snakemake(*SLURM, code=1)
    assert len(study.events("start")) < 45
    assert not slurm.run("squeue", "--noheader", "--states=PENDING")

    write(study, seeds=4, resources=TWO_LANES | {"threads": 5})
    assert "threads and memory of 2 (`runs_per_gpu`)" in study.snakemake(*SLURM, code=1)
    write(study, seeds=4, resources={"runs_per_job": 4, "partition": "short"})
    assert "PartitionTimeLimit" in study.snakemake(*SLURM, code=1)
    wait_until(lambda: not slurm.run("squeue", "--noheader"))


def test_a_bad_number_is_refused(study):
    study.write()
    output = study.snakemake("--resources", "runs_per_job=0", code=1)
    assert "--resources: runs_per_job must be 1 or more, not 0" in output


@pytest.mark.slow
def test_a_pack_that_is_cancelled_in_the_queue_is_not_sent_again(study, slurm):
    slurm.occupy("high")
    write(study, seeds=4, resources={"runs_per_job": 4})
    driver = study.start(*SLURM)
    [job] = wait_until(lambda: slurm.jobs(study))
    slurm.run("scancel", job["JobId"])
    assert "was cancelled" in driver.finish(code=1)
    assert len(slurm.jobs(study)) == 1


@pytest.mark.slow
def test_evaluations_that_stay_on_this_machine_are_not_packed(study, slurm):
    with (study.root / "Snakefile").open("a") as snakefile:
        snakefile.write("\nlocalrules: evaluate\n")
    write(study, seeds=3)
    study.snakemake()
    write(study, seeds=3, resources={"runs_per_job": 4}, evaluations={"again": {"episodes": 1}})
    study.snakemake(*SLURM)
    assert all(row["again"] for row in study.table())
    assert not slurm.jobs(study)
