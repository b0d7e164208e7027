"""How a run's returns were joined, so that its further metrics can be joined alike."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rlgrid.metrics.counting import Leg


class Seam(NamedTuple):
    """Where one writer's returns go back within an attempt, for a new phase or a resume."""

    writer: int
    source: str
    before: int  # the serials of the returns on either side
    after: int
    high: int  # the step of the one before, as logged
    added: int = 0  # to the steps from here on, for a phase
    goes_on: int | None = None  # for a resume: its first step, with the phases added


@dataclass
class Part:
    """What one attempt contributed."""

    leg: Leg
    returns: range = range(0)  # their serials
    seams: list[Seam] = field(default_factory=list)
    rewritten: set[str] = field(default_factory=set)
    resumes: int = 0  # that may lie within it
    resumes_if_rewritten: int = 0  # the same, within a file that was written anew
    base: int = 0  # what was added to all its steps
    anew: bool = False  # whether it began at the beginning, though it is not the first
    goes_on: int | None = None  # what earlier attempts logged beyond this step is void
