"""Finding that a large study is done, beside bare Snakemake."""

import argparse
import json
from contextlib import chdir

from measuring import SNAKEMAKE, bare_snakemake, measure, no_op_grid, study_of, table
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=50_000)
LARGEST = parser.parse_args().runs


with bare_snakemake(LARGEST) as folder:
    for seed in range(LARGEST):
        (folder / f"runs/{seed}").mkdir(parents=True)
        (folder / f"runs/{seed}/metrics.jsonl").touch()
    bare = measure(SNAKEMAKE, "--cores", "2", cwd=folder)

with study_of(**no_op_grid(LARGEST)) as study, chdir(study.root):
    # One run trains, and the others get copies of its files.
    measure(SNAKEMAKE, "--config", "seeds=1", "envs=E0", "models=a", cwd=study.root)
    (trained,) = study.folders()
    result = json.loads((trained / "result.json").read_text())
    curve = (trained / "curve.csv").read_text()
    for run in load_study().runs[1:]:
        (folder := RunFolder(study.root, run.id)).write_run(run)
        result["sizes"]["run.json"] = folder.run_json.stat().st_size
        folder.result_json.write_text(json.dumps(result))
        folder.curve_csv.write_text(curve)
    first = measure(SNAKEMAKE, cwd=study.root)
    costs = {
        "bare Snakemake": bare,
        "snakemake": measure(SNAKEMAKE, cwd=study.root),
        "rlgrid status": measure(SNAKEMAKE.with_name("rlgrid"), "status", cwd=study.root),
        "snakemake, when it must build the report": first,
    }
table(
    f"Nothing to train, with {LARGEST:,} runs finished",
    ["Command", "CPU s", "Ratio", "MB"],
    [[name, cost.cpu, cost.cpu / bare.cpu, round(cost.megabytes)] for name, cost in costs.items()],
)
