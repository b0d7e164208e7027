"""Finding that a large study is done, beside bare Snakemake."""

import argparse

from copies import finish, pretend_running
from measuring import NO_OP, SNAKEMAKE, bare_snakemake, measure, no_op_grid, study_of, table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=50_000)
RUNS = parser.parse_args().runs
TRAINERS = {"toy": {"command": "sh {root}/train.sh {seed} {env} {algo}"}}

with bare_snakemake(RUNS) as folder:
    for seed in range(RUNS):
        (folder / f"runs/{seed}").mkdir(parents=True)
        (folder / f"runs/{seed}/metrics.jsonl").touch()
    bare = measure(SNAKEMAKE, "--cores", "2", cwd=folder)

costs = {"bare Snakemake": bare}
with study_of(**no_op_grid(RUNS) | {"trainers": TRAINERS}) as study:
    (study.root / "train.sh").write_text(NO_OP)
    finish(study, ["seeds=1", "envs=E0", "models=a"], with_logs=False)
    for name, command in {
        "snakemake, when it must build the report": [SNAKEMAKE],
        "snakemake": [SNAKEMAKE],
        "rlgrid status": [SNAKEMAKE.with_name("rlgrid"), "status"],
    }.items():
        costs[name] = measure(*command, cwd=study.root)
    pretend_running(study, 500)
    costs["rlgrid status, with 500 running"] = measure(*command, cwd=study.root)
table(
    f"Nothing to train, with {RUNS:,} runs finished",
    ["Command", "CPU s", "Ratio", "MB"],
    [[name, cost.cpu, cost.cpu / bare.cpu, round(cost.megabytes)] for name, cost in costs.items()],
)
