"""A large finished study, without the wait: one run trains, and the others get its files."""

import json
import shutil
from contextlib import chdir

from measuring import SNAKEMAKE, measure
from rlgrid.adaptive.wanted import WantedRuns
from rlgrid.driver.evaluations import Evaluations
from rlgrid.driver.plan import Plan
from rlgrid.runs.folder import RunFolder
from rlgrid.study import load_study

from harness import StudyFolder  # isort: skip (measuring finds tests/)


def finish(folder: StudyFolder, one_run: list[str], with_logs: bool) -> None:
    """`one_run` are the words after --config that leave one."""
    root = folder.root
    measure(SNAKEMAKE, "--config", *one_run, cwd=root)
    trained, played = folder.folders()[0], next(root.glob("results/evaluations/*/*/*/*"), None)
    result = json.loads((trained / "result.json").read_text())
    curve = (trained / "curve.csv").read_text()
    with chdir(root):
        wanted = WantedRuns(load_study(), root, trains=True)
    study, worktree = wanted.current, wanted.worktree
    worktree.draft.save()
    for run in study.all_runs:
        if not (copy := RunFolder(root, run.id)).path.exists():
            if with_logs:
                shutil.copytree(trained, copy.path)
            copy.write_run(run)
            shutil.copy(trained / "reads.json", copy.path)
            result["sizes"]["run.json"] = copy.run_json.stat().st_size
            result["code"] = [run.code["snapshot"]] if run.code else []
            result["score"] = float(int(run.hash[:4], 16))
            copy.result_json.write_text(json.dumps(result, indent=1))
            copy.curve_csv.write_text(curve)
    for entry in Evaluations(Plan(study, root), worktree).to_do.values():
        shutil.copytree(played, entry.folder.path, copy_function=shutil.copy)
        entry.write()
