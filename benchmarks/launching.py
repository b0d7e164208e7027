"""The cost of launching 300 runs that do nothing, two at a time, beside other launchers."""

import sys

from measuring import (
    NO_OP,
    NO_OP_STUDY,
    SNAKEMAKE,
    Cost,
    bare_snakemake,
    measure,
    scratch,
    study_of,
    table,
)

RUNS = 300
TASK = f"""
import pathlib, subprocess
def task(seed):
    folder = pathlib.Path("runs", str(seed))
    folder.mkdir(parents=True)
    subprocess.run(["sh", "-c", {NO_OP!r}], cwd=folder, check=True)
"""
HYDRA = """
import hydra
@hydra.main(version_base=None)
def main(config):
    task(config.seed)
if __name__ == "__main__":
    main()
"""
# Its local executor has no limit of its own, and its results are polled once a second.
SUBMITIT = f"""
import os, submitit
executor, jobs, running = submitit.LocalExecutor("logs"), [], 0
for seed in range({RUNS}):
    if running == 2:
        os.wait()
        running -= 1
    jobs.append(executor.submit(task, seed))
    running += 1
for _ in range(running):
    os.wait()
"""


def script(text: str, *arguments: str) -> Cost:
    with scratch() as folder:
        (folder / "launch.py").write_text(TASK + text)
        cost = measure(sys.executable, "launch.py", *arguments, cwd=folder)
        assert len(list(folder.glob("runs/*/metrics.jsonl"))) == RUNS
        return cost


costs = {}
with bare_snakemake(RUNS) as folder:
    costs["bare Snakemake"] = measure(SNAKEMAKE, "--cores", "2", cwd=folder)
with study_of(**NO_OP_STUDY, seeds=RUNS) as study:
    study.commit("config.yaml")
    costs["rlgrid, report included"] = measure(SNAKEMAKE, "--cores", "2", cwd=study.root)
with scratch() as folder:
    each = f'mkdir "$0" && cd "$0" && {NO_OP}'
    costs["xargs -P2"] = measure(
        "sh", "-c", f'seq {RUNS} | xargs -P2 -n1 sh -c "$0"', each, cwd=folder
    )
costs["Hydra's joblib launcher"] = script(
    HYDRA, "--multirun", f"+seed=range({RUNS})", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
)
costs["submitit's local executor"] = script(SUBMITIT)

bare = costs["bare Snakemake"].cpu
table(
    f"{RUNS} runs that do nothing, on 2 slots",
    ["Launcher", "Wall s", "CPU s", "CPU ms per run over bare Snakemake"],
    [[name, c.wall, c.cpu, round(1000 * (c.cpu - bare) / RUNS)] for name, c in costs.items()],
)
