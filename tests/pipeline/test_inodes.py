"""What a finished run leaves, since clusters have quotas of files."""

import os
import re

import pytest

from harness import REPOSITORY

RECORDS = {"run.json", "attempts.json", "reads.json", "trained", "result.json", "curve.csv"}
OURS = RECORDS | {".", "logs", "logs/attempt-1.log", "work"}
TRAINERS = {"work/metrics.jsonl", "work/checkpoint"}
FOR_SECRETS = {"logs/attempt-1.shown"}  # the tests' environment holds keys
LOCK = 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "more"), [("Locally", set()), ("On Slurm", {"job.json", "logs/slurm-JOB.log"})]
)
def test_a_finished_run_leaves_what_the_docs_count(study, request, where, more):
    def count_after(seeds):
        study.write(seeds=seeds)
        study.snakemake(*(["--profile", "profiles/slurm"] if more else []))
        everything = {*study.root.glob("results/**/*"), *study.root.glob(".snakemake/**/*")}
        everything -= set(study.root.glob("results/reports/**/*"))  # more seeds get more figures
        return sum(not path.name.endswith(".snakemake.log") for path in everything)  # one a call

    if more:
        request.getfixturevalue("slurm")
    before, after = count_after(1), count_after(2)
    folder = study.folders()[1]
    names = (os.path.relpath(path, folder) for path in [folder, *folder.rglob("*")])
    left = {re.sub(r"slurm-\d+", "slurm-JOB", name) for name in names}
    assert left == OURS | more | TRAINERS | FOR_SECRETS
    assert after - before == len(left) + LOCK
    assert (
        f"| {where} | {len(OURS | more) + LOCK} |"
        in (REPOSITORY / "docs/run-folder.md").read_text()
    )
