"""The folder of a job of `rlgrid doctor`."""

from typing import NamedTuple

from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import LOCKS, JobFolder
from rlgrid.runs.lock import Lock

TIMEOUT = "RLGRID_DOCTOR_TIMEOUT"  # the variable by which `rlgrid doctor` passes on its minutes
MINUTES = 30  # by default


class CheckResult(NamedTuple):
    what: str
    passed: bool
    words: str  # the outcome, and what to change if it has failed


class CheckupFolder(RunFolder):
    """The folder of a checkup, with the id doctor/NAME and the settings of a run to try."""

    tree = JobFolder.tree

    def doctors_lock(self) -> Lock:
        """Return the lock that the doctor holds. If the job can take it too, locks do not work."""
        return Lock(self.root / LOCKS / self.id / "doctor")
