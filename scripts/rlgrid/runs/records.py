"""What a run folder records. docs/run-folder.md describes the stored format."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

FORMAT = 2

# How an attempt has ended:
# - "running": it has not, or its runner was killed.
# - "exited": with code 0. "stopped": it was told to. "failed": in any way not listed here.
# - "rejected": the trainer refused its settings, so a retry would not help.
# - "diverged": it failed on NaN, which finishes the run.
# - "discarded": its work cannot be trusted, so the next attempt starts clean.
# - "held": a trial has reached the step of its check.
Outcome = Literal[
    "running", "exited", "stopped", "failed", "rejected", "diverged", "discarded", "held"
]
# Why a job ended without its result. job.json calls this `verdict`.
# - "refused": it could never have started, so a retry would not help.
# - "postponed": the run did not have its whole turn in a pack.
# - "crowded": its whole pack failed, which any run in it may have caused.
JobEnding = Literal["failed", "interrupted", "cancelled", "refused", "postponed", "crowded"]
# The kind of cause behind an error, where one is known. Code goes by this, never by the words.
Fault = Literal[
    "machine",  # a disk, the network, a GPU's driver, a node, or the pull of an image
    "shortage",  # of memory, threads or connections, which the run or a neighbour may have caused
    "killed",  # from outside, as when memory runs out
    "signal",  # any other, such as SIGSEGV
    "stalled",
    "mate",  # another seed of its group failed
]


@dataclass
class Attempt:
    """One start of the trainer."""

    number: int
    token: str  # in the environment of each of its processes, so that strays can be found
    started: str
    provenance: dict[str, Any]
    # Where each metrics file ended when it started. Later rows replace those that they repeat.
    offsets: dict[str, list[int]] = field(default_factory=dict)
    # Samples of (seconds since the start, step reached); the last is the latest.
    pace: list[tuple[float, int]] = field(default_factory=list)
    outcome: Outcome = "running"
    error: str | None = None
    resumed: bool = False  # whether it went on in the work/ of the attempt before
    culprit: str | None = None  # if it had several processes, the one that failed
    found_state: bool | None = None  # if resumed: whether work/ held more than logs
    inode: int | None = None  # of the run's folder, to tell it from a copy
    fault: Fault | None = None
    # While it runs: a summary of the run's returns so far, and the metrics that have turned NaN,
    # each with the step since when.
    returns: list[tuple[int, float]] = field(default_factory=list)
    turned_nan: dict[str, int] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.pace[-1][0] if self.pace else 0.0

    @property
    def seeds(self) -> list[int]:
        """The seeds of its group, or none if it ran alone."""
        return list(self.provenance.get("seeds", []))

    @property
    def step(self) -> int:
        return self.pace[-1][1] if self.pace else 0

    @property
    def was_killed(self) -> bool:
        """Whether the trainer or its runner was killed. Ask only once the attempt is over."""
        return self.outcome == "running" or self.fault == "killed"


class PlaceInPack(TypedDict):
    pack: str
    runs: int  # in the pack
    is_first: bool  # whether it starts with the job, and so has all of its time


@dataclass
class Job:
    """The latest cluster or cloud job for a folder. Only the driver writes it."""

    backend: str
    id: str | None = None  # None while it is being submitted
    where: dict[str, str] = field(default_factory=dict)  # what the backend needs to find it again
    ended: bool = False
    attempts: int = 0  # how many the run had when the job was submitted or, later, ended
    # Why it ended without a result, if the backend knows more than the run's own record.
    cause: str | None = None
    verdict: JobEnding | None = None
    fault: Fault | None = None
    waits: str | None = None  # why it has not started, or cannot be submitted for now
    studies: list[str] = field(default_factory=list)  # those whose drivers sent or adopted it
    seat: PlaceInPack | None = None


@dataclass(frozen=True)
class Result:
    """A finished run, in numbers."""

    score: float | None  # None when it is not a finite number: the run diverged
    steps: int
    seconds: float  # of the attempts whose work was kept
    attempts: int
    pace: list[tuple[float, int]]  # (seconds of training, step), for curves by wall time
    commits: list[str]  # of the attempts whose work was kept; "-dirty" marks local changes
    provenance: dict[str, Any]  # of the last attempt
    trainer: dict[str, Any]  # what the trainer said of itself in work/rlgrid.json
    scoring: dict[str, Any]  # the settings under which it was scored
    code: list[str] = field(default_factory=list)  # the snapshots behind the kept work, in order
    notes: list[str] = field(default_factory=list)  # what a reader of the score must know
    factor: int | float = 1  # logged steps per step of the budget, as when a trainer counts frames
    sizes: dict[str, int] = field(default_factory=dict)  # of the files beside it, to notice a cut
    format: int = FORMAT  # which also stands for the rules by which it was scored
