"""What the folder of every job has. It is all that a backend knows of a job."""

import math
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from rlgrid.files import Damaged, read_json, write_json, writing
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Attempt, Job
from rlgrid.runs.run import CodeRecord
from rlgrid.runs.typed import record

T = TypeVar("T")

RESULTS = Path("results")
LOCKS = RESULTS / ".locks"


@dataclass(frozen=True)
class JobFolder:
    """As it is, that of a user's own rule."""

    tree: ClassVar[Path] = RESULTS / "jobs"  # where the folders of its kind lie

    root: Path  # the study folder
    id: str

    @property
    def relative(self) -> Path:
        return self.tree / self.id

    @cached_property
    def path(self) -> Path:
        return self.root / f"{self.tree}/{self.id}"

    @property
    def result_json(self) -> Path:
        return self.path / "result.json"

    @property
    def target(self) -> str:
        """What Snakemake is asked for."""
        return f"{self.tree}/{self.id}/result.json"

    @property
    def goal(self) -> Path:
        """The file that says that its job has succeeded."""
        return self.result_json

    @property
    def job_json(self) -> Path:
        return self.path / "job.json"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def journals(self) -> Path:
        """Where its processes note what they read, during an attempt."""
        return self.path / "code"

    @property
    def runner_log(self) -> Path:
        """Why the latest job could make no attempt."""
        return self.logs / "runner.log"

    @property
    def settings(self) -> Path:
        """The file in which the driver says what to do."""
        return self.path / "run.json"

    @property
    def end_marks(self) -> list[Path]:
        """The files that say that the work is done."""
        return [self.result_json]

    @property
    def bulk(self) -> list[Path]:
        """What is not worth fetching while the job runs."""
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
        """That the job runs."""
        return None

    @property
    def snapshot(self) -> str | None:
        return code["snapshot"] if (code := self.code) else None

    @property
    def together(self) -> tuple[str, int] | None:
        """A key and a number: so many jobs with that key may share one runner and its resources."""
        return None

    def needs(self) -> list["JobFolder"]:
        """The finished folders that the job reads."""
        return []

    def log(self, attempt: int, process: str | None = None) -> Path:
        """`process` names any but the run's first."""
        return self.logs / (f"attempt-{attempt}" + (f".{process}" if process else "") + ".log")

    def lock(self) -> Lock:
        return Lock(self.root / LOCKS / self.id)

    def read_attempts(self) -> list[Attempt]:
        path = self.path / "attempts.json"
        with suppress(Damaged):
            if isinstance(stored := read_json(path), list) and stored:
                return [read_record(Attempt, attempt, path) for attempt in stored]
        return self._attempts_by_logs() if path.exists() else []

    def _attempts_by_logs(self) -> list[Attempt]:
        return []

    def write_attempts(self, attempts: list[Attempt]) -> None:
        write_json(self.path / "attempts.json", [vars(attempt) for attempt in attempts])

    def read_job(self) -> Job | None:
        """Without it, a second job may be submitted. That one waits for the run's lock."""
        with suppress(Damaged):
            if stored := read_json(self.job_json):
                return read_record(Job, stored, self.job_json)
        return None

    def write_job(self, job: Job) -> None:
        write_json(self.job_json, asdict(job))

    def set_aside(self, keep: list[Path]) -> Path:
        """Move the folder out of the way in one step, and start anew with copies of `keep`."""
        stamp = time.strftime("%Y%m%d-%H%M%S")
        aside = move(self.path, self.root / RESULTS / "reset" / f"{self.id}-{stamp}")
        for path in keep:
            with suppress(FileNotFoundError):
                content = (aside / path.name).read_bytes()
                with writing(path) as file:
                    file.write(content)
        return aside


def read_record(kind: type[T], stored: Any, path: Path) -> T:
    try:
        return record(kind, stored)
    except TypeError as error:
        raise Damaged(path, error) from None


def move(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    while target.exists():
        target = target.with_name(f"{target.name}+")
    return source.rename(target)
