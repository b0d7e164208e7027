"""The project's files as they are now, and which of those that a job read have changed."""

from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from rlgrid.code import old_formats
from rlgrid.code.draft import SnapshotDraft
from rlgrid.code.keeps import Keeps
from rlgrid.runs import versions
from rlgrid.runs.file_kinds import PROGRAMS, is_code, is_excluded
from rlgrid.runs.meaning import meaning
from rlgrid.runs.reads import Reads, ReadsCache
from rlgrid.runs.run import CodeRecord, Run
from rlgrid.runs.snapshot import Snapshot, copy_of, locate
from rlgrid.study import Study


class Worktree:
    """The project's current files. Each is looked at once, so later edits go unnoticed."""

    def __init__(self, study: Study, root: Path) -> None:
        self.study, self.root = study, root
        self.records = ReadsCache(root)
        self.kept = Keeps(root)
        self.versions = versions.Versions(root)
        self.snapshot = cache(lambda id: Snapshot.read(root, id))
        # All that a job without a reads.json may have read, by the id of its snapshot.
        self.unobserved = cache(lambda id: old_formats.reads_of_snapshot(id, root))
        self._version_of = cache(self.versions.of_same_kind)
        self._meaning_of = cache(_meaning_of_file)
        self._changes: dict[object, list[str]] = {}

    @cached_property
    def draft(self) -> SnapshotDraft:
        return SnapshotDraft(self.study, self.root)

    @property
    def code(self) -> CodeRecord:
        """The code for a job that begins now. Save `draft` before the job starts."""
        return self.draft.code

    def changes(self, reads: Reads, run: Run, snapshot: Snapshot | None = None) -> list[str]:
        """Return the files of `reads` that outdate `run`, now or as of `snapshot`.

        Comments and layout do not count, nor edits that are kept, nor files that the trainer's
        `code` excludes.
        """
        keeps = self.kept.of(run.id, reads.snapshots)
        patterns = run.trainer.get("code", [])
        key = reads.id, keeps, tuple(patterns), snapshot and snapshot.id
        if key not in self._changes:
            self._changes[key] = [
                name
                for name, seen in reads.files.items()
                if any(self._has_changed(reads, name, old, keeps, snapshot) for old in seen)
                and not is_excluded(name, patterns)
            ]
        return self._changes[key]

    def _has_changed(
        self, reads: Reads, name: str, old: str, keeps: tuple[str, ...], snapshot: Snapshot | None
    ) -> bool:
        """Whether a file read in version `old` differs in meaning now, or in `snapshot`."""
        accepted = self.kept.accepted_versions(keeps, name, old)
        if snapshot:
            path = self.root / copy_of(snapshot.id, name)
            version = snapshot.files.get(name)
            if not version or version in map(versions.bare, accepted):
                return False
        else:
            path = locate(name, reads.root, self.root)
            for version in accepted:
                if self.current_version(reads, name, version) in (None, versions.bare(version)):
                    return False
        snapshots = [*reads.snapshots, *self.kept.snapshots]
        meanings = {self.meaning(name, version, snapshots) for version in accepted}
        return not (is_code(name) and self._meaning_of(path) in meanings)

    def current_version(self, reads: Reads, name: str, old: str) -> str | None:
        """Return a file's version now, of the same kind as its version `old`.

        A missing file is DELETED if it is code that a snapshot had. Otherwise it is taken for data
        that is not on this disk, which outdates nothing, and the result is None.
        """
        path = locate(name, reads.root, self.root)
        if version := self._version_of(path, old):
            return version
        was_here = any(
            name in snapshot.files or (name in snapshot.others and snapshot.root == str(self.root))
            for snapshot in filter(None, map(self.snapshot, reads.snapshots))
        )
        is_own_program = name.endswith(PROGRAMS) and not name.startswith("/")
        belongs_here = path.parent.is_dir() or is_own_program
        return versions.DELETED if was_here and is_code(name) and belongs_here else None

    def version_to_keep(self, reads: Reads, name: str, old: str) -> str | None:
        """Return `current_version` with its meaning, so that a later comment undoes no keep."""
        version = self.current_version(reads, name, old)
        if not (version and version.startswith(versions.CONTENT) and is_code(name)):
            return version
        digest = self._meaning_of(locate(name, reads.root, self.root))
        return f"{version}:{digest}" if digest else version

    def meaning(self, name: str, version: str, snapshots: list[str]) -> str:
        """Return a text that two versions of a file share if only comments and layout differ."""
        if version.count(":") == 3:  # it ends in the digest of its meaning
            return version.rpartition(":")[2]
        copy = self.find_copy(name, version, snapshots)
        return (copy and self._meaning_of(copy)) or version

    def find_copy(self, name: str, version: str, snapshots: list[str]) -> Path | None:
        """Return a stored copy of a file in this version, if one of the `snapshots` has one."""
        for snapshot in filter(None, map(self.snapshot, snapshots)):
            if snapshot.files.get(name) == versions.bare(version):
                return self.root / copy_of(snapshot.id, name)
        return None


def _meaning_of_file(path: Path) -> str | None:
    with suppress(OSError):
        if path.stat().st_size <= versions.LARGEST_COMPARED:
            return meaning(path.read_bytes(), path.name)
    return None
