"""A job's memory: the cluster's default, and the limit that cgroups enforce."""

import pytest
from slurm_helpers import PROFILE, edit_profile

from harness import TOY, wait_until
from slurm_cluster import SlurmCluster, has_cgroups, missing


@pytest.mark.slow
@pytest.mark.parametrize("line", ["", "mem_mb: null"])
def test_without_a_memory_in_the_profile_the_clusters_default_holds(study, slurm, line):
    edit_profile(study, "mem_mb: 4096", line)
    models = {"plain": {}} | ({"big": {"resources": {"mem": "1GB"}}} if line else {})
    study.write(models=models)
    study.snakemake(*PROFILE)
    asked = {job["JobName"].split("/")[1]: job["MinMemoryNode"] for job in slurm.jobs(study)}
    assert asked == {name: {"plain": "0", "big": "1G"}[name] for name in models}


@pytest.fixture
def confined(study, require):
    require(not (reason := missing()), reason)
    if not has_cgroups():
        pytest.skip("this test needs cgroups of version 1 to write to")
    with SlurmCluster(cgroups=True) as cluster, cluster.serving(study):
        yield cluster


@pytest.mark.slow
def test_with_cgroups_a_run_saves_when_preempted_and_the_kernels_kill_is_named(study, confined):
    hog = {"command": ["python", "-c", "x = b'x' * 2**29"]}
    study.write(
        trainers={"toy": TOY, "hog": hog},
        models={
            "hog": {"trainer": "hog", "resources": {"mem": "200MB"}},
            "m": {"params": {"gate": 7}},
        },
        resources={"partition": "fragile"},
    )
    driver = study.start(*PROFILE)
    study.wait_for_step(7)
    wait_until(lambda: "OUT_OF_MEMORY" in [job["JobState"] for job in confined.jobs(study)])
    intruder = confined.occupy("high")
    study.wait_for("saved")
    confined.run("scancel", intruder)
    study.open_gate()

    driver.finish(code=1)
    assert study.states() == ["failed", "finished"]
    assert "ran out of memory; raise `resources.mem`" in study.status()[0]["error"]
    assert [start["step"] for start in study.events("start")] == [0, 7]
