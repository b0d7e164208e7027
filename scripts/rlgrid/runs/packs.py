"""How a pack of runs and its drivers tell each other how far it has come.

A pack is one job of Slurm or Batch. Each of its runs gets empty marks, which nobody removes. The
pack marks a run as started before it looks whether that is called off, so no start goes unseen.
"""

from typing import Literal, Protocol

from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.requests import IdSet

Stage = Literal["started", "ended", "off"]


class Board(Protocol):
    """Where the marks of one pack lie."""

    def __contains__(self, mark: str, /) -> bool: ...

    def all(self) -> set[str]: ...

    def add(self, mark: str, /) -> None: ...


def mark(stage: Stage, id: str) -> str:
    return f"{stage}.{id}"


def marked(stage: Stage, marks: set[str]) -> set[str]:
    return {name.partition(".")[2] for name in marks if name.startswith(mark(stage, ""))}


class PackFolder(JobFolder):
    """Of a pack whose node shares the study folder. Its settings are `lanes` and `units`."""

    @property
    def board(self) -> IdSet:
        return IdSet(self.logs / "marks")
