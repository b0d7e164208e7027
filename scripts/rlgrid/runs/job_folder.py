"""The folder of a job. It is all that a backend knows of a run, an evaluation or a checkup."""

import math
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from rlgrid.files import write_json, writing
from rlgrid.runs.codec import read_if_whole
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Attempt, Job
from rlgrid.runs.run import CodeRecord

RESULTS = Path("results")
LOCKS = RESULTS / ".locks"


class Entry:
    """A property of a folder: the path of the file or subfolder with this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, folder: "JobFolder", _: object = None) -> Path:
        return folder.path / self._name


@dataclass(frozen=True)
class JobFolder:
    """The files that every kind of job has. A job of a user's own rule has only these."""

    tree: ClassVar[Path] = RESULTS / "jobs"  # where the folders of its kind lie

    root: Path  # the study folder
    id: str

    settings = Entry("run.json")  # in which the driver says what to do
    result_json = Entry("result.json")
    job_json = Entry("job.json")
    logs = Entry("logs")
    journals = Entry("code")  # the folder in which an attempt's processes note what they read

    @classmethod
    def find(cls, root: Path, pattern: str) -> list[Self]:
        """Return the stored folders of this kind whose ids match a glob."""
        top = root / cls.tree
        return [cls(root, str(path.relative_to(top))) for path in top.glob(f"{pattern}/")]

    @property
    def relative(self) -> Path:
        return self.tree / self.id

    @cached_property
    def path(self) -> Path:
        return self.root / f"{self.tree}/{self.id}"

    @property
    def path_text(self) -> str:
        """The path as text, for code that looks at every run. A `Path` for each is slow."""
        return f"{self.root}/{self.tree}/{self.id}"

    @property
    def target(self) -> str:
        """The path that Snakemake is asked for, relative to the study folder."""
        return f"{self.tree}/{self.id}/result.json"

    @property
    def goal(self) -> Path:
        """The file whose existence says that the job has succeeded."""
        return self.result_json

    @property
    def runner_log(self) -> Path:
        """The file that says why the latest job could make no attempt."""
        return self.logs / "runner.log"

    @property
    def end_marks(self) -> list[Path]:
        """The files that say that the work is done."""
        return [self.result_json]

    @property
    def contents(self) -> list[Path]:
        """Patterns for all that rlgrid writes in it. `rlgrid gc` removes these, in this order.

        What says that the job is done comes first, so that a half removed one never looks whole.
        """
        records = [self.path / "reads.json", self.path / "attempts.json", self.job_json]
        return [self.result_json, self.journals, self.logs, *records, self.settings]

    @property
    def bulk(self) -> list[Path]:
        """The large files, which are not worth fetching from S3 while the job runs."""
        return []

    @property
    def stop_timeout(self) -> float:
        """The seconds that the job needs to save, once it is told to stop."""
        return 0

    @property
    def saves_every(self) -> float:
        """The seconds between the job's checkpoints."""
        return math.inf

    @property
    def code(self) -> CodeRecord | None:
        """The snapshot and version of the code that the job runs, or None if it records none."""
        return None

    @property
    def snapshot(self) -> str | None:
        return code["snapshot"] if (code := self.code) else None

    @property
    def seed_group(self) -> tuple[str, int] | None:
        """The key of its seed group and that group's largest size, or None if it runs alone."""
        return None

    def needs(self) -> list["JobFolder"]:
        """Return the folders of the finished runs that the job reads."""
        return []

    def log(self, attempt: int, process: str | None = None) -> Path:
        """Return the path of an attempt's log. `process` names any process but the first."""
        return self.logs / (f"attempt-{attempt}" + (f".{process}" if process else "") + ".log")

    def lock(self) -> Lock:
        return Lock(self.root / LOCKS / self.id)

    def has_result(self) -> bool:
        """The fast check for a finished job. Only `read_status` tells if a run's result is good."""
        return os.access(f"{self.path_text}/result.json", os.F_OK)

    def read_attempts(self) -> list[Attempt]:
        path = self.path / "attempts.json"
        if attempts := read_if_whole(list[Attempt], path):
            return attempts
        return self._attempts_by_logs() if path.exists() else []

    def _attempts_by_logs(self) -> list[Attempt]:
        return []

    def write_attempts(self, attempts: list[Attempt]) -> None:
        write_json(self.path / "attempts.json", [vars(attempt) for attempt in attempts])

    def read_job(self) -> Job | None:
        """Return None if job.json is missing or damaged. The lock keeps a second job waiting."""
        return read_if_whole(Job, self.job_json)

    def open_job(self) -> Job | None:
        """Return the record of its job on a backend, unless that is known to have ended."""
        return job if (job := self.read_job()) and not job.ended else None

    def write_job(self, job: Job) -> None:
        write_json(self.job_json, asdict(job))

    def set_aside(self, keep: list[Path]) -> Path:
        """Move the folder to results/reset/ in one step, but leave copies of `keep`."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        aside = move(self.path, self.root / RESULTS / "reset" / f"{self.id}-{stamp}")
        for path in keep:
            with suppress(FileNotFoundError):
                content = (aside / path.name).read_bytes()
                with writing(path) as file:
                    file.write(content)
        return aside


def move(source: Path, target: Path) -> Path:
    """Rename `source`, adding `+` to the target's name until it is free. Return the new path."""
    target.parent.mkdir(parents=True, exist_ok=True)
    while target.exists():
        target = target.with_name(f"{target.name}+")
    return source.rename(target)
