"""The files that a study's runs have read, as an archive holds them."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from rlgrid.code.keeps import Keep
from rlgrid.code.worktree import Worktree
from rlgrid.credentials import hide_literal_secrets, holds_secret
from rlgrid.exchange.cleaning import Cleaner
from rlgrid.files import write_json
from rlgrid.runs import versions
from rlgrid.runs.file_kinds import PROGRAMS, PROSE
from rlgrid.runs.reads import Reads
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot, copy_name, copy_of, locate, name_of
from rlgrid.watch.site.rlgrid_hook.copies import SERVED


class UsedCode:
    """The part of each snapshot that was read, and the files that were listed beside it."""

    def __init__(self, all_reads: Iterable[Reads], worktree: Worktree) -> None:
        self._root = worktree.root
        self.snapshots: dict[str, Snapshot] = {}
        self.files: dict[str, set[str]] = {}  # by snapshot: the names of its files
        self.missing: set[Path] = set()  # files that were read, but that no snapshot has
        with_secrets: set[Path] = set()
        for reads in {reads.id: reads for reads in all_reads}.values():
            stored = set()
            for snapshot in filter(None, map(worktree.snapshot, reads.snapshots)):
                self.snapshots[snapshot.id] = snapshot
                stored |= (used := _used_files(snapshot, reads))
                self.files.setdefault(snapshot.id, set()).update(used)
            for name, seen in reads.files.items():
                if name not in stored and seen[0].startswith((versions.CONTENT, versions.DATED)):
                    path = locate(name, reads.root, self._root)
                    if self._only_has_a_secret(path, seen):
                        with_secrets.add(path)
                    else:
                        self.missing.add(path)
        study_files = {self._root / path for path in worktree.study.source.paths}
        self.missing = {p for p in self.missing - study_files if not p.name.endswith(PROSE)}
        self.paths = with_secrets | {
            locate(name, self.snapshots[id].root, self._root)
            for id, names in self.files.items()
            for name in names
        }
        # The folder that holds the study and all of its code.
        self.project = Path(os.path.commonpath([self._root, *self.paths]))

    def _only_has_a_secret(self, path: Path, seen: list[str]) -> bool:
        """Whether a program is as it was read, and was kept out of snapshots for a secret in it."""
        if not (path.name.endswith(PROGRAMS) and path.is_relative_to(self._root) and path.exists()):
            return False
        content = path.read_bytes()
        cleaned = hide_literal_secrets(content.decode(errors="replace")).encode()
        return (
            set(map(versions.bare, seen)) == {versions.of_bytes(content)}
            and holds_secret(path.name, content, is_program=True)
            and not holds_secret(path.name, cleaned, is_program=True)
        )


def _used_files(snapshot: Snapshot, reads: Reads) -> set[str]:
    used = snapshot.files.keys() & reads.files.keys()
    for listing, seen in reads.files.items():
        if seen[0].startswith(versions.NAMES):
            folder = os.path.dirname(listing)  # noqa: PTH120
            inside = (name for name in snapshot.files if os.path.dirname(name) == folder)  # noqa: PTH120
            used.update(name for name in inside if fnmatchcase(name, listing))
    return used


class CodeWriter:
    """Writes the used code into an archive, and gives its records the names and versions there."""

    def __init__(self, used: UsedCode, worktree: Worktree, cleaner: Cleaner) -> None:
        self._used, self._worktree, self._cleaner = used, worktree, cleaner
        self._root = self._cleaned(worktree.root)  # as the archive's records call it
        self._top = Path(os.path.commonpath([self._root, *map(self._cleaned, used.paths)]))
        self.subfolder = self._root.relative_to(self._top)  # of the study, in the archive
        self._versions: dict[str, str] = {}  # of each file that cleaning has changed
        self._reads: dict[str, Reads] = {}

    def write(self, top: Path) -> None:
        """Write the snapshots, and each used file as it is now."""
        root, study = self._worktree.root, top / self.subfolder
        for path in self._used.paths:
            if path.is_file():
                self._copy(path, top / self._cleaned(path).relative_to(self._top))
        for id, snapshot in self._used.snapshots.items():
            files = {}
            for name in sorted(self._used.files[id]):
                new = self._name(name, snapshot.root)
                files[new] = self._copy(root / copy_of(id, name), study / copy_of(id, new))
            folders = (locate(name, snapshot.root, root) for name in snapshot.imports)
            imports = [f for f in folders if any(p.is_relative_to(f) for p in self._used.paths)]
            names = [self._name(str(folder), str(root)) for folder in imports]
            manifest = Snapshot(id, str(self._root), snapshot.time, files, {}, names)
            write_json(study / SNAPSHOTS / id / MANIFEST, vars(manifest), durable=False)
            served = "\0".join(["", *map(copy_name, files), ""])
            (study / SNAPSHOTS / id / SERVED).write_bytes(os.fsencode(served))

    def write_keeps(self, study: Path, reads_by_run: dict[str, Reads]) -> None:
        """Write the keeps that apply to these runs, each naming just those."""
        keeps, root = self._worktree.kept, str(self._worktree.root)
        runs_by_keep: dict[str, list[str]] = {}
        for run, reads in sorted(reads_by_run.items()):
            for name in keeps.of(run, reads.snapshots):
                runs_by_keep.setdefault(name, []).append(self._cleaner.clean_setting(run))
        for name, runs in runs_by_keep.items():
            keep = keeps.by_name[name]
            old, new = (self._files(files, root) for files in (keep.old, keep.new))
            Keep(keep.date, runs, old, new, name=name).write(study)

    def missing(self) -> list[str]:
        """Return where `rlgrid reproduce` looks for the missing files, from the study folder."""
        return sorted(os.path.relpath(self._cleaned(p), self._root) for p in self._used.missing)

    def reads(self, reads: Reads) -> Reads:
        """Return a job's reads, with only the files that the archive holds."""
        if reads.id not in self._reads:
            files = self._files(reads.files, reads.root)
            self._reads[reads.id] = Reads(str(self._root), reads.snapshots, files, reads.packages)
        return self._reads[reads.id]

    def _files(self, files: dict[str, list[str]], old_root: str) -> dict[str, list[str]]:
        return {
            self._name(name, old_root): [self._versions.get(versions.bare(v), v) for v in seen]
            for name, seen in files.items()
            if locate(name, old_root, self._worktree.root) in self._used.paths
        }

    def _name(self, name: str, old_root: str) -> str:
        return name_of(self._cleaned(locate(name, old_root, self._worktree.root)), self._root)

    def _cleaned(self, path: Path) -> Path:
        return Path(self._cleaner.clean_setting(str(path)))

    def _copy(self, source: Path, target: Path) -> str:
        """Copy a file, cleaned, and return its new version."""
        content = source.read_bytes()
        cleaned = self._cleaner.clean_file(source.name, content)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(cleaned)
        target.chmod(0o755 if os.access(source, os.X_OK) else 0o644)
        version = versions.of_bytes(cleaned)
        if cleaned != content:
            self._versions[versions.of_bytes(content)] = version
        return version
