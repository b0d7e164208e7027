"""The two kinds of archive that bring files to a job which shares no disk with its driver.

- Code comes from each run's own snapshot, which may be older than the call.
- Data is one archive for the whole call: what git tracks, and what `init_from` names. A snapshot
  cannot stand in for it, since it has no copy of large files. Git decides what may leave.
"""

import hashlib
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from rlgrid import UserError
from rlgrid.backends.batch.aws import Store
from rlgrid.files import digest, fingerprint
from rlgrid.runs.command import templates
from rlgrid.runs.file_kinds import is_code
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run, starting_paths
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot, copy_of
from rlgrid.watch.site.rlgrid_hook.copies import SERVED

MOST_BYTES = 500 * 2**20


class DataArchive:
    """The files that a call's jobs get besides their snapshots, as they are when it begins."""

    def __init__(
        self, root: Path, to_train: list[Run], to_evaluate: list[Run], study_files: Iterable[Path]
    ) -> None:
        ids = {run.code["snapshot"] for run in [*to_train, *to_evaluate] if run.code}
        snapshots = filter(None, (Snapshot.read(root, id) for id in ids))
        copied = {name for snapshot in snapshots for name in snapshot.files}
        tracked = sorted(_tracked(root, to_train, to_evaluate, copied))
        files = sorted({*tracked, *_init_from_files(root, to_train)})
        size = sum((root / file).stat().st_size for file in files)
        if size > MOST_BYTES:
            raise UserError(
                f"The files that git tracks or `init_from` names take {size >> 20} MB, and the "
                f"limit for a Batch job is {MOST_BYTES >> 20} MB. Put large data into the image."
            )
        studies = {root / file for file in study_files}
        data = (
            file
            for file in tracked
            if root / file not in studies and file.suffix != ".md" and file.parts[0] != "profiles"
        )
        self.root = root
        # The digest leaves out the files of `init_from`, since their runs' ids cover those.
        self.digest = fingerprint([(str(file), digest(root / file)) for file in data])
        self._archive = _tar(root, files) if files else None
        self._name = ""

    def upload(self, store: Store) -> str:
        """Upload the archive once, and return its name, or "" if it has no files."""
        if self._archive:
            self._name = _upload(store, self._archive)
            self._archive.close()
            self._archive = None
        return self._name


def _tracked(
    root: Path, to_train: list[Run], to_evaluate: list[Run], copied: set[str]
) -> list[Path]:
    """Return all files that git tracks, or none if no trainer's settings use `{root}`.

    Untracked files may be secrets, so they stay here. Raise a UserError if a trainer names a path
    that is neither tracked nor among the code that the snapshots have `copied`.
    """
    trainers = {run.trainer["name"]: run.trainer for run in [*to_train, *to_evaluate]}
    texts = [(name, text) for name, trainer in trainers.items() for _, text in templates(trainer)]
    for name in {run.trainer["name"] for run in to_evaluate}:
        words = [*(trainers[name]["evaluate"] or []), *(trainers[name]["video"] or [])]
        texts += ((name, word) for word in words)
    named = [
        (name, Path(found.lstrip("/")))
        for name, template in texts
        for found in re.findall(r"\{root\}([^{}:,]*)", template)
    ]
    if not named:
        return []
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=root, capture_output=True)
    tracked = [Path(os.fsdecode(name)) for name in listing.stdout.split(b"\0") if name]
    files = [f for f in tracked if (root / f).is_file() and not f.is_relative_to(RESULTS)]
    code = [Path(name) for name in copied if is_code(name)]
    for name, path in named:
        if (root / path).exists() and not any(f.is_relative_to(path) for f in [*files, *code]):
            init = "git init && " if listing.returncode else ""
            raise UserError(
                f"trainers.{name}: {root / path} would be left behind: only code and the files "
                "that git tracks go to AWS Batch. "
                f"Run `{init}git add {path}`."
            )
    return files


def _init_from_files(root: Path, runs: list[Run]) -> Iterator[Path]:
    for path in set(map(Path, starting_paths(runs))):
        if path.is_absolute() or ".." in path.parts:
            raise UserError(f"init_from: for Batch, {path} must lie inside the study folder.")
        yield from (
            p.relative_to(root) for p in [root / path, *(root / path).rglob("*")] if p.is_file()
        )


def _tar(root: Path, files: list[Path]) -> IO[bytes]:
    archive = tempfile.TemporaryFile()  # noqa: SIM115 - it is kept until S3 can be reached
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for file in files:
            tar.add(root / file, str(file))
    archive.flush()
    return archive


def _upload(store: Store, archive: IO[bytes]) -> str:
    """Upload an archive, named by its content so that queued jobs keep theirs. Return the name."""
    # boto3 closes its file even if it fails, so it gets a second one that leaves ours open.
    with open(archive.fileno(), "rb", closefd=False) as content:
        content.seek(0)
        name = f"sources/{hashlib.file_digest(content, 'sha256').hexdigest()[:32]}.tar"
        content.seek(0)
        store.s3.upload_fileobj(content, **store.at(name))
    return name


def upload_snapshot(store: Store, root: Path, id: str) -> str:
    """Upload a snapshot's code, without its other files, and return the archive's name."""
    folder = root / SNAPSHOTS / id
    found = [path for path in folder.rglob("*") if path.is_file()]
    if (folder / SERVED).exists():
        served = os.fsdecode((folder / SERVED).read_bytes()).split("\0")
        found = [folder / name for name in [MANIFEST, SERVED, *served] if name]
    with _tar(root, sorted(path.relative_to(root) for path in found)) as archive:
        return _upload(store, archive)


def unpack(store: Store, data: str | None, snapshots: list[str], root: Path) -> None:
    """Make a job's study folder: first the data, and over it each snapshot's code, newest last."""
    for name in filter(None, [data, *snapshots]):
        body = store.s3.get_object(**store.at(name))["Body"]
        with tarfile.open(fileobj=body, mode="r|") as tar:
            tar.extractall(root, filter="data")
    found = (Snapshot.read(root, folder.name) for folder in (root / SNAPSHOTS).glob("*/"))
    for snapshot in sorted(filter(None, found), key=lambda snapshot: snapshot.time):
        copies = root / copy_of(snapshot.id, "")
        if copies.is_dir():
            shutil.copytree(copies, root, dirs_exist_ok=True)
