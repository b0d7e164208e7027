"""Partitions that change while jobs wait, and jobs that Slurm holds."""

import pytest
from slurm_helpers import PROFILE, counting_squeue, shadow

from harness import TOY, wait_until


def outlast(study, driver, words):
    """Wait until the driver has printed the words, and has had time to give up."""
    wait_until(lambda: words in driver.output or driver.process.poll())
    calls = study.scratch / "bin/squeue.calls"
    enough = len(calls.read_text().splitlines()) + 2
    wait_until(lambda: len(calls.read_text().splitlines()) >= enough or driver.process.poll())
    assert driver.process.poll() is None, driver.output


@pytest.mark.slow
def test_jobs_that_could_start_outlast_a_change_of_their_partition(study, slurm):
    study.write(models={"any": {}, "picky": {"resources": {"constraint": "fast"}}})
    intruder, path = slurm.occupy("high"), counting_squeue(study, slurm)
    driver = study.start(*PROFILE, PATH=path)
    wait_until(lambda: len(slurm.jobs(study)) == 2 and "Jobs wait" in driver.output)
    with slurm.changed("low", "Nodes=", "Nodes=n1,n2"):
        outlast(study, driver, "(PartitionConfig)")
    with slurm.changed("low", "MaxTime=10", "MaxTime=UNLIMITED"):
        wait_until(lambda: "(PartitionTimeLimit)" in driver.output)
        driver.kill_tree()
        driver = study.start(*PROFILE, PATH=path)
        outlast(study, driver, "no longer fits it (PartitionTimeLimit)")
    slurm.run("scancel", intruder)
    driver.finish()
    assert [job["JobState"] for job in slurm.jobs(study)] == ["COMPLETED"] * 2


@pytest.mark.slow
def test_a_pack_that_slurm_holds_for_lost_nodes_is_replaced(study, slurm):
    study.write(seeds=2, resources={"constraint": "fast", "runs_per_job": 2})
    hog = ("--parsable", "-w", "n1", "-c8", "--mem=100", "--output=/dev/null", "--wrap=sleep 600")
    intruder = slurm.run("sbatch", "--partition=fragile", *hog)
    driver = study.start(*PROFILE, "--jobs", "1")
    wait_until(lambda: "Jobs wait" in driver.output)
    with slurm.changed("low", "Nodes=n2", "Nodes=n1,n2"):
        wait_until(lambda: "takes no job for now" in driver.output or driver.process.poll())
    slurm.run("scancel", intruder)
    driver.finish()
    assert slurm.jobs(study)[0]["JobState"] == "CANCELLED"


@pytest.mark.slow
def test_jobs_that_slurm_holds_again_and_again_are_counted(study, slurm):
    study.write()
    slurm.occupy("high")
    rewrite = r"sed -E 's/(PENDING\t)[^\t]*/\1BadConstraints/'"
    held = f'#!/bin/sh\n{slurm.state}/bin/squeue "$@" | {rewrite}\n'
    output = study.snakemake(*PROFILE, code=1, PATH=shadow(study, "squeue", held))
    assert "BadConstraints" in output.rpartition("Trying again")[2]
    assert [job["JobState"] for job in slurm.jobs(study)] == ["CANCELLED"] * 6  # 1 and 5 excused


@pytest.mark.slow
def test_a_lasting_change_is_met_by_new_resources_and_what_never_fitted_fails(study, slurm):
    study.write()
    intruder = slurm.occupy("high")
    driver = study.start(*PROFILE)
    wait_until(lambda: "Jobs wait" in driver.output)
    driver.kill_tree()
    slurm.run("scontrol", "update", "partition=low", "MaxNodes=1")
    with slurm.changed("low", "MaxTime=10", "MaxTime=UNLIMITED"):
        try:
            roles = {"learner": {"command": TOY["command"]}, "actor": {"command": "true"}}
            wide = {"trainer": "wide", "resources": {"nodes": 2}}
            study.write(
                trainers={"toy": TOY, "wide": {"roles": roles}},
                models={"m": {}, "wide": wide},
                resources={"runtime": "5min"},
            )
            slurm.run("scancel", intruder)
            study.snakemake(*PROFILE, code=1)
        finally:
            slurm.run("scontrol", "update", "partition=low", "MaxNodes=UNLIMITED")
    assert study.states() == ["finished", "failed"]
    assert "Change `resources.nodes`" in study.status()[1]["error"]
