"""Jobs on another cluster than the default one."""

import json
import signal

import pytest
from slurm_helpers import PROFILE, edit_profile, shadow

from harness import TOY, wait_until
from rlgrid.backends.slurm import sbatch
from slurm_cluster import SlurmCluster, missing

FAR = "--clusters=far"
# It submits, and the driver is gone before it hears of that.
DEADLY_SBATCH = '#!/bin/sh\n{sbatch} "$@" > /dev/null\ntouch "$0.done"\nsleep 600\n'


@pytest.fixture(scope="module")
def two_clusters(require):
    require(not (reason := missing("slurmdbd", "mariadbd")), reason)
    with SlurmCluster(accounting=True, far=True) as cluster:
        yield cluster


@pytest.fixture
def site(study, two_clusters):
    with two_clusters.serving(study):
        yield two_clusters


@pytest.mark.parametrize(
    ("resources", "variables", "clusters", "rest"),
    [
        ({"slurm_extra": "-M a --nice=1"}, {"SBATCH_CLUSTERS": "b"}, "a", "--nice=1"),
        ({"slurm_extra": "-Mb --cluster='a,c'", "clusters": "d"}, {}, "a,c", ""),
        ({"slurm_extra": "--clusters a"}, {}, "a", ""),
        ({"slurm_extra": "--cluster-constraint=x-My"}, {}, "", "--cluster-constraint=x-My"),
        ({"slurm_cluster": "a"}, {"SLURM_CLUSTERS": "b"}, "a", ""),
        ({}, {"SBATCH_CLUSTERS": "b", "SLURM_CLUSTERS": "a"}, "a", ""),
    ],
)
def test_the_cluster_is_the_one_that_sbatch_would_take(
    monkeypatch, resources, variables, clusters, rest
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert sbatch.take_clusters(resources) == clusters
    assert (list(resources), resources["slurm_extra"].strip()) == (["slurm_extra"], rest)


@pytest.mark.slow
def test_jobs_on_another_cluster_are_adopted_followed_stopped_and_cancelled(study, site):
    study.write(seeds=3, params={"gate": 7}, resources={"threads": 8})  # two run, one waits
    path = shadow(study, "sbatch", DEADLY_SBATCH.format(sbatch=site.state / "bin/sbatch"))
    driver = study.start(*PROFILE, PATH=path, SBATCH_CLUSTERS="far")
    wait_until((study.scratch / "bin/sbatch.done").exists)
    driver.kill_tree()
    namesake = site.occupy("high")
    assert namesake == site.jobs(study, FAR)[0]["JobId"]

    edit_profile(study, "# slurm_extra: \"'--exclude=node7'\"", "slurm_extra: \"'-M far'\"")
    driver = study.start(*PROFILE)
    study.wait_for_step(7, runs=2)
    wait_until(lambda: study.states() == ["running", "running", "queued"])
    with site.outage(far=True):
        wait_until(lambda: "rlgrid keeps asking" in driver.output)
    study.rlgrid("stop", "A/m/2")
    assert [job["JobState"] for job in site.jobs(study, FAR)] == ["RUNNING"] * 2 + ["CANCELLED"]

    driver.signal_group(signal.SIGINT)
    driver.finish(code=1)
    wait_until(lambda: [job["JobState"] for job in site.jobs(study, FAR)] == ["CANCELLED"] * 3)
    assert site.run("squeue", "-h", "-o", "%i %T") == f"{namesake} RUNNING"
    assert not site.jobs(study)


@pytest.mark.slow
def test_sbatch_chooses_among_clusters_and_the_doctor_asks_the_right_one(study, site):
    study.write(resources={"partition": "short", "runtime": "25min"})  # too long only for `far`
    assert "knows no cluster 'typo'" in study.snakemake(*PROFILE, code=1, SBATCH_CLUSTERS="typo")
    edit_profile(study, "# slurm_extra: \"'--exclude=node7'\"", "slurm_extra: \"'--cluster=far'\"")
    doctor = study.rlgrid("doctor", "--profile", "slurm", code=1)
    assert "PartitionTimeLimit" in doctor and "1 of 6 checks failed" in doctor

    edit_profile(study, "--cluster=far", "--clusters=all")
    actor = {"command": ["sh", "-c", "touch $SLURM_CLUSTER_NAME-$SLURMD_NODENAME"], "count": 2}
    roles = {"learner": {"command": TOY["command"]}, "actor": actor}
    study.write(trainers={"toy": {"roles": roles}}, resources={"nodes": 2})
    with site.changed("low", "state=drain", "state=up"):  # so that only `far` takes the job
        study.snakemake(*PROFILE)
    (folder,) = (folder for folder in study.folders() if (folder / "result.json").exists())
    assert json.loads((folder / "job.json").read_text())["where"]["clusters"] == "far"
    assert (folder / "work/far-n2").exists()
