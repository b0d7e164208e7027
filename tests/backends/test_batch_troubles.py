"""Outages, which use no retry, and refusals, which name the setting to change."""

import json
import re
import time

import pytest
from botocore.exceptions import TokenRetrievalError

from batch_service import ARN, REGION
from harness import REPOSITORY, TOY_CURVE, wait_until
from rlgrid.backends.batch import ownership, queue, reasons
from rlgrid.backends.batch.aws import Store, client, reaching_aws
from rlgrid.backends.batch.executor import DEFINITIONS
from rlgrid.backends.queues import Refused, Unreachable
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Job

PROFILE = ("--profile", "profiles/aws-batch")
RATE_LIMIT = "toomanyrequests: You have reached your unauthenticated pull rate limit."
NO_RETRY = (*PROFILE, "--retries", "0")


def edit_profile(study, old, new):
    profile = study.root / "profiles/aws-batch/config.yaml"
    profile.write_text(re.sub(old, new, profile.read_text()))


def keys_from_file(environ, path, key):
    environ |= {"AWS_ACCESS_KEY_ID": "", "AWS_SHARED_CREDENTIALS_FILE": str(path)}
    path.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=dummy\n")


def job_log(batch, index):
    logs = [batch.folder / f"{job_id}.log" for job_id in batch.containers]
    return logs[index].read_text() if len(logs) > index else ""


@pytest.mark.slow
def test_a_run_sits_out_every_outage_without_a_retry_or_a_second_job(study, batch, tmp_path):
    study.write(params={"gate": 7})
    batch.bad_keys["old"], batch.lost_answers = "expired", 1
    keys_from_file(study.environ, tmp_path / "ours", "old")
    keys_from_file(batch.container_environ, tmp_path / "jobs", "old")
    batch.outage("batch", True, "throttled")
    driver = study.start(*NO_RETRY)
    wait_until(lambda: "aws sso login" in driver.output)
    assert "aws sso login" in study.rlgrid("status")

    keys_from_file(study.environ, tmp_path / "ours", "new")
    wait_until(lambda: "TooManyRequests" in driver.output)
    batch.outage("batch", False)
    wait_until(lambda: "have expired" in job_log(batch, 0))
    keys_from_file(batch.container_environ, tmp_path / "jobs", "new")
    study.wait_for("start")

    batch.outage("s3", True)
    study.open_gate()
    study.wait_for("end")
    wait_until(lambda: "ServiceUnavailable" in job_log(batch, 0))
    batch.outage("s3", False)
    driver.finish()
    assert (len(batch.jobs), study.curve()) == (1, TOY_CURVE)

    policies = re.findall(r"```json(.*?)```", (REPOSITORY / "docs/aws-batch.md").read_text(), re.S)
    allowed = json.dumps(json.loads(policies[-1])).lower()
    assert all(f'"batch:{call}"' in allowed for call in batch.calls)
    assert f"job-definition/{DEFINITIONS}*" in allowed


@pytest.mark.slow
def test_an_outage_that_outlasts_jobs_uses_no_retry(study, batch):
    study.write(params={"gate": 7}, resources={"runtime": "1min"})
    batch.paused = True
    driver = study.start(*NO_RETRY)
    wait_until(lambda: batch.jobs)
    batch.outage("s3", True)
    batch.resume()
    (first,) = batch.jobs.values()
    wait_until(lambda: first["status"] == "FAILED")
    batch.outage("s3", False)

    study.wait_for("start")
    batch.outage("s3", True)
    study.open_gate()
    study.wait_for("end")
    wait_until(lambda: job_log(batch, 1).count("ServiceUnavailable") > 1)
    _, second = batch.jobs.values()
    batch.time_out(second["jobId"])
    wait_until(lambda: second["status"] == "FAILED")
    batch.outage("s3", False)
    assert driver.finish().count("could not reach S3") == 2
    assert (len(batch.jobs), study.curve()) == (3, TOY_CURVE)


def test_a_job_says_why_it_waits_and_fails_if_it_can_never_start(study, batch):
    study.write()
    batch.paused = True
    driver = study.start(*PROFILE)
    (job,) = wait_until(lambda: list(batch.jobs.values()))
    job["statusReason"] = "CAPACITY:INSUFFICIENT_INSTANCE_CAPACITY - Service cannot fulfill it"
    wait_until(lambda: "INSUFFICIENT_INSTANCE_CAPACITY" in driver.output)
    assert "INSUFFICIENT_INSTANCE_CAPACITY" in study.rlgrid("status")

    job["statusReason"] = "MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT - It cannot be met."
    assert "`resources.threads`" in driver.finish(code=1)
    assert [job["status"] for job in batch.jobs.values()] == ["FAILED"]
    assert study.states() == ["failed"]


def test_a_named_job_definition_needs_no_role_or_image_and_stays(study, batch):
    mine = {"jobDefinitionName": "mine", "containerProperties": {"image": "my-image"}}
    batch.registerjobdefinition(mine)
    edit_profile(study, "# aws_job_definition: .*", "aws_job_definition: \"'mine'\"")
    edit_profile(study, "(job-role|container-image): .*", r"\1: FILL-IN")
    study.write(seeds=2, resources={"threads": 3})

    batch.bad_keys["roles"], batch.container_environ["AWS_ACCESS_KEY_ID"] = "denied", "roles"
    assert "`aws-batch-job-role`" in study.snakemake(*PROFILE, "--config", "seeds=1", code=1)
    (job,) = batch.jobs.values()
    assert job["jobDefinition"] == f"{ARN}:job-definition/mine:1"
    assert {"type": "VCPU", "value": "3"} in job["container"]["resourceRequirements"]

    batch.bad_keys.clear()
    study.snakemake(*PROFILE)
    assert (study.scores(), len(batch.definitions), batch.deregistered) == ([10, 11], 1, [])


def test_a_wrong_queue_is_tried_once(study, batch):
    edit_profile(study, "job-queue: queue", "job-queue: misspelt")
    study.write(seeds=3)
    assert "`aws-batch-job-queue`" in study.snakemake(*PROFILE, code=1)
    assert batch.calls.count("submitjob") == 1
    assert batch.deregistered == list(batch.definitions)


def test_errors_that_cannot_pass_name_the_profiles_key(batch_here):
    def refusal(call):
        with pytest.raises(Refused) as raised, reaching_aws():
            call()
        return re.search(r"profile's `(.*?)`", str(raised.value))[1]

    def submit():
        client("batch", REGION).submit_job(jobName="a", jobQueue="queue", jobDefinition="none")

    def upload():
        store.s3.upload_file(__file__, **store.at("file"))

    store = Store("s3://no-such-bucket", REGION)
    assert refusal(upload) == "default-storage-prefix"
    assert refusal(lambda: Store("s3://a b", REGION).paths("runs")) == "default-storage-prefix"
    assert refusal(lambda: client("s3", "eu west")) == "aws-batch-region"
    assert refusal(submit) == "aws_job_definition"
    secrets = client("secretsmanager", REGION)
    assert refusal(lambda: secrets.get_secret_value(SecretId="none")) == "aws_secret"
    batch_here.outage("batch", True, "denied")
    assert refusal(submit) == "aws-batch-job-queue"


@pytest.mark.parametrize(
    "error",
    [
        TokenRetrievalError(provider="sso", error_msg="Token has expired and refresh failed"),
        RuntimeError(
            "Credentials were refreshed, but the refreshed credentials are still expired."
        ),
    ],
)
def test_a_login_that_has_run_out_is_an_outage(error):
    with pytest.raises(Unreachable, match="aws sso login"), reaching_aws():
        raise error


def test_a_network_that_is_down_is_an_outage():
    with pytest.raises(Unreachable, match=r"127\.0\.0\.1 is out of reach"), reaching_aws():
        client("batch", "us-east-2", tries=1).describe_jobs(jobs=["id"])


@pytest.mark.parametrize(
    ("reason", "code", "verdict", "words"),
    [
        ("ECS was unable to assume the role 'arn'", None, "refused", "aws-batch-job-role"),
        ("CannotPullContainerError: manifest unknown", None, "refused", "container-image"),
        ("CannotPullContainerError: dial tcp: i/o timeout", None, "failed", "If that lasts"),
        (f"CannotPullContainerError: {RATE_LIMIT}", None, "failed", "If that lasts"),
        ("CannotPullContainerError: pull image manifest: 429", None, "failed", "If that lasts"),
        ("Job attempt duration exceeded timeout", 75, "interrupted", "If that lasts"),
        ("Essential container in task exited", 78, "refused", "aws_secret"),
        ("Canceled due to reason: MISCONFIGURATION:JOB_RESOURCE_REQUIREMENT", 0, "refused", "mem"),
    ],
)
def test_how_a_job_ended(reason, code, verdict, words):
    details = {"statusReason": reason, "container": {"exitCode": code}}
    explanation, actual, fault = reasons.ending(details)
    assert (actual, words in explanation) == (verdict, True)
    assert fault == (None if verdict == "refused" else "machine")


def test_a_job_that_is_not_listed_is_dead_only_if_it_is_old_and_stays_so(batch_here, tmp_path):
    def states(count=1, **where):
        where |= {"url": "s3://b", "region": REGION, "owner": ownership.become_owner(tmp_path)}
        jobs = {RunFolder(tmp_path, f"A/m/{n}"): Job("", str(n), where) for n in range(count)}
        return {seen.state for seen in queue.look(jobs).values()}

    assert states(sent=str(time.time())) == {"queued"}
    assert states(sent=str(time.time() - 3600)) == {"ended"}
    batch_here.jobs |= {str(n): {"jobId": str(n), "status": "STARTING"} for n in range(250)}
    batch_here.empty_answers = 1
    assert states(250, sent="0") == {"queued"}


def test_a_job_that_was_never_submitted_needs_no_aws(tmp_path):
    folder, job = RunFolder(tmp_path, "A/m/0"), Job("aws-batch")
    assert queue.look({folder: job})[folder].state == "ended"
    for act in (queue.stop, queue.cancel):
        act({folder: job})
    queue.fetch(folder, job, ended=True)
    queue.forget(folder, job)
