"""No way of sending a job again goes on for ever."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_seed_group_jobs import processes, write

from chaos import Sbatch
from harness import wait_until
from lasting_faults import outlast
from rlgrid.backends.retries import Tries

SLURM = ("--profile", "profiles/slurm")


def test_each_wait_is_longer_until_the_limit_and_progress_starts_them_over():
    tries = Tries(pause=15, retries=2)
    assert [tries.again("excused") for _ in range(4)] == [0, 15, 30, 60]
    assert [tries.again(reason) for reason in ("no turn", "excused", "progress")] == [0, 120, 0]
    assert [tries.again("excused") for _ in range(8)] == [0, 15, 30, 60, 120, 240, 240, None]


@given(st.lists(st.sampled_from(["excused", "failure", "no turn"]), max_size=40), st.integers(0, 4))
def test_jobs_that_get_no_further_are_bounded_whatever_their_reasons(reasons, retries):
    tries = Tries(pause=1, retries=retries)
    granted = [reason for reason in reasons if tries.again(reason) is not None]
    assert granted.count("failure") <= retries
    assert granted.count("failure") + granted.count("excused") <= retries + 5


def test_seeds_whose_process_is_killed_go_on_in_halves(study):
    write(study, most=4, seeds=4, params={"gate": 5})
    driver = study.start("--cores", "2")
    study.wait_for("gate")
    os.kill(study.events("start")[0]["pid"], 9)
    study.wait_for("start", 3)
    study.open_gate()
    driver.finish()
    assert processes(study) == [[0, 1], [0, 1, 2, 3], [2, 3]]
    assert json.loads((study.folders()[0] / "attempts.json").read_text())[0]["fault"] == "killed"


@pytest.mark.slow
@pytest.mark.parametrize("fits", [1, 0])
def test_seeds_that_slurm_kills_for_memory_get_smaller_processes_and_then_fail(study, slurm, fits):
    params = {"hog": str(study.root / "config.yaml"), "fits": fits}
    write(study, most=4, seeds=4, params=params, resources={"mem": "250MB"})
    study.snakemake(*SLURM, "--retries", "0", code=1 - fits)
    assert sorted(map(len, processes(study))) == [1, 1, 1, 1, 2, 2, 4]
    assert study.states() == ["finished" if fits else "failed"] * 4
    assert fits or "raise `resources.mem`" in study.status()[0]["error"]


@pytest.mark.slow
def test_an_image_that_never_pulls_ends_the_call(study, batch, require):
    require(os.geteuid() == 0, "mounting a small disk needs root")
    assert outlast(study, "batch", batch, "image", "--retries", "0") == (6, True, 0)
    assert "Trying again in 8 s" in study.calls[0].output


@pytest.mark.slow
def test_a_job_counts_though_sbatch_has_said_that_it_took_none(study, slurm):
    study.write(params={"crash_at": 0})
    sbatch = Sbatch(study, slurm)
    (sbatch.folder / "until-gone").touch()
    with sbatch.failing(after_submitting=True):
        assert "the toy broke" in study.snakemake(*SLURM, "--retries", "1", code=1)
    assert len(slurm.jobs(study)) == 2


@pytest.mark.slow
def test_a_run_that_waits_for_its_next_job_keeps_its_slot_and_can_be_stopped(study, batch):
    study.write(seeds=3)
    batch.fails_with = "CannotPullContainerError: dial tcp: i/o timeout"
    driver = study.start("--profile", "profiles/aws-batch", "--jobs", "1")
    wait_until(lambda: "Trying again in 4 s" in driver.output)
    assert {job["jobName"].split("_")[2][0] for job in batch.jobs.values()} == {"0"}
    study.rlgrid("stop")
    assert "carries on" in driver.finish(code=1)
