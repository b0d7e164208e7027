"""Tags and shares, which tell whose a job is."""

import json
import re

import pytest

from harness import REPOSITORY

PROFILE = ("--profile", "profiles/aws-batch")


def uncomment(study, key):
    profile = study.root / "profiles/aws-batch/config.yaml"
    profile.write_text(profile.read_text().replace(f"# {key}:", f"{key}:"))


@pytest.mark.slow
def test_jobs_bear_their_tags_and_share(study, batch):
    batch.fair_share = True
    study.write()
    assert "`aws_share`" in study.snakemake(*PROFILE, code=1)
    uncomment(study, "aws_share")
    uncomment(study, "aws-batch-tags")
    study.snakemake(*PROFILE)
    study.write(seeds=2)
    study.snakemake(*PROFILE, "--aws-batch-tags", "team=a=b", "spot=")

    assert [(j["tags"], j["propagateTags"], j["shareIdentifier"]) for j in batch.jobs.values()] == [
        ({"team": "rl", "project": "demo"}, True, "rl"),
        ({"team": "a=b", "spot": ""}, True, "rl"),
    ]
    policy = re.findall(r"```json(.*?)```", (REPOSITORY / "docs/aws-batch.md").read_text(), re.S)[1]
    assert "batch:TagResource" in json.loads(policy)["Statement"][0]["Action"]


def test_a_tag_without_a_value_is_refused(study):
    output = study.snakemake(*PROFILE, "--aws-batch-tags", "team=rl", "report", code=1)
    assert "aws-batch-tags: 'report' is not of the form KEY=VALUE" in output
