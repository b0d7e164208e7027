"""An evaluation's settings and folder."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from rlgrid.files import read_json, write_json
from rlgrid.runs.checkups import CheckupFolder
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import RESULTS, JobFolder
from rlgrid.runs.run import Run

EVALUATIONS = RESULTS / "evaluations"


@dataclass(frozen=True)
class Evaluation:
    """One call of a trainer's `evaluate` or `video`, with the files of a finished run."""

    run: Run
    command: Literal["evaluate", "video"]
    first_seed: int
    episodes: int
    timeout: float
    verbatim: list[str]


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
    def snapshot(self) -> str | None:
        return code["snapshot"] if (code := self.read().run.code) else None

    def read(self) -> Evaluation:
        stored = read_json(self.settings)
        return Evaluation(**stored | {"run": Run(**stored["run"])})

    def write(self, evaluation: Evaluation) -> None:
        run = {field.name: getattr(evaluation.run, field.name) for field in fields(Run)}
        write_json(self.settings, vars(evaluation) | {"run": run}, durable=False)

    def needs(self) -> list[JobFolder]:
        return [RunFolder(self.root, self.read().run.id)]


def folder_of_job(root: Path, id: str) -> RunFolder | EvaluationFolder:
    return (CheckupFolder, RunFolder, EvaluationFolder)[id.count("/") - 1](root, id)
