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
from rlgrid.runs.codec import read_record
from rlgrid.runs.job_folder import LOCKS, RESULTS
from rlgrid.runs.lock import Lock
from rlgrid.runs.records import Job
from rlgrid.runs.requests import IdSet

TOKEN = RESULTS / ".batch/token"
OWNERS = TOKEN.with_name("owners")  # a file for each, so that no copy overwrites another's
ANOTHER = "another folder"  # the owner in the record of a run that was taken from another's copy


@dataclass(frozen=True)
class FolderIdentity:
    """What tells a study folder from a copy of it."""

    path: str
    inode: int
    changed: int  # when the token's inode did, in nanoseconds


def _identity(root: Path) -> FolderIdentity:
    results = (root / RESULTS).resolve()
    return FolderIdentity(str(results), results.stat().st_ino, (root / TOKEN).stat().st_ctime_ns)


def owner(root: Path) -> str | None:
    """Return this study folder's name as an owner, or None if it has none yet."""
    if not (root / TOKEN).exists():
        return None
    here = _identity(root)
    files = sorted((root / OWNERS).glob("*.json"))
    known = {file.stem: read_record(FolderIdentity, read_json(file), file) for file in files}
    if not known:  # derive the first name, since copies in S3 may bear it already
        return fingerprint((root / TOKEN).read_text(), here.inode)[:16]
    ours = (name for name, last in known.items() if _is_same_study_folder(last, here))
    return max(ours, key=lambda name: known[name].path == here.path, default=None)


def _is_same_study_folder(last: FolderIdentity, here: FolderIdentity) -> bool:
    """Return whether the folder that was last seen as `last` is this one, and no copy of it."""
    if here.inode != last.inode and here.changed != last.changed:
        return False
    # On some mounts a copy matches too, by that time or by a reused inode number. So if the
    # original still lies at its old path, this folder must be that very one.
    with suppress(OSError):
        if (Path(last.path) / TOKEN.relative_to(RESULTS)).stat().st_ctime_ns == last.changed:
            return is_same_folder(Path(here.path), Path(last.path))
    return True


def become_owner(root: Path) -> str:
    """Return this study folder's name as an owner, and give it one if it has none."""
    with Lock(root / LOCKS / ".batch").held("a driver that names the folder"):
        if not (root / TOKEN).exists():
            write_text(root / TOKEN, os.urandom(16).hex())
        name = owner(root) or os.urandom(8).hex()
        write_json(root / OWNERS / f"{name}.json", vars(_identity(root)))
    return name


def is_ours(job: Job, our_name: str | None) -> bool:
    return our_name is not None and job.where.get("owner") == our_name


def resets(root: Path) -> IdSet:
    """Return the ids that were reset here, and so must not be taken from another folder's copy."""
    return IdSet(root / TOKEN.with_name("reset"))
