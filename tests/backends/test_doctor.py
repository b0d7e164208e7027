import re
import signal

import pytest

from harness import TOY, wait_until


def lines(output):
    """Return, for each check in the output, whether it has passed and what it says."""
    found = re.findall(r"^(ok|FAILED) +(\S+(?: \S+)*)  +(.*)", output, re.M)
    return {what: (mark == "ok", words) for mark, what, words in found}


def test_each_fault_gets_a_line_that_says_what_to_change(study):
    (study.root / "needy.py").write_text("import json, toy_trainer, absent_package.part")
    trainers = {
        "toy": TOY,
        "needy": {"command": "python {root}/needy.py {seed}"},
        "homeless": TOY | {"python": "absent/bin/python"},
        "foreign": {"command": "absent-program {seed}"},
    }
    models = {name: {"trainer": name} for name in trainers}
    study.write(models=models, trainers=trainers, tracking={"wandb": {"project": "p"}})
    (study.root / "profiles/local-gpu/config.yaml").write_text("default-resources: {gpu: 0}")
    checks = lines(study.rlgrid("doctor", "--profile", "local-gpu", code=1))

    failed = {what: words for what, (passed, words) in checks.items() if not passed}
    assert "cannot import absent_package. Install it" in failed.pop("program of needy")
    assert "no program absent-program" in failed.pop("program of foreign")
    assert "absent/bin/python. Install Python there" in failed.pop("interpreter of homeless")
    assert "trainers.homeless.python" in failed.pop("this machine")
    assert list(failed) == ["W&B"]
    assert {"study folder", "locks", "interpreter of toy", "program of toy"} <= checks.keys()
    assert not study.events("start")
    assert not [*study.folders(), *study.root.glob("results/jobs/*/*")]


def test_on_slurm_it_takes_one_short_job_and_asks_about_the_real_ones(study, slurm):
    long = {"resources": {"partition": "short"}}
    study.write(models={"long": long, "big": {"resources": {"gpus": 1}}}, seeds=3)
    checks = lines(study.rlgrid("doctor", "--profile", "profiles/slurm", code=1))

    (job,) = slurm.jobs(study)
    assert job["TimeLimit"] == "00:10:00" and job["TresPerNode"].endswith("gpu:1")
    assert {what for what, (passed, _) in checks.items() if not passed} == {"resources", "GPU"}
    assert "Change `resources.runtime`" in checks["resources"][1]
    assert "can use 0" in checks["GPU"][1]  # the cluster only pretends to have them


@pytest.mark.slow
def test_a_job_that_says_nothing_is_explained_and_leaves_nothing(study, slurm):
    study.write()
    profile = study.root / "profiles/cluster-generic/config.yaml"
    profile.write_text(profile.read_text().replace("  bsub", "  absent-bsub"))
    assert "command that submits" in study.rlgrid("doctor", "--profile", "cluster-generic", code=1)

    slurm.occupy("high")
    doctor = study.start("doctor", "--profile", "slurm", program="rlgrid")
    wait_until(lambda: "Jobs wait" in doctor.output)
    doctor.signal_group(signal.SIGINT)
    assert "interrupted" in doctor.finish(code=1)
    assert [job["JobState"] for job in slurm.jobs(study)] == ["CANCELLED"]

    doctor = study.start("doctor", "--profile", "slurm", program="rlgrid")
    (job,) = wait_until(lambda: slurm.jobs(study)[1:])
    slurm.run("scontrol", "update", f"job={job['JobId']}", "StdOut=/absent/log")  # as on no mount
    slurm.run("scancel", "--partition=high")
    assert "move it to a shared disk" in lines(doctor.finish(code=1))["study folder"][1]
    assert not [*study.root.glob("results/jobs/*/*"), *study.root.glob("results/.locks/doctor/*")]


@pytest.mark.slow
def test_it_ends_whatever_its_job_waits_for(study, batch):
    def job_check(*options):
        return lines(study.rlgrid("doctor", "--profile", "aws-batch", *options, code=1))["job"][1]

    study.write()
    batch.fails_with = "CannotPullContainerError: dial tcp: i/o timeout"
    assert "`container-image`" in job_check()
    batch.fails_with, batch.paused = None, True
    assert "`--timeout`" in job_check("--timeout", "0.05")
    batch.outage("batch", True)
    assert "out of reach" in job_check()
    assert [job["status"] for job in batch.jobs.values()] == ["FAILED"] * 2


def test_on_batch_it_tries_the_bucket_and_leaves_nothing_there(study, batch):
    study.write()
    checks = lines(study.rlgrid("doctor", "--profile", "aws-batch"))
    assert list(checks) == ["study file", "bucket", "interpreter", "program"]
    assert len(batch.jobs) == 1
    assert not [key for key in batch.objects() if "doctor" in key]

    batch.outage("s3", True, "expired")
    assert "aws sso login" in study.rlgrid("doctor", "--profile", "aws-batch", code=1)
    batch.outage("s3", False)
    profile = study.root / "profiles/aws-batch/config.yaml"
    profile.write_text(profile.read_text().replace(batch.bucket, "no-such-bucket"))
    assert "bucket" in lines(study.rlgrid("doctor", "--profile", "aws-batch", code=1))["set-up"][1]
