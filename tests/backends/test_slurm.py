import json
import signal
from pathlib import Path

import pytest

from harness import BIN, TOY, TOY_CURVE, alive, wait_until, weights

PROFILE = ("--profile", "profiles/slurm")


def test_jobs_get_what_the_study_and_the_profile_ask_for(study, slurm):
    big = {"threads": 3, "mem": "6GB", "runtime": "90min", "gpus": 2, "gpu_model": "a100-80gb"}
    big |= {"partition": "fragile", "constraint": "fast", "account": "lab"}
    big |= {"comment": "$(for)the;paper"}
    study.write(envs=["ALE/Pong-v5"], models={"big": {"resources": big}, "plain": {}})
    study.snakemake(*PROFILE, CUDA_VISIBLE_DEVICES="7", SBATCH_PARTITION="high")

    jobs = {job["JobName"].split("/")[1]: job for job in slurm.jobs(study)}
    keys = ("NumCPUs", "MinMemoryNode", "TimeLimit", "Partition", "Features", "Account")
    assert [jobs["big"][key] for key in keys] == ["3", "6G", "01:30:00", "fragile", "fast", "lab"]
    assert [jobs["plain"][key] for key in keys] == [
        "1",
        "4G",
        "04:00:00",
        "high",
        "(null)",
        "(null)",
    ]
    assert jobs["big"]["TresPerNode"].endswith("gpu:a100-80gb:2")
    assert jobs["big"]["Comment"] == "$(for)the;paper"
    assert [job["JobName"] for job in jobs.values()] == [
        run["path"].removeprefix("results/runs/") for run in study.status()
    ]
    seen = {start["run"].split("/")[1]: start for start in study.events("start")}
    assert (seen["big"]["CUDA_VISIBLE_DEVICES"], seen["big"]["OMP_NUM_THREADS"]) == ("0,1", "3")
    assert seen["plain"]["CUDA_VISIBLE_DEVICES"] == ""
    assert study.scores() == [10, 10]


def test_a_dead_drivers_jobs_are_adopted_and_survive_an_edit(study, slurm):
    study.write(seeds=3, params={"gate": 7}, resources={"threads": 8})  # two run, one waits
    driver = study.start(*PROFILE)
    study.wait_for_step(7, runs=2)
    wait_until(lambda: [job["Reason"] for job in slurm.jobs(study)][2:] == ["Resources"])
    driver.kill_tree()

    status = study.status()
    assert [run["state"] for run in status] == ["running", "running", "queued"]
    assert [run["job"] for run in status] == [job["JobId"] for job in slurm.jobs(study)]
    assert "no node is free (Resources)" in status[2]["waits"]
    assert "jobs on slurm" in study.snakemake(code=1)

    # As if the driver had died between sbatch and writing the id down.
    record = study.folders()[2] / "job.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"id": None}))
    study.write(seeds=4, params={"gate": 7}, resources={"threads": 8})
    again = study.start("--rerun-incomplete")
    wait_until(lambda: len(slurm.jobs(study)) == 4)  # the new seed does not wait for the others
    (study.root / "config.yaml").write_text("envs: [half saved")
    study.open_gate()

    assert "Repeating the interrupted call: snakemake --profile profiles/slurm" in again.finish()
    assert len(slurm.jobs(study)) == len(study.events("start")) == 4
    assert study.scores() == [10, 11, 12, 13]


@pytest.mark.parametrize(("partition", "jobs"), [("low", 1), ("fragile", 2)])
def test_preemption_with_and_without_requeue(study, slurm, partition, jobs):
    study.write(params={"gate": 7}, resources={"partition": partition})
    driver = study.start(*PROFILE, "--retries", "0")
    study.wait_for_step(7)
    intruder = slurm.occupy("high")
    study.wait_for("saved")
    wait_until(lambda: slurm.jobs(study)[-1]["JobState"] == "PENDING")
    slurm.run("scancel", intruder)
    study.open_gate()
    slurm.hasten(slurm.jobs(study)[-1]["JobId"])

    output = driver.finish()
    assert ("was preempted" in output) == (partition == "fragile")
    assert len(slurm.jobs(study)) == jobs
    assert [start["step"] for start in study.events("start")] == [0, 7]
    assert study.curve() == TOY_CURVE


MOODY_SBATCH = """#!/bin/sh
case "$*" in *--test-only*) exec {sbatch} "$@";; esac
echo >> "$0.calls"
case $(wc -l < "$0.calls") in
    1|2|3) echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1;;
    4) {sbatch} "$@"; echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1;;
esac
exec {sbatch} "$@"
"""


@pytest.mark.slow
def test_a_full_queue_a_lost_answer_and_a_closed_pipe_cost_nothing(study, slurm, tmp_path):
    (tmp_path / "sbatch").write_text(MOODY_SBATCH.format(sbatch=slurm.state / "bin/sbatch"))
    (tmp_path / "sbatch").chmod(0o755)
    profile = study.root / "profiles/slurm/config.yaml"
    profile.write_text(profile.read_text() + "  gres: gpu:1\n")
    study.write(models={"quick": {"params": {"pause": 0.3}}, "slow": {"params": {"gate": 7}}})
    driver = study.start(
        *("-c", '"$0" "$@" | head -1', BIN / "snakemake", *PROFILE, "--retries", "0"),
        program="/bin/sh",
        PATH=f"{tmp_path}:{slurm.environ['PATH']}",
        SQUEUE_PARTITION="high",
    )
    wait_until(
        lambda: (
            "Finished jobid" in "".join(map(Path.read_text, study.root.glob(".snakemake/log/*")))
        )
    )
    study.open_gate()

    assert "takes no job for now" in driver.finish()
    assert len(slurm.jobs(study)) == 2
    assert study.scores() == [10, 10]
    assert all(start["CUDA_VISIBLE_DEVICES"] for start in study.events("start"))


def test_scancel_ends_the_run_and_says_so(study, slurm):
    study.write(params={"gate": 7})
    driver = study.start(*PROFILE)
    study.wait_for_step(7)
    job = slurm.jobs(study)[0]["JobId"]
    slurm.run("scancel", job)

    assert f"Slurm job {job} was cancelled" in driver.finish(code=1)
    assert len(slurm.jobs(study)) == 1
    assert study.states() == ["interrupted"]


def test_ctrl_c_cancels_the_jobs_and_the_next_call_goes_on(study, slurm):
    study.write(params={"gate": 7})
    driver = study.start(*PROFILE)
    study.wait_for_step(7)
    driver.signal_group(signal.SIGINT)
    driver.finish(code=1)
    study.wait_for("saved")
    study.open_gate()

    study.snakemake("--rerun-incomplete")
    assert [job["JobState"] for job in slurm.jobs(study)] == ["CANCELLED", "COMPLETED"]
    assert study.curve() == TOY_CURVE


def test_failures_stop_after_their_retries_and_show_their_cause(study, slurm):
    hog = {"command": ["python", "-c", "import time; x = b'x' * 2**29; time.sleep(300)"]}
    study.write(
        trainers={"toy": TOY, "hog": hog},
        models={
            "crash": {"params": {"crash_at": 0}},
            "hog": {"trainer": "hog", "resources": {"mem": "200MB"}},
            "lost": {"resources": {"partition": "nowhere"}},
            "long": {"resources": {"partition": "short"}},
        },
    )
    output = study.snakemake(*PROFILE, "--retries", "1", code=1)

    errors = [run["error"] for run in study.status()]
    assert "the toy broke" in errors[0]
    assert "ran out of memory" in errors[1]
    assert "invalid partition" in errors[2] and "resources.partition" in errors[2]
    assert "PartitionTimeLimit" in errors[3] and "resources.runtime" in errors[3]
    assert [job["JobState"] for job in slurm.jobs(study) if "long" in job["JobName"]] == [
        "CANCELLED"
    ]
    assert all(error in output for error in errors)
    assert len(study.events("start")) == 2
    assert study.states() == ["failed"] * 4


def test_a_broken_trainers_queued_jobs_are_withdrawn(study, slurm):
    study.write(seeds=40, params={"crash_at": 0}, resources={"threads": 8})
    assert "held back" in study.snakemake(*PROFILE, code=1)
    assert len(study.events("start")) < 30
    assert not slurm.run("squeue", "--noheader", "--states=PENDING")


def test_roles_spread_over_nodes_and_die_together(study, slurm):
    actor = (
        "echo $RLGRID_RANK $RLGRID_LOCAL_RANK $SLURM_NODEID $SLURM_JOB_NUM_NODES $SLURMD_NODENAME"
    )
    actor += " $CUDA_VISIBLE_DEVICES $$ > actor-$RLGRID_RANK; exec sleep 600"
    roles = {
        "learner": {"command": TOY["command"]},
        "actor": {"command": ["sh", "-c", actor], "count": 4, "service": True, "gpus": 1},
    }
    study.write(
        trainers={"toy": {"roles": roles, "resume": "continue"}},
        params={"gate": 7},
        resources={"nodes": 2, "gpus": 2},
    )
    driver = study.start(*PROFILE)
    study.wait_for_step(7)

    def actors():
        files = sorted(study.folders()[0].glob("work/actor-*"))
        return len(rows := [file.read_text().split() for file in files]) == 4 and all(rows) and rows

    rows = wait_until(actors)
    assert [row[:5] for row in rows] == [
        ["0", "0", "0", "2", "n1"],
        ["1", "0", "1", "2", "n2"],
        ["2", "1", "0", "2", "n1"],
        ["3", "1", "1", "2", "n2"],
    ]
    assert len({(row[4], row[5]) for row in rows}) == 4
    slurm.run("kill", "-KILL", rows[3][6])
    study.wait_for("start", 2)
    assert not any(alive(int(row[6])) for row in rows)
    study.open_gate()
    assert "actor 3 was killed" in driver.finish()
    assert study.curve() == TOY_CURVE


@pytest.mark.slow
def test_a_run_outlasts_real_time_limits_without_using_retries(study, slurm):
    study.write(steps=900, params={"pause": 0.1}, resources={"runtime": "1min"})
    output = study.start(*PROFILE, "--retries", "0").finish(seconds=900)

    assert "stopped by its job's time limit" in output
    # A limit that comes just as the trainer ends leaves one more job, which has only to end again.
    assert len(slurm.jobs(study)) == len(study.events("saved")) + len(study.events("end")) > 1
    assert len(study.events("end")) in (1, 2) and study.events("saved")
    assert study.curve() == [(step, step) for step in range(1, 901)]


@pytest.mark.slow
def test_sb3_ends_with_the_same_weights_after_a_warning_a_preemption_and_a_dead_driver(
    study, slurm
):
    study.write_held_ppo(steps=40_000, resources={"partition": "fragile"})
    study.snakemake()
    (folder,) = study.folders()
    undisturbed = weights(folder), study.curve()
    study.rlgrid("reset", str(folder))
    (study.root / "hold").touch()

    def trains_in_job(number):
        note = folder / "work/rlgrid.json"
        wait_until(lambda: (folder / f"logs/attempt-{number}.log").exists() and note.exists())
        step = json.loads(note.read_text())["step"]
        wait_until(lambda: json.loads(note.read_text())["step"] > step)
        return slurm.jobs(study)[-1]["JobId"]

    driver = study.start(*PROFILE, "--retries", "0")
    slurm.run("scancel", "--batch", "--signal=USR1", trains_in_job(1))
    trains_in_job(2)
    intruder = slurm.occupy("high")
    wait_until(lambda: len(slurm.jobs(study)) == 3)
    driver.kill_tree()
    (study.root / "hold").unlink()
    slurm.run("scancel", intruder)
    study.snakemake("--rerun-incomplete")

    assert len(slurm.jobs(study)) == 3
    assert (weights(folder), study.curve()) == undisturbed
