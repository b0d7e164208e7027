"""Other clusters, partitions that change, profiles that say little, and those who watch."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from harness import BIN, TOY, wait_until
from rlgrid.backends.slurm import sbatch
from slurm_cluster import SlurmCluster, has_cgroups, missing

PROFILE = ("--profile", "profiles/slurm", "--retries", "0")
FAR = "--clusters=far"
# It submits, and the driver is gone before it hears of that.
DEADLY_SBATCH = '#!/bin/sh\n{sbatch} "$@" > /dev/null\ntouch "$0.done"\nsleep 600\n'


def edit_profile(study, old, new):
    profile = study.root / "profiles/slurm/config.yaml"
    assert old in profile.read_text()
    profile.write_text(profile.read_text().replace(old, new))


def before_the_rules(study, code):
    snakefile = study.root / "Snakefile"
    snakefile.write_text(f"{code}\n{snakefile.read_text()}")


def shadow(study, program, script):
    """Return a PATH on which the script replaces the program."""
    (folder := study.scratch / "bin").mkdir()
    (folder / program).write_text(script)
    (folder / program).chmod(0o755)
    return f"{folder}:{study.environ['PATH']}"


@pytest.fixture(scope="module")
def two_clusters(require):
    require(not (reason := missing("slurmdbd", "mariadbd")), reason)
    cluster = SlurmCluster(accounting=True, far=True)
    yield cluster
    cluster.stop()


@pytest.fixture
def site(study, two_clusters):
    two_clusters.fill_in(study)
    yield two_clusters
    study.close()
    two_clusters.clear()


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
    with changed(site, "low", "state=drain", "state=up"):  # so that only `far` takes the job
        study.snakemake(*PROFILE)
    (folder,) = (folder for folder in study.folders() if (folder / "result.json").exists())
    assert json.loads((folder / "job.json").read_text())["where"]["clusters"] == "far"
    assert (folder / "work/far-n2").exists()


@contextmanager
def changed(slurm, partition, setting, usual):
    slurm.run("scontrol", "update", f"partition={partition}", setting)
    try:
        yield
    finally:
        slurm.run("scontrol", "update", f"partition={partition}", usual)


def outlast(study, driver, words):
    """Wait until the driver has printed the words, and has had time to give up."""
    wait_until(lambda: words in driver.output or driver.process.poll())
    calls = study.scratch / "bin/squeue.calls"
    enough = len(calls.read_text().splitlines()) + 2
    wait_until(lambda: len(calls.read_text().splitlines()) >= enough or driver.process.poll())
    assert driver.process.poll() is None, driver.output


def counting_squeue(study, slurm):
    script = f'#!/bin/sh\ndate +%s.%N >> "$0.calls"\nexec {slurm.state}/bin/squeue "$@"\n'
    return shadow(study, "squeue", script)


@pytest.mark.slow
def test_jobs_that_could_start_outlast_a_change_of_their_partition(study, slurm):
    study.write(models={"any": {}, "picky": {"resources": {"constraint": "fast"}}})
    intruder, path = slurm.occupy("high"), counting_squeue(study, slurm)
    driver = study.start(*PROFILE, PATH=path)
    wait_until(lambda: len(slurm.jobs(study)) == 2 and "Jobs wait" in driver.output)
    with changed(slurm, "low", "Nodes=", "Nodes=n1,n2"):
        outlast(study, driver, "(PartitionConfig)")
    with changed(slurm, "low", "MaxTime=10", "MaxTime=UNLIMITED"):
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
    with changed(slurm, "low", "Nodes=n2", "Nodes=n1,n2"):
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
def test_the_doctor_follows_a_job_whose_sbatch_never_answers(study, slurm):
    study.write()
    before_the_rules(study, "from rlgrid.backends.slurm import queue\nqueue.ANSWER_SECONDS = 3")
    real = f'{slurm.state}/bin/sbatch "$@"'
    mute = f'#!/bin/sh\ncase "$*" in *--test-only*) exec {real};; esac\n'
    mute += f"{real} >/dev/null\nexec sleep 60\n"
    output = study.rlgrid("doctor", "--profile", "slurm", PATH=shadow(study, "sbatch", mute))
    assert "All is ready" in output and len(slurm.jobs(study)) == 1


@pytest.mark.slow
def test_a_lasting_change_is_met_by_new_resources_and_what_never_fitted_fails(study, slurm):
    study.write()
    intruder = slurm.occupy("high")
    driver = study.start(*PROFILE)
    wait_until(lambda: "Jobs wait" in driver.output)
    driver.kill_tree()
    slurm.run("scontrol", "update", "partition=low", "MaxNodes=1")
    with changed(slurm, "low", "MaxTime=10", "MaxTime=UNLIMITED"):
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("state", "words"),
    [("drain", "takes no job for now"), ("down", "its partition is down"), ("up", "`--timeout`")],
)
def test_the_doctor_ends_though_its_job_never_starts(study, slurm, state, words):
    study.write()
    slurm.occupy("high")
    with changed(slurm, "low", f"state={state}", "state=up"):
        output = study.rlgrid("doctor", "--profile", "slurm", "--timeout", "0.1", code=1)
    assert words in output.splitlines()[-2]
    assert all(job["JobState"] == "CANCELLED" for job in slurm.jobs(study))


@pytest.mark.slow
@pytest.mark.parametrize("line", ["", "mem_mb: null"])
def test_without_a_memory_in_the_profile_the_clusters_default_holds(study, slurm, line):
    edit_profile(study, "mem_mb: 4096", line)
    models = {"plain": {}} | ({"big": {"resources": {"mem": "1GB"}}} if line else {})
    study.write(models=models)
    study.snakemake(*PROFILE)
    asked = {job["JobName"].split("/")[1]: job["MinMemoryNode"] for job in slurm.jobs(study)}
    assert asked == {name: {"plain": "0", "big": "1G"}[name] for name in models}


@pytest.mark.slow
@pytest.mark.parametrize(("command", "pause"), [("status --watch", 2), ("logs --follow A/m/0", 6)])
def test_who_watches_asks_no_more_often_than_the_driver(study, slurm, command, pause):
    study.write()
    slurm.occupy("high")
    driver = study.start(*PROFILE, "--seconds-between-status-checks", str(pause))
    wait_until(lambda: slurm.jobs(study))
    driver.kill_tree()

    environ = os.environ | {"PATH": counting_squeue(study, slurm), "TERM": "xterm"}
    calls, (ours, theirs) = study.scratch / "bin/squeue.calls", pty.openpty()
    calls.touch()
    os.set_blocking(ours, False)

    def two_calls():
        with suppress(BlockingIOError):
            os.read(ours, 2**16)
        return len(times := calls.read_text().split()) >= 2 and list(map(float, times))

    watcher = subprocess.Popen(
        [BIN / "rlgrid", *command.split()], cwd=study.root, env=environ, stdout=theirs
    )
    try:
        first, second, *_ = wait_until(two_calls)
    finally:
        watcher.kill()
        watcher.wait()
        os.close(ours)
        os.close(theirs)
    assert second - first >= pause


@pytest.fixture
def confined(study, require):
    require(not (reason := missing()), reason)
    if not has_cgroups():
        pytest.skip("this test needs cgroups of version 1 to write to")
    cluster = SlurmCluster(cgroups=True)
    cluster.fill_in(study)
    yield cluster
    study.close()
    cluster.stop()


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


REWORDING = """
import snakemake.workflow

def reworded(error, *_, really=snakemake.workflow.WorkflowError.__init__, **__):
    really(error, "Other words.")

snakemake.workflow.WorkflowError.__init__ = reworded
"""


def test_a_failed_run_is_summed_up_whatever_snakemake_calls_that(study):
    before_the_rules(study, REWORDING)
    study.write(params={"crash_at": 0})
    output = study.snakemake("--retries", "0", code=1)
    assert "0 of 1 runs finished" in output and "Other words" not in output
