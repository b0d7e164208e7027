import json

import hill
import pytest

from harness import StudyFolder


@pytest.mark.slow
def test_trials_share_jobs_and_decide_the_same(study, slurm, tmp_path):
    alone = StudyFolder(tmp_path / "alone")
    hill.write(alone)
    alone.snakemake("--cores", "4")

    hill.write(study, resources={"gpus": 1, "runs_per_gpu": 2, "runs_per_job": 8})
    study.snakemake("--profile", "profiles/slurm", "--retries", "0")
    assert hill.trials(study) == hill.trials(alone)
    assert study.scores() == alone.scores()
    plans = study.root.glob("results/jobs/packs/*/run.json")
    assert max(len(json.loads(plan.read_text())["units"]) for plan in plans) > 2
    assert len(slurm.jobs(study)) < len(study.events("start"))
