"""Taking code and data to a job that shares no disk with it."""

import hashlib
import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlgrid import UserError
from rlgrid.backends.batch.aws import Store
from rlgrid.code.folders import is_code
from rlgrid.runs.command import templates
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import SNAPSHOTS, Snapshot

MOST_BYTES = 500 * 2**20


def files_to_ship(root: Path, to_train: list[Run], to_evaluate: list[Run]) -> list[Path]:
    files = sorted({*_tracked(root, to_train, to_evaluate), *_starting_points(root, to_train)})
    if (size := sum((root / file).stat().st_size for file in files)) > MOST_BYTES:
        raise UserError(
            f"The files that git tracks or `init_from` names take {size >> 20} MB, and the limit "
            f"for a Batch job is {MOST_BYTES >> 20} MB. Put large data into the image."
        )
    return files


def _tracked(root: Path, to_train: list[Run], to_evaluate: list[Run]) -> list[Path]:
    """The files that git tracks, if any trainer uses `{root}`. Others may be secrets."""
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
    ids = {run.code["snapshot"] for run in [*to_train, *to_evaluate] if run.code}
    snapshots = (Snapshot.read(root, id) for id in ids)
    code = [Path(name) for snapshot in snapshots if snapshot for name in snapshot.files]
    for name, path in (entry for entry in named if not is_code(root / entry[1])):
        if (root / path).exists() and not any(f.is_relative_to(path) for f in [*files, *code]):
            raise UserError(
                f"trainers.{name}: {root / path} would be left behind: only code and the files "
                "that git tracks go to AWS Batch. "
                f"Run `git {'init && git ' * bool(listing.returncode)}add {path}`."
            )
    return files


def _starting_points(root: Path, runs: list[Run]) -> Iterator[Path]:
    for path in {Path(run.parent["path"]) for run in runs if run.parent and not run.parent_id}:
        if path.is_absolute() or ".." in path.parts:
            raise UserError(f"init_from: for Batch, {path} must lie inside the study folder.")
        yield from (
            p.relative_to(root) for p in [root / path, *(root / path).rglob("*")] if p.is_file()
        )


def upload(store: Store, root: Path, files: list[Path]) -> str:
    """Named by its content, so that queued jobs keep the code with which they were submitted."""
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for file in files:
                tar.add(root / file, str(file))
        archive.seek(0)
        name = f"sources/{hashlib.file_digest(archive, 'sha256').hexdigest()[:32]}.tar"
        archive.seek(0)
        store.s3.upload_fileobj(archive, **store.at(name))
    return name


def upload_snapshot(store: Store, root: Path, id: str) -> str:
    found = (path for path in (root / SNAPSHOTS / id).rglob("*") if path.is_file())
    return upload(store, root, sorted(path.relative_to(root) for path in found))


def unpack(store: Store, name: str, root: Path) -> None:
    body = store.s3.get_object(**store.at(name))["Body"]
    with tarfile.open(fileobj=body, mode="r|") as tar:
        tar.extractall(root, filter="data")
