"""A job folder's copy in S3. Its manifest lists the files; to publish is to write that list."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from rlgrid.backends.batch import parts
from rlgrid.backends.batch.aws import MISSING, Store, error_code
from rlgrid.backends.batch.manifest import LeaseLost, ManifestObject
from rlgrid.files import replacing, stamp
from rlgrid.runs.job_folder import JobFolder

COPIES = "copies"


class S3Mirror:
    def __init__(self, store: Store, folder: JobFolder, copy: str) -> None:
        """Name the copy by `copy`. An empty name means the one that rlgrid 0.1 stored."""
        self.store, self.folder, self.copy = store, folder, copy
        self._prefix = f"{COPIES}/{folder.id}/{copy}" if copy else f"runs/{folder.id}"
        self.manifest = ManifestObject(store, f"{self._prefix}/manifest.json")

    def fetch_settings(self) -> None:
        name = f"{self._prefix}/{self.folder.settings.name}"
        parts.download(self.store, {"object": name}, self.folder.settings)

    def ask_to_stop(self, job_id: str) -> None:
        self.store.s3.put_object(**self.store.at(f"{self._prefix}/stop/{job_id}"), Body=b"")

    def asked_to_stop(self, job_id: str) -> bool:
        return f"{self._prefix}/stop/{job_id}" in self.store.paths(f"{self._prefix}/stop")

    def history(self) -> list[str]:
        """Return the token of each attempt in the local folder."""
        return [attempt.token for attempt in self.folder.read_attempts()]

    def has_all_attempts(self) -> bool:
        """Return whether the copy is as far along as the local folder, or further."""
        self.manifest.read()
        return _begins_with(self.manifest.value.history, self.history())

    def edits(self) -> list[tuple[str, object]]:
        """Return the name and stamp of each work file changed here, by the last manifest read."""
        stored = self.manifest.value.files
        work = ((name, path) for name, path in self._local_files().items() if self._is_work(path))
        files = ((name, path) for name, path in work if not path.is_symlink())
        return sorted((n, stamp(path)) for n, path in files if not _same(path, stored.get(n)))

    def result(self) -> bytes | None:
        """Return the content of the copy's result.json, or None if it has not finished."""
        self.manifest.read()
        if entry := self.manifest.value.files.get(self.folder.result_json.name):
            places = (self.store.at(part["object"]) for part in parts.parts_of(entry))
            return b"".join(self.store.s3.get_object(**at)["Body"].read() for at in places)
        return None

    def push(self) -> None:
        """Upload what has changed, then publish it all at once. The caller holds the lease."""
        before = self.manifest.value.files
        history = self.history()
        files: dict[str, dict[str, Any]] = {}
        with tempfile.TemporaryDirectory(dir=self.folder.path.parent, prefix=".push-") as spool:
            # Hard links pin each checkpoint as it is now, however long the upload takes. Logs and
            # metrics go on growing through them, so they are never older than the checkpoint.
            pinned: dict[str, Path] = {}
            for name, path in self._local_files().items():
                with suppress(FileNotFoundError):
                    if path.is_symlink():
                        files[name] = {"link": str(path.readlink())}
                    else:
                        pin = Path(spool, str(len(pinned)))
                        _pin(path, pin)
                        pinned[name] = pin
            for name, pin in pinned.items():
                files[name] = self._stored(pin, before.get(name, {}))
        self.manifest.update(files=files, history=history)
        self._delete(_objects(before) - _objects(files))

    def pull(self, with_work: bool = True) -> None:
        """Download the copy, unless the folder is further along. `with_work`: large files too."""
        for tries_left in (2, 1, 0):
            self.manifest.read()
            try:
                self._pull(with_work)
                break
            except ClientError as error:
                # A live job deletes the objects that its next push replaces.
                if error_code(error) not in MISSING or not tries_left:
                    raise

    def hand_over(self) -> None:
        """Give both sides whichever folder is further along, before a job starts."""
        self.pull()
        self.send()

    def send(self) -> None:
        """Upload the settings, and push the folder if its attempts differ and the lease is free."""
        if self.history() != self.manifest.value.history and self.manifest.try_lease("a driver"):
            with suppress(LeaseLost):
                self.push()
                self.manifest.update(holder=None)
        at = self.store.at(f"{self._prefix}/{self.folder.settings.name}")
        self.store.s3.put_object(**at, Body=self.folder.settings.read_bytes())

    def drop_unpublished(self) -> None:
        """Delete the uploads that a killed job never published. The caller holds the lease."""
        stored = self.store.paths(f"{self._prefix}/objects")
        self._delete(set(stored) - _objects(self.manifest.value.files))

    def erase(self) -> None:
        """Delete the copy. The manifest goes first, so that it never names a deleted object."""
        self._delete([self.manifest.path])
        self._delete(self.store.paths(self._prefix))

    def _pull(self, with_work: bool) -> None:
        remote = self.manifest.value
        ours, theirs = self.history(), remote.history
        if not theirs or (ours != theirs and _begins_with(ours, theirs)):
            return  # the copy has no attempts, or the local folder is further along
        if not _begins_with(theirs, ours):  # trained in two places: set ours aside, take the copy
            self.folder.set_aside(keep=[self.folder.settings, self.folder.job_json])
        # The files that mark the end come last, so a run never looks finished without its work.
        last = [path.name for path in self.folder.end_marks]
        for name in sorted(remote.files, key=lambda name: name in last):
            path = self.folder.path / name
            if with_work or not (name in last or self._is_work(path)):
                self._restore(path, remote.files[name])
        if with_work:
            for name, path in self._local_files().items():
                if name not in remote.files and (name in last or self._is_work(path)):
                    path.unlink()

    def _restore(self, path: Path, entry: dict[str, Any]) -> None:
        if "link" in entry:
            with replacing(path) as draft:
                draft.symlink_to(entry["link"])
        elif not _same(path, entry):
            parts.download(self.store, entry, path)
            os.utime(path, ns=(entry["mtime_ns"], entry["mtime_ns"]))

    def _stored(self, path: Path, before: dict[str, Any]) -> dict[str, Any]:
        """Upload a file unless its entry `before` still holds, and return its entry."""
        name = f"{self._prefix}/objects/{os.urandom(12).hex()}"
        return before if _same(path, before) else parts.upload(self.store, path, before, name)

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            self.store.s3.delete_object(**self.store.at(name))

    def _local_files(self) -> dict[str, Path]:
        written_by_driver = (self.folder.settings, self.folder.job_json)
        found = (
            Path(directory, name)
            for directory, folders, names in os.walk(self.folder.path)
            for name in folders + names
        )
        return {
            str(path.relative_to(self.folder.path)): path
            for path in found
            if (path.is_symlink() or path.is_file()) and path not in written_by_driver
        }

    def _is_work(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.folder.bulk))


def _begins_with(history: list[str], start: list[str]) -> bool:
    return history[: len(start)] == start


def _pin(path: Path, pin: Path) -> None:
    try:
        os.link(path, pin)
    except OSError:  # a driver's mount may have no hard links
        shutil.copy2(path, pin)


def _objects(files: dict[str, dict[str, Any]]) -> set[str]:
    return {part["object"] for entry in files.values() for part in parts.parts_of(entry)}


def _same(path: Path, entry: dict[str, Any] | None) -> bool:
    """Return whether a file has the size and time that its entry in the manifest gives."""
    if not entry or not path.exists():
        return False
    stat = path.stat()
    return (stat.st_size, stat.st_mtime_ns) == (entry.get("size"), entry.get("mtime_ns"))
