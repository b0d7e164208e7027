"""Packs beside a job for each run, on the test cluster: two nodes of 8 cores, and one GPU."""

import argparse
import json
import os
import sys
from contextlib import ExitStack

from measuring import NO_OP, NO_OP_STUDY, SNAKEMAKE, measure, scratch, study_of, table

# isort: off
import conftest  # noqa: F401 (it points every client at loopback)
from slurm_cluster import SlurmCluster, missing

# Its own wait would poll sacct, which a cluster without accounting lacks.
SUBMITIT = f"""
import pathlib, subprocess, sys, time, submitit
def task(seed):
    folder = pathlib.Path("runs", str(seed))
    folder.mkdir(parents=True)
    subprocess.run(["sh", "-c", {NO_OP!r}], cwd=folder, check=True)
executor = submitit.SlurmExecutor("logs")
executor.update_parameters(time=240, mem="4GB", cpus_per_task=1, array_parallelism=200)
waiting = executor.map_array(task, range(int(sys.argv[1])))
while waiting := [job for job in waiting if not job.paths.result_pickle.exists()]:
    time.sleep(1)
"""


def through_rlgrid(cluster: SlurmCluster, runs: int, **settings: object) -> list[object]:
    with study_of(**NO_OP_STUDY | settings, seeds=runs) as study:
        cluster.fill_in(study)
        wall = measure(SNAKEMAKE, "--profile", "profiles/slurm", cwd=study.root).wall
        assert study.scores() == [1] * runs
        records = study.root.glob("results/runs/*/*/*/job.json")
        jobs = {json.loads(record.read_text())["id"] for record in records}
    return [len(jobs), wall, os.getloadavg()[0]]


def through_submitit(runs: int) -> list[object]:
    with scratch() as folder:
        (folder / "launch.py").write_text(SUBMITIT)
        wall = measure(sys.executable, "launch.py", str(runs), cwd=folder).wall
        assert len(list(folder.glob("runs/*/metrics.jsonl"))) == runs
    return [runs, wall, os.getloadavg()[0]]


def compare(title: str, rows: dict[str, list]) -> None:
    """With the last row."""
    packed = list(rows.values())[-1][1]
    header = ["Launch", "Jobs", "Wall s", "Load at the end", "Times as long as packs"]
    table(title, header, [[name, *row, row[1] / packed] for name, row in rows.items()])


def share_a_gpu(cluster: SlurmCluster, runs: int, seconds: float) -> None:
    command = ["sh", "-c", f"sleep {seconds}; {NO_OP}", "{seed}", "{env}", "{algo}"]
    rows = {
        name: through_rlgrid(
            cluster, runs, trainers={"toy": {"command": command}}, resources={"gpus": 1, **packing}
        )
        for name, packing in {"A job each": {}, "`runs_per_gpu: 4`": {"runs_per_gpu": 4}}.items()
    }
    compare(f"{runs} runs that wait for {seconds:g} s, on one GPU, report included", rows)


def do_nothing(cluster: SlurmCluster, runs: int, per_job: int) -> None:
    rows = {
        "A job each": through_rlgrid(cluster, runs),
        "submitit's job array": through_submitit(runs),
        f"`runs_per_job: {per_job}`": through_rlgrid(
            cluster, runs, resources={"runs_per_job": per_job}
        ),
    }
    compare(f"{runs:,} runs that do nothing, with rlgrid's report included", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=16, help="runs on the GPU; 0 skips them")
    parser.add_argument("--seconds", type=float, default=30, help="for which each of those waits")
    parser.add_argument("--no-ops", type=int, default=1000, help="0 skips them")
    parser.add_argument("--runs-per-job", type=int, default=40)
    options = parser.parse_args()
    if reason := missing():
        print(f"Skipped: {reason}")
        return
    with ExitStack() as stack:
        stack.callback((cluster := SlurmCluster(gpus=(1, 0))).stop)
        os.environ |= cluster.environ
        if options.waiting:
            share_a_gpu(cluster, options.waiting, options.seconds)
        if options.no_ops:
            do_nothing(cluster, options.no_ops, options.runs_per_job)


if __name__ == "__main__":
    main()
