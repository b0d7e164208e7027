"""The marks by which a pack and its drivers tell each other how far each of its runs has come.

A mark is an empty file or S3 object, which nobody removes. The pack marks a run as started before
it checks whether the run is cancelled, so a driver that cancels never misses a start.
"""

from typing import Literal, Protocol

from rlgrid.runs.job_folder import JobFolder
from rlgrid.runs.requests import IdSet

MarkKind = Literal[
    "started",
    "late",  # it was planned to start with the job, but the pack had to do with fewer lanes
    "ended",
    "off",  # a driver or `rlgrid stop` has cancelled it
]


class PackMarks(Protocol):
    """The set of one pack's marks, on the shared disk or in S3."""

    def __contains__(self, mark: str, /) -> bool: ...

    def all(self) -> set[str]: ...

    def add(self, mark: str, /) -> None: ...


def mark(kind: MarkKind, id: str) -> str:
    return f"{kind}.{id}"


def marked(kind: MarkKind, marks: set[str]) -> set[str]:
    """Return the ids of the runs that have a mark of this kind."""
    return {name.partition(".")[2] for name in marks if name.startswith(mark(kind, ""))}


class PackFolder(JobFolder):
    """The folder of a pack on a cluster with a shared disk. Its settings are the pack's plan."""

    @property
    def marks(self) -> IdSet:
        return IdSet(self.logs / "marks")
