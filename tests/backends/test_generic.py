"""Snakemake's cluster-generic executor, submitting to the real Slurm as it would to LSF or PBS."""

import subprocess

from harness import TOY_CURVE

GENERIC = [
    *("--executor", "cluster-generic", "--jobs", "4", "--seconds-between-status-checks", "1"),
    *("--cluster-generic-submit-cmd", "sbatch --parsable --output /dev/null -c {threads}"),
]


def test_runs_train_survive_a_signal_and_show_their_errors(study, slurm):
    study.write(models={"m": {"params": {"gate": 7}}, "bad": {"params": {"crash_at": 0}}})
    call = study.start(*GENERIC, "--retries", "1")
    study.wait_for_step(7)
    (job,) = [start["SLURM_JOB_ID"] for start in study.events("start") if "/m/" in start["run"]]
    study.write(models="another")  # a job reads only its run.json
    subprocess.run(["scancel", "--full", "--signal=TERM", job], env=slurm.environ, check=True)
    study.wait_for("saved")
    study.open_gate()
    assert "the toy broke" in call.finish(code=1)
    assert [row["state"] for row in study.table()] == ["finished", "failed"]
    assert study.curve() == TOY_CURVE
    assert [start["step"] for start in study.events("start") if "/m/" in start["run"]] == [0, 7]


def test_an_executor_without_a_shared_disk_is_refused(study):
    study.write()
    arguments = [*GENERIC, "--shared-fs-usage", "input-output", "persistence"]
    assert "shares the study folder" in study.snakemake(*arguments, code=1)
    assert study.folders() == []
