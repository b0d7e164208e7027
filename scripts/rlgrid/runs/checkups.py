"""The folder of a job of `rlgrid doctor`."""

from typing import NamedTuple

from rlgrid.runs.folder import RunFolder
from rlgrid.runs.job_folder import LOCKS, JobFolder
from rlgrid.runs.lock import Lock

TIMEOUT = "RLGRID_DOCTOR_TIMEOUT"  # the variable by which `rlgrid doctor` passes on its minutes
MINUTES = 30  # by default


class Check(NamedTuple):
    what: str
    passed: bool
    words: str  # if it has failed, they say what to change


class CheckupFolder(RunFolder):
    """Its id is doctor/NAME. It has the settings of a run, which is not trained."""

    tree = JobFolder.tree

    def doctors_lock(self) -> Lock:
        """Held while the job runs, which must not be able to take it."""
        return Lock(self.root / LOCKS / self.id / "doctor")
