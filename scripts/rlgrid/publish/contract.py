"""What a trainer's `files`, `evaluate` and `video` may say."""

from pathlib import PurePath

from rlgrid import suggest
from rlgrid.runs.command import PLACEHOLDERS, param_values, placeholders
from rlgrid.runs.run import Run
from rlgrid.study.source import Source

OWN_PLACEHOLDERS = ("model_dir", "first_seed", "episodes", "output")
FIRST_SEED = 1_000_000  # far from the seeds that people train with


def check(source: Source, run: Run) -> None:
    where = ["trainers", run.trainer["name"]]
    if not run.trainer["files"]:
        raise source.error([*where, "files"], "it is empty, so there is nothing to publish")
    for pattern in run.trainer["files"]:
        path = PurePath(pattern)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise source.error([*where, "files"], f"{pattern!r} is not inside the run's work/")
        if any("**" in part and part != "**" for part in path.parts):
            raise source.error([*where, "files"], f"in {pattern!r}, ** must stand alone: **/*.pt")

    known = [*PLACEHOLDERS, *OWN_PLACEHOLDERS, *param_values(run.params)]
    for key in ("evaluate", "video"):
        if command := run.trainer[key]:
            used = [name for word in command for name in placeholders(word)]
            for name in used:
                if name not in known:
                    problem = f"unknown placeholder {{{name}}}. {suggest(name, known)}"
                    raise source.error([*where, key], problem)
            for name in ("output", "episodes") if key == "evaluate" else ("output",):
                if name not in used:
                    raise source.error([*where, key], f"the command needs {{{name}}}")
