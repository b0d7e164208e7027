"""Which jobs and copies are a study folder's own. It reads others', and never changes them.

A copy of the folder has the same files, so a folder is known by what no copy takes along: the inode
of results/, or the time at which the token's inode changed. Either suffices, since some mounts
number their inodes anew, and a `chmod` changes that time. A rename keeps both.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlgrid.files import fingerprint, is_same_folder, read_json, write_json, write_text
from rlgrid.runs.job_folder import LOCKS, RESULTS, read_record
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Job
from rlgrid.runs.requests import IdSet

TOKEN = RESULTS / ".batch/token"
OWNERS = TOKEN.with_name("owners")  # a file for each, so that no copy overwrites another's
ANOTHER = "another folder"


@dataclass(frozen=True)
class Place:
    path: str
    inode: int
    changed: int

    @staticmethod
    def of(root: Path) -> "Place":
        results = (root / RESULTS).resolve()
        return Place(str(results), results.stat().st_ino, (root / TOKEN).stat().st_ctime_ns)


def owner(root: Path) -> str | None:
    if not (root / TOKEN).exists():
        return None
    here, files = Place.of(root), sorted((root / OWNERS).glob("*.json"))
    known = {file.stem: read_record(Place, read_json(file), file) for file in files}
    if not known:  # as earlier releases named it
        return fingerprint((root / TOKEN).read_text(), here.inode)[:16]
    ours = (name for name, last in known.items() if _has_become(last, here))
    return max(ours, key=lambda name: known[name].path == here.path, default=None)


def _has_become(last: Place, here: Place) -> bool:
    if here.inode != last.inode and here.changed != last.changed:
        return False
    # On some mounts a copy keeps that time, or gets a number that was the original's.
    with suppress(OSError):
        if (Path(last.path) / TOKEN.relative_to(RESULTS)).stat().st_ctime_ns == last.changed:
            return is_same_folder(Path(here.path), Path(last.path))
    return True


def become_owner(root: Path) -> str:
    with Lock(root / LOCKS / ".batch").held("a driver that names the folder"):
        if not (root / TOKEN).exists():
            write_text(root / TOKEN, os.urandom(16).hex())
        name = owner(root) or os.urandom(8).hex()
        write_json(root / OWNERS / f"{name}.json", vars(Place.of(root)))
    return name


def is_ours(job: Job, name: str | None) -> bool:
    """rlgrid 0.1 recorded no owner, so its jobs count as those of the folder that knows them."""
    return "url" in job.where and job.where.get("owner", name) == name


def resets(root: Path) -> IdSet:
    """The runs that must train here, whatever another folder has finished."""
    return IdSet(root / TOKEN.with_name("reset"))
