"""What it costs to observe what a run reads, and to have much data in the project."""

import os
import resource
import subprocess
import time
from contextlib import chdir
from statistics import median

from measuring import SNAKEMAKE, measure, study_of, table
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.runner.processes.launch import auxiliary_launch
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.records import Attempt
from rlgrid.study import load_study
from rlgrid.watch.clashes import clash
from rlgrid.watch.watch import ReadsRecorder, Watch

from harness import StudyFolder  # isort: skip (measuring finds tests/)

SCRIPT = """
import json, pathlib, sys
for file in pathlib.Path(sys.argv[1]).glob("*.npy"):
    file.open("rb").read(8)
print(json.dumps({"step": 1, "return": 1}), file=open("metrics.jsonl", "w"))
"""
OWN = {"steps": 1, "trainers": {"toy": {"command": "python {root}/train.py {root}/data {seed}"}}}
PPO = {"trainer": "sb3", "envs": ["CartPole-v1"], "models": ["ppo"], "steps": 30_000}


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def attempts(study: StudyFolder, count: int) -> list[float]:
    """The median CPU seconds of a plain attempt and of an observed one, which take turns."""
    with chdir(study.root):
        wanted = WantedRuns(load_study(), study.root, trains=True)
    wanted.worktree.draft.save()
    (run,), costs = wanted.current.runs, ([], [])
    for number in range(2 * count):
        (folder := RunFolder(study.root, f"{run.id}{number}")).write_run(run)
        folder.work.mkdir()
        began, watch = cpu_seconds(), Watch(run, [folder]) if number % 2 else None
        launch = auxiliary_launch(run, folder, watch, run.trainer["command"], {}, "token")
        start = {"cwd": launch.cwd, "env": launch.environ, "stdout": subprocess.DEVNULL}
        if watch:
            with ReadsRecorder(run, [folder], Attempt(1, "", "", {})).while_running():
                subprocess.run(launch.command, check=True, **start)
                clash(run, folder)
        else:
            subprocess.run(launch.command, check=True, **start)
        costs[number % 2].append(cpu_seconds() - began)
    return list(map(median, costs))


rows = []
for name, settings, count in [
    ("A script that does nothing", OWN, 200),
    ("PPO on CartPole", PPO, 7),
]:
    with study_of(**settings) as study:
        (study.root / "train.py").write_text(SCRIPT)
        plain, observed = attempts(study, count)
        rows.append([name, 1000 * plain, 1000 * (observed - plain), f"{observed / plain:.3f}"])
table("One attempt, with the runner's part", ["Trainer", "CPU ms", "Added", "Ratio"], rows)

rows = []
for files, gigabytes in [(0, 0), (1, 50), (5_000, 50)]:
    with study_of(**OWN) as study:
        (study.root / "train.py").write_text(SCRIPT)
        (study.root / "data").mkdir()
        for number in range(files):  # holes, which a disk need not hold
            (path := study.root / f"data/{number}.npy").touch()
            os.truncate(path, gigabytes * 10**9 // files)
        time.sleep(1)
        calls = [[SNAKEMAKE], [SNAKEMAKE], [SNAKEMAKE.with_name("rlgrid"), "status"]]
        rows.append(
            [f"{gigabytes} GB in {files:,}", *(measure(*c, cwd=study.root).wall for c in calls)]
        )
table(
    "Wall seconds, with data that the run reads",
    ["Files", "First call", "Next call", "status"],
    rows,
)
