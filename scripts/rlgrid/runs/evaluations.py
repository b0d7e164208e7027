"""An evaluation's settings and folder."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rlgrid.files import digest, fingerprint, read_json, write_json
from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS, JobFolder
from rlgrid.runs.run import CodeRecord, Run, from_stored_form, stored_form

EVALUATIONS = RESULTS / "evaluations"
# The first env seeds. They lie far from those that people train with, and from each other: an
# evaluation may choose the seed whose score a card reports.
PUBLISHED_SEED, HELD_OUT_SEED = 1_000_000, 2_000_000


@dataclass(frozen=True)
class Evaluation:
    """One call of a trainer's `evaluate` or `video`, with the files of a finished run."""

    run: Run  # with the env, params and code that it plays with
    command: Literal["evaluate", "video"]
    first_seed: int
    episodes: int
    timeout: float
    verbatim: list[str]
    for_publishing: bool = True  # it then gets the files as they will be published
    asked: float = field(default_factory=time.time)  # a copy of the folder may lose its dates


class EvaluationFolder(JobFolder):
    """Its id is ENV/MODEL/RUN/HASH, with a hash of all else that decides the outcome."""

    tree = EVALUATIONS

    @property
    def settings(self) -> Path:
        return self.path / "evaluation.json"

    @property
    def video(self) -> Path:
        return self.path / "replay.mp4"

    @property
    def model_digest(self) -> Path:
        """Of the files that were played."""
        return self.path / "model.txt"

    @property
    def failure(self) -> Path:
        """Why the driver gave it up."""
        return self.path / "failure.txt"

    @property
    def latest_log(self) -> Path:
        """Relative to the study folder. If there is none, the folder itself."""
        count = len(self.read_attempts())
        return self.log(count).relative_to(self.root) if count else self.relative

    @property
    def code(self) -> CodeRecord | None:
        return self.read().run.code

    def read(self) -> Evaluation:
        stored = read_json(self.settings)
        return Evaluation(**stored | {"run": Run(**from_stored_form(stored["run"]))})

    def write(self, evaluation: Evaluation) -> None:
        run = stored_form(evaluation.run)
        write_json(self.settings, vars(evaluation) | {"run": run}, durable=False)

    def needs(self) -> list[JobFolder]:
        return [RunFolder(self.root, self.read().run.id)]


def folder_of_job(root: Path, id: str) -> RunFolder | EvaluationFolder:
    return (CheckupFolder, RunFolder, EvaluationFolder)[id.count("/") - 1](root, id)


def for_evaluation(run: Run, resources: Mapping[str, Any] | None = None, **changes: Any) -> Run:
    """The run in its own folder, with what playing needs: unless told, one core and no GPU."""
    asked = {**run.resources, "threads": 1, "gpus": 0, **(resources or {})}
    return replace(run, place=run.id, resources=asked, **changes)


def model_files(run: Run, folder: RunFolder) -> dict[str, Path]:
    """The trainer's `files`, by their names in work/."""
    work = folder.work
    found = [path for pattern in run.trainer["files"] for path in work.glob(pattern)]
    found += [path for match in found if match.is_dir() for path in match.rglob("*")]
    return {path.relative_to(work).as_posix(): path for path in sorted(found) if path.is_file()}


def digest_of(files: Mapping[str, Path]) -> str:
    return fingerprint([(name, digest(path)) for name, path in files.items()])
