"""What real sites add: outages, limits, accounting, shared runs and drivers that are jobs."""

import os
import shlex
import shutil
import signal

import pytest
from slurm_helpers import PROFILE

from harness import BIN, TOY, StudyFolder, wait_until
from rlgrid.backends.slurm import reasons
from rlgrid.backends.slurm.executor import sbatch_request
from slurm_cluster import SlurmCluster, missing

SLOW_PLAYER = 'until [ -e "$0/go" ]; do sleep 0.1; done'


@pytest.mark.parametrize(
    ("answer", "key"),
    [
        ("Batch job submission failed: Invalid qos specification", "qos"),
        ("Invalid account or account/partition combination specified", "account"),
        ("Invalid generic resource (gres) specification", "gpus"),
        ("Memory specification can not be satisfied\nRequested node configuration", "mem"),
        ("QOSMaxCpuPerJobLimit\nJob violates accounting/QOS policy (size and/or time)", "threads"),
        ("Requested time limit is invalid (missing or exceeds some limit)", "runtime"),
        ("No partition specified or system default partition", "partition"),
        ("Invalid Trackable RESource (TRES) specification", "gpus"),
        ("QOSMaxSubmitJobPerUserLimit\nJob violates accounting/QOS policy", None),
        ("Required partition not available (inactive or drain)", None),
        ("Unable to contact slurm controller (connect failure)", None),
        ("The cluster is in maintenance until noon", None),
    ],
)
def test_only_a_known_refusal_is_final_and_it_names_its_key(answer, key):
    words, final = reasons.refusal("\n".join(f"sbatch: error: {x}" for x in answer.splitlines()))
    assert final == bool(key)
    assert not key or f"Change `resources.{key}`" in words


@pytest.mark.parametrize(
    ("reason", "partitions", "for_ever"),
    [
        ("QOSMaxWallDurationPerJobLimit", "gpu", True),
        ("PartitionTimeLimit", "short,long", False),
        ("QOSMaxGRESPerUser", "gpu", False),
        ("InvalidAccount", "gpu", False),
    ],
)
def test_only_some_waits_never_end(reason, partitions, for_ever):
    assert reasons.waiting(reason, partitions)[1] == for_ever


def test_a_drained_partition_and_a_stopped_controller_hold_up_nothing_else(study, slurm):
    drained = {"resources": {"partition": "fragile"}}
    study.write(models={"held": drained, "free": {"params": {"gate": 7}}})
    slurm.run("scontrol", "update", "partition=fragile", "state=drain")
    try:
        driver = study.start(*PROFILE)
        study.wait_for_step(7)
        waits = "1 run waits: sbatch takes no job for now: Required"
        wait_until(lambda: waits in study.rlgrid("status"))  # not during a call of sbatch
    finally:
        with slurm.outage():  # which also opens the partition again
            study.open_gate()
            wait_until(lambda: "rlgrid keeps asking" in driver.output)
    assert "use no retry" in driver.finish()
    assert len(slurm.jobs(study)) == len(study.events("start")) == 2


def test_a_slice_of_a_gpu_is_asked_for_by_its_name():
    _, flags = sbatch_request({"_cores": 1, "gpu": 1, "gpu_model": "1g.10gb"}, stop_timeout=1)
    assert "--gres=gpu:1g.10gb:1" in flags


def gatekeeper(study, slurm, test, answer):
    """An sbatch that gives the answer whenever the shell's test holds."""
    (sbatch := study.scratch / "sbatch").write_text(
        f'#!/bin/sh\nif {test}; then echo "sbatch: error: {answer}" >&2; exit 1; fi\n'
        f'exec {slurm.state}/bin/sbatch "$@"\n'
    )
    sbatch.chmod(0o755)
    study.environ["PATH"] = f"{study.scratch}:{study.environ['PATH']}"


def test_what_a_dead_driver_was_told_is_forgotten_by_any_other(study, slurm):
    gatekeeper(study, slurm, 'echo "$@" | grep -q /m/', "The cluster is in maintenance")
    study.write()
    study.write("other.yaml", name="other", models=["n"], params={"gate": 7})
    driver = study.start(*PROFILE)
    wait_until(lambda: study.status()[0]["waits"])
    driver.kill_tree()
    study.start("--configfile", "other.yaml")
    study.wait_for_step(7)
    assert not study.status()[0]["waits"]


def test_a_refusal_holds_neither_after_a_retry_nor_for_what_was_accepted(study, slurm):
    while_unknown = '[ -e unknown ] && echo "$@" | grep -q /a/'
    gatekeeper(study, slurm, while_unknown, "Invalid qos specification")
    late = {"resources": {"threads": 2}, "params": {"gate": 7}}
    study.write(models={"a": late, "b": {"params": {"gate": 7}}})
    (study.root / "unknown").touch()
    driver = study.start(*PROFILE)
    wait_until(lambda: "Change `resources.qos`" in driver.output)
    (study.root / "unknown").unlink()
    study.rlgrid("retry", "A/a/0")
    study.wait_for_step(7, runs=2)

    (study.root / "unknown").touch()
    slurm.run("scancel", "--batch", "--signal=USR1", slurm.jobs(study)[-1]["JobId"])
    wait_until(lambda: "takes no job for now: Invalid qos" in driver.output)
    study.rlgrid("stop", "A/a/0")
    wait_until(lambda: not study.status()[0]["waits"])
    (study.root / "unknown").unlink()
    study.rlgrid("retry", "A/a/0")
    study.open_gate()
    driver.finish()


def test_an_adopted_job_that_can_never_start_gives_way_to_the_corrected_one(study, slurm):
    study.write(resources={"partition": "short", "runtime": "1h"})
    driver = study.start(*PROFILE, "--seconds-between-status-checks", "600")
    wait_until(lambda: [job["Reason"] for job in slurm.jobs(study)] == ["PartitionTimeLimit"])
    driver.kill_tree()

    study.write(resources={"partition": "short", "runtime": "20m"})
    study.snakemake(*PROFILE)
    assert [job["JobState"] for job in slurm.jobs(study)] == ["CANCELLED", "COMPLETED"]


@pytest.mark.slow
def test_a_hold_takes_back_jobs_that_were_put_off_and_spares_an_evaluation(study, slurm):
    trainer = TOY | {"evaluate": ["sh", "-c", SLOW_PLAYER, "{root}", "{episodes}", "{output}"]}
    trainers = dict.fromkeys(["toy", "good"], trainer | {"files": ["checkpoint"]})
    models = {"good": {"trainer": "good"}}
    study.write(trainers=trainers, models=models)
    study.snakemake()

    gatekeeper(study, slurm, 'echo "$@" | grep -q /later/', "QOSMaxSubmitJobPerUserLimit")
    models |= {f"m{n}": {"params": {"crash_at": 0, "n": n}} for n in range(8)}
    models["later"] = {"resources": {"threads": 2}}
    evaluations = {"final": {"episodes": 1}}
    study.write(trainers=trainers, models=models, evaluations=evaluations)
    driver = study.start(*PROFILE)
    wait_until(lambda: study.status()[-1]["error"] == "it was held back" or driver.process.poll())
    assert "RUNNING" in [job["JobState"] for job in slurm.jobs(study) if "/good/" in job["JobName"]]
    study.open_gate()
    assert "all broke before their first step" in driver.finish(code=1)


def test_a_job_is_spared_by_a_copy_of_its_folder_and_by_another_studys_ctrl_c(study, slurm):
    study.write(params={"gate": 7})
    study.write("other.yaml", name="other", params={"gate": 7})
    first = study.start(*PROFILE)
    study.wait_for_step(7)
    second = study.start(*PROFILE, "--configfile", "other.yaml")
    wait_until(lambda: '"other"' in (study.folders()[0] / "job.json").read_text())
    first.signal_group(signal.SIGINT)
    assert "Jobs go on for the study other" in first.finish(code=1)

    copy = StudyFolder(study.root.with_name("copy"))
    drafts = shutil.ignore_patterns(".*.tmp")  # the live job's, which come and go
    shutil.copytree(study.root, copy.root, symlinks=True, ignore=drafts, dirs_exist_ok=True)
    copy.environ |= slurm.environ
    copy.open_gate()
    copy.snakemake(*PROFILE, "--configfile", "other.yaml")
    assert len(slurm.jobs(copy)) == 1

    study.open_gate()
    second.finish()
    assert [job["JobState"] for job in slurm.jobs(study)] == ["COMPLETED"]
    assert len(study.events("start")) == 1


@pytest.mark.slow
def test_the_driver_may_itself_be_a_job(study, slurm):
    study.write(resources={"threads": 2})
    call = shlex.join([str(BIN / "snakemake"), *PROFILE])
    # Inside the job, only SLURM_CONF leads to the cluster.
    flags = ["--wait", "--mem-per-cpu=500", "--gres=gpu:1", "--output=driver.log"]
    slurm.run("sbatch", *flags, f"--chdir={study.root}", f"--wrap=PATH={os.defpath} {call}")

    assert "1 of 1 runs finished" in (study.root / "driver.log").read_text()
    driver, job = slurm.jobs(study)
    (start,) = study.events("start")
    assert start["SLURM_JOB_ID"] == job["JobId"] != driver["JobId"]
    assert (start["CUDA_VISIBLE_DEVICES"], start["OMP_NUM_THREADS"]) == ("", "2")


@pytest.fixture
def site(study, require):
    require(not (reason := missing("slurmdbd", "mariadbd")), reason)
    with SlurmCluster(accounting=True) as cluster, cluster.serving(study):
        yield cluster


@pytest.mark.slow
def test_accounts_and_the_limits_of_a_qos(study, site):
    for name, *limits in [
        ("few", "MaxSubmitJobsPerUser=2", "MaxJobsPerUser=1"),
        ("brief", "MaxWall=30"),
        ("strict", "MaxTRESPerJob=cpu=1", "Flags=DenyOnLimit"),
    ]:
        site.run("sacctmgr", "-i", "add", "qos", name, *limits)
    site.run("sacctmgr", "-i", "modify", "user", "root", "set", "qos+=few,brief,strict")
    asked = {
        "few": {"qos": "few"},
        "brief": {"qos": "brief"},
        "strict": {"qos": "strict", "threads": 2},
        "stranger": {"account": "other"},
    }
    models = {name: {"resources": {"account": "lab"} | own} for name, own in asked.items()}
    study.write(models=models, seeds=3, params={"gate": 7})
    doctor = study.rlgrid("doctor", "--profile", "slurm", "--config", "models=strict", code=1)
    assert "Change `resources.threads`" in doctor

    driver = study.start(*PROFILE)
    for words in ("(QOSMaxJobsPerUserLimit)", "QOSMaxSubmitJobPerUserLimit"):
        wait_until(lambda words=words: words in driver.output)
    study.open_gate()
    driver.finish(code=1)
    errors = [run["error"] for run in study.status()]
    assert errors[::4] == [None] * 3
    for index, key in enumerate(["runtime", "threads", "account"], 1):
        assert all(f"Change `resources.{key}`" in error for error in errors[index::4])
    billed = site.run("sacct", "-nXP", "--qos=few", "--format=account,state")
    assert billed.split() == ["lab|COMPLETED"] * 3
