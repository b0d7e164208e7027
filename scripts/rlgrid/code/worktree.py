"""The project as it is today, and which of the files that a job read have changed since."""

from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from rlgrid.code.draft import SnapshotDraft
from rlgrid.code.kept import GONE, Kept
from rlgrid.files import Damaged, fingerprint, read_json
from rlgrid.runs import versions
from rlgrid.runs.file_kinds import PROGRAMS, is_code, is_excluded
from rlgrid.runs.meaning import meaning
from rlgrid.runs.reads import Reads, Records
from rlgrid.runs.run import CodeRecord, Run
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot, copy_of, locate
from rlgrid.study import Study


class Worktree:
    """It looks at each file once, and so does not notice later edits."""

    def __init__(self, study: Study, root: Path) -> None:
        self.study, self.root = study, root
        self.records, self.kept, self.versions = Records(root), Kept(root), versions.Versions(root)
        self.snapshot = cache(lambda id: Snapshot.read(root, id))
        self.unobserved = cache(self._unobserved)
        self._like, self._meaning = cache(self.versions.like), cache(self._meaning_of)
        self._changes: dict[object, list[str]] = {}

    @cached_property
    def draft(self) -> SnapshotDraft:
        return SnapshotDraft(self.study, self.root)

    @property
    def code(self) -> CodeRecord:
        """For a job that begins now. Before it does, `draft` must be saved."""
        return self.draft.code

    def changes(self, reads: Reads, run: Run, since: Snapshot | None = None) -> list[str]:
        """The files that mean something else today or, if given, in that snapshot."""
        keeps, patterns = self.kept.of(run.id, reads.snapshots), run.trainer.get("code", [])
        key = reads.id, keeps, tuple(patterns), since and since.id
        if key not in self._changes:
            self._changes[key] = [
                name
                for name, seen in reads.files.items()
                if not all(self._holds(reads, name, version, keeps, since) for version in seen)
                and not is_excluded(name, patterns)
            ]
        return self._changes[key]

    def version(self, reads: Reads, name: str, like: str) -> str | None:
        """Today's. None for data that is not on this disk, which outdates nothing."""
        path = locate(name, reads.root, self.root)
        if found := self._like(path, like):
            return found
        was_here = any(
            name in snapshot.files or (name in snapshot.others and snapshot.root == str(self.root))
            for snapshot in self._snapshots(reads)
        )
        is_near = path.parent.is_dir() or (name.endswith(PROGRAMS) and not name.startswith("/"))
        return GONE if was_here and is_code(name) and is_near else None

    def version_to_keep(self, reads: Reads, name: str, like: str) -> str | None:
        """Today's, with its meaning, so that a later comment does not undo the keep."""
        if (version := self.version(reads, name, like)) and version.startswith(versions.CONTENT):
            digest = is_code(name) and self._meaning(locate(name, reads.root, self.root))
            return f"{version}:{digest}" if digest else version
        return version

    def meaning(self, name: str, version: str, snapshots: list[str]) -> str:
        """A text that two versions share if they differ only in comments and layout."""
        if version.count(":") == 3:
            return version.rpartition(":")[2]
        copy = self.copy(name, version, snapshots)
        return (copy and self._meaning(copy)) or version

    def copy(self, name: str, version: str, snapshots: list[str]) -> Path | None:
        for snapshot in filter(None, map(self.snapshot, snapshots)):
            if snapshot.files.get(name) == versions.bare(version):
                return self.root / copy_of(snapshot.id, name)
        return None

    def snapshot_of_format_2(self, version: str) -> Reads | None:
        """The files of the one that has this version, after which a search was named there."""
        for path in (self.root / SNAPSHOTS).glob(f"*/{MANIFEST}") if "-" not in version else ():
            with suppress(Damaged, LookupError, TypeError):
                if fingerprint(read_json(path)["files"])[:12] == version:
                    return self.unobserved(path.parent.name)
        return None

    def _holds(
        self, reads: Reads, name: str, seen: str, keeps: tuple[str, ...], since: Snapshot | None
    ) -> bool:
        accepted = self.kept.equals(keeps, name, seen)
        if since:
            path, now = self.root / copy_of(since.id, name), since.files.get(name)
            if not now or now in map(versions.bare, accepted):
                return True
        else:
            path = locate(name, reads.root, self.root)
            if any(
                self.version(reads, name, own) in (None, versions.bare(own)) for own in accepted
            ):
                return True
        snapshots = [*reads.snapshots, *self.kept.snapshots]
        meanings = {self.meaning(name, own, snapshots) for own in accepted}
        return is_code(name) and self._meaning(path) in meanings

    def _meaning_of(self, path: Path) -> str | None:
        with suppress(OSError):
            if path.stat().st_size <= 4 * versions.LARGEST_CODE:
                return meaning(path.read_bytes(), path.name)
        return None

    def _snapshots(self, reads: Reads) -> list[Snapshot]:
        return list(filter(None, map(self.snapshot, reads.snapshots)))

    def _unobserved(self, snapshot: str) -> Reads | None:
        """For a job that has only a snapshot, as in format 2."""
        if not (found := self.snapshot(snapshot)):
            return None
        reads = Reads.of_snapshot(found)
        with suppress(Damaged, LookupError, TypeError):
            for name in read_json(self.root / SNAPSHOTS / "history.json")["outputs"]:
                reads.files.pop(name, None)
        return reads
