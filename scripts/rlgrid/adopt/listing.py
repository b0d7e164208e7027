"""Listing a W&B project's runs, with what is needed to adopt them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from rlgrid.nested import flatten
from rlgrid.tracking.wandb_client import REPORT, open_api

MODEL_FILES = (
    *("*.zip", "*.pt", "*.pth", "*.ckpt", "*.safetensors"),
    *("*.onnx", "*.cleanrl_model", "*vecnormalize.pkl"),
)
CLIENT_FOLDERS = ("code/", "media/", "artifact/")


@dataclass(frozen=True)
class WandbRun:
    entity: str
    project: str
    id: str
    state: str
    tags: list[str]
    config: dict[str, Any]  # with dotted keys
    metrics: list[str]  # the names of the numbers that it logged
    metadata: dict[str, Any]  # an unfinished run's program and arguments, if it recorded them
    files: list[str]  # the files to download from a finished run

    @property
    def finished(self) -> bool:
        return self.state == "finished"


def list_runs(
    project: str, states: Sequence[str], tags: Sequence[str], file_patterns: Sequence[str]
) -> Iterator[WandbRun]:
    """Yield the runs of `project` that are in one of `states` and have all `tags`, oldest first."""
    wanted = [{"state": {"$in": list(states)}}, *({"tags": {"$in": [tag]}} for tag in tags)]
    for run in open_api().runs(project, {"$and": wanted}, lazy=False):
        # Checked again, since a filter that a server ignored would resume runs that are alive.
        if run.state not in states or not set(tags) <= set(run.tags) or run.job_type == REPORT:
            continue
        finished = run.state == "finished"
        summary = flatten(run.summary_metrics)
        names = [file.name for file in run.files(per_page=500)] if finished else []
        yield WandbRun(
            run.entity,
            run.project,
            run.id,
            run.state,
            tags=list(run.tags),
            config=flatten(run.config),
            metrics=[name for name, value in summary.items() if isinstance(value, int | float)],
            metadata={} if finished else run.metadata or {},
            files=[name for name in names if _is_wanted_file(name, file_patterns)],
        )


def is_safe_relative_path(name: str) -> bool:
    """Return whether a path from the server stays below the folder that it is joined to."""
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _is_wanted_file(name: str, patterns: Sequence[str]) -> bool:
    """Match a file against `--files`, or else against MODEL_FILES outside W&B's own folders."""
    if not is_safe_relative_path(name) or (not patterns and name.startswith(CLIENT_FOLDERS)):
        return False
    return any(fnmatchcase(name, pattern) for pattern in patterns or MODEL_FILES)
