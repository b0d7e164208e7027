"""Which jobs and copies are a study folder's own. It reads others', and never changes them."""

import os
from contextlib import suppress
from pathlib import Path

from rlgrid.files import fingerprint, write_text
from rlgrid.runs.job_folder import LOCKS, RESULTS
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Job
from rlgrid.runs.requests import Marks

TOKEN = RESULTS / ".batch/token"
ANOTHER = "another folder"


def owner(root: Path) -> str | None:
    """A copy has the same token, but its results/ has another inode. A rename keeps both."""
    with suppress(FileNotFoundError):
        return fingerprint((root / TOKEN).read_text(), (root / RESULTS).stat().st_ino)[:16]
    return None


def become_owner(root: Path) -> str:
    while not (name := owner(root)):
        with Lock(root / LOCKS / ".batch").held("a driver that names the folder"):
            if not (root / TOKEN).exists():
                write_text(root / TOKEN, os.urandom(16).hex())
    return name


def is_ours(job: Job, name: str | None) -> bool:
    """rlgrid 0.1 recorded no owner, so its jobs count as those of the folder that knows them."""
    return "url" in job.where and job.where.get("owner", name) == name


def resets(root: Path) -> Marks:
    """The runs that must train here, whatever another folder has finished."""
    return Marks(root / TOKEN.with_name("reset"))
