"""An evaluation's settings and folder."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rlgrid.files import digest, fingerprint, read_json, write_json
from rlgrid.runs.codec import read_record
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.formats import from_stored_form, stored_form
from rlgrid.runs.job_folder import RESULTS, Entry, JobFolder
from rlgrid.runs.run import CodeRecord, Run

EVALUATIONS = RESULTS / "evaluations"
# The first env seeds. They lie far from those that people train with, and from each other: an
# evaluation may choose the seed whose score a card reports.
PUBLISHED_SEED, HELD_OUT_SEED = 1_000_000, 2_000_000


@dataclass(frozen=True)
class EvaluationJob:
    """One call of a trainer's `evaluate` or `video`, with the files of a finished run."""

    run: Run  # with the env, params and code of the evaluation
    command: Literal["evaluate", "video"]
    first_seed: int
    episodes: int
    timeout: int | float
    verbatim: list[str]  # files to publish even if they hold a local path
    for_publishing: bool = True  # it then gets the files as they will be published
    asked: float = field(default_factory=time.time)  # when; a copy may lose the files' dates


class EvaluationFolder(JobFolder):
    """The folder of an evaluation. Its id is ENV/MODEL/RUN/HASH; the hash covers its settings."""

    tree = EVALUATIONS

    settings = Entry("evaluation.json")
    video = Entry("replay.mp4")
    model_digest = Entry("model.txt")  # of the model's files, as they were evaluated
    failure = Entry("failure.txt")  # why the driver has given the evaluation up

    @property
    def contents(self) -> list[Path]:
        return [self.result_json, self.video, self.model_digest, self.failure, *super().contents]

    @property
    def latest_log(self) -> Path:
        """The last attempt's log, or else the folder, relative to the study folder."""
        count = len(self.read_attempts())
        return self.log(count).relative_to(self.root) if count else self.relative

    @property
    def code(self) -> CodeRecord | None:
        return self.read_run().code

    def read(self) -> EvaluationJob:
        stored = read_json(self.settings)
        run = from_stored_form(stored["run"])
        return read_record(EvaluationJob, stored | {"run": run}, self.settings)

    def read_run(self) -> Run:
        return self.read().run

    def write(self, evaluation: EvaluationJob) -> None:
        run = stored_form(evaluation.run)
        write_json(self.settings, vars(evaluation) | {"run": run}, durable=False)

    def needs(self) -> list[JobFolder]:
        return [RunFolder(self.root, self.read_run().id)]


def for_evaluation(run: Run, resources: Mapping[str, Any] | None = None, **changes: Any) -> Run:
    """Return the run as an evaluation gets it: with its id, by default on one core and no GPU."""
    asked = {**run.resources, "threads": 1, "gpus": 0, **(resources or {})}
    return replace(run, place=run.id, resources=asked, **changes)


def model_files(run: Run, folder: RunFolder) -> dict[str, Path]:
    """Return the files that match the trainer's `files`, by their names in work/."""
    work = folder.work
    found = [path for pattern in run.trainer["files"] for path in work.glob(pattern)]
    found += [path for match in found if match.is_dir() for path in match.rglob("*")]
    return {path.relative_to(work).as_posix(): path for path in sorted(found) if path.is_file()}


def digest_of(files: Mapping[str, Path]) -> str:
    return fingerprint([(name, digest(path)) for name, path in files.items()])
