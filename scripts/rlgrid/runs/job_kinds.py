"""The kinds of job that a runner works on. The path of a job's folder says which it is."""

from pathlib import Path

from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.evaluations import EvaluationFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import JobFolder

KINDS = (RunFolder, EvaluationFolder, CheckupFolder)


def folder_at(path: str) -> JobFolder:
    """Return the folder at a path such as results/runs/ID, relative to the working directory."""
    for kind in KINDS:
        tree = f"{kind.tree}/"
        if path.startswith(tree):
            return kind(Path.cwd(), path.removeprefix(tree))
    raise ValueError(f"{path} is not the folder of a run, an evaluation or a checkup")
