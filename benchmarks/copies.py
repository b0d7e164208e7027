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


def pretend_running(folder: StudyFolder, count: int) -> None:
    """Turn the last runs into running ones, and give the first seeds curves of 1,000 points."""
    with chdir(folder.root):
        runs = load_study().runs
    curve = "step,return\n" + "".join(f"{step},{step / 7}\n" for step in range(1000))
    for run in (run for run in runs if run.seed < 4):
        copy = RunFolder(folder.root, run.id)
        result = json.loads(copy.result_json.read_text())
        result["sizes"]["curve.csv"] = copy.curve_csv.write_text(curve)
        copy.result_json.write_text(json.dumps(result))
    attempt = RunFolder(folder.root, runs[0].id).read_attempts()[0]
    attempt.outcome, attempt.pace = "running", [(n / 7, n) for n in range(150)]
    attempt.returns = [(step, step / 7) for step in range(0, 580, 5)]
    for run in runs[-count:]:
        copy = RunFolder(folder.root, run.id)
        copy.result_json.unlink()
        copy.write_attempts([attempt])
        copy.lock().acquire("a benchmark")
