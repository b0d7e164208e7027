"""Turning an attempt's observations into its reads: each file with the versions that it saw."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from rlgrid.nested import texts_in
from rlgrid.runs import versions
from rlgrid.runs.file_kinds import is_code, is_excluded
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import Run
from rlgrid.runs.snapshot import Snapshot, copy_of, name_of, original_name
from rlgrid.watch import written
from rlgrid.watch.journal import Observations
from rlgrid.watch.project_files import declared, is_prose, is_within
from rlgrid.watch.unseen import UnseenReads

UNKNOWN = f"{versions.DATED}changed while it ran"
UNSEEN_BYTES = 2**28  # of files that a run only may have read; those beyond go by their dates
STUDY_FILES = (".yaml", ".yml", ".smk", "Snakefile", ".schema.json")
LOG_SUFFIXES = (".txt", ".csv", ".jsonl")
MOST_MEANINGS = 500  # files to parse, so that new comments are no edits; more are data

VersionsByPath = dict[str, set[str]]


class ReadsBuilder:
    """Builds an attempt's reads, repeatedly while it runs, and remembers each file's versions."""

    def __init__(
        self, run: Run, root: Path, earlier: Reads | None, installed: dict[str, str]
    ) -> None:
        """`earlier` are the reads of the attempts or the run that this attempt goes on from."""
        self._run = run
        self._root = root
        self._earlier = earlier or Reads(str(root))
        self._installed = installed  # the packages of the trainer's Python
        self._versions = versions.Versions(root)
        self._known: dict[tuple[str, ...], str] = {}  # by path and stamp
        self._versions_had: dict[str, set[str]] = defaultdict(set)  # of the files that count unseen
        self._snapshots = cache(lambda id: Snapshot.read(root, id) or Snapshot("", str(root)))

    def reads(self, seen: Observations) -> Reads:
        """Return the reads so far, with the earlier ones and without those that `code` excludes."""
        run, root = self._run, self._root
        snapshot = self._snapshots(seen.snapshot)
        patterns = run.trainer.get("code", [])
        texts = texts_in([run.env, run.params, run.trainer["environ"]])
        unseen = UnseenReads(seen, snapshot, root, [t.replace("{root}", str(root)) for t in texts])
        added, listed = declared(patterns, root)
        stamps = {path: _stamp(path) for path in seen.paths["database"]}
        databases = {path for path, stamp in stamps.items() if stamp and int(stamp[2]) < seen.began}
        # A database counts as an input only if it has not changed since the attempt began.
        sure = added | unseen.named | databases
        found = self._absent(seen, snapshot) | self._inputs(seen, snapshot)
        found |= self._unseen(seen, snapshot, sure, unseen.files - sure)
        found |= self._listings(seen, snapshot, listed | unseen.listings())
        self._versions.save()

        files = {}
        for path, had in found.items():
            on_host = seen.on_host(path)
            # A file in a container's image is not on this disk, so it needs a content version.
            if had and (on_host or min(had).startswith(versions.CONTENT)):
                files[name_of(on_host or path, root)] = sorted(had)
        snapshots = [snapshot.id] if snapshot.id else []
        sites = [site for site, _ in seen.packages]
        own = Reads(str(root), snapshots, files, self._packages(seen, unseen), sites)
        outputs = {name_of(path, root) for path in seen.outputs}
        earlier = {name: had for name, had in self._earlier.files.items() if name not in outputs}
        whole = replace(self._earlier, files=earlier) | own
        kept = {name: had for name, had in whole.files.items() if not is_excluded(name, patterns)}
        return replace(whole, files=kept)

    def _packages(self, seen: Observations, unseen: UnseenReads) -> dict[str, list[str]]:
        packages: dict[str, list[str]] = defaultdict(list)
        for _, package in seen.packages:
            name, _, version = package.partition("-")
            packages[name.lower()].append(version)
        if unseen.has_unknown_packages:
            for name, version in self._installed.items():
                packages.setdefault(name.lower(), [version])
        return packages

    def _inputs(self, seen: Observations, snapshot: Snapshot) -> VersionsByPath:
        """Return the files that the attempt was seen to read, unless it then changed them."""
        found = {}
        outputs = seen.outputs
        for path, marks in (seen.caches | seen.inputs).items():
            had = {self._version(seen.on_host(path) or path, mark, snapshot) for mark in marks}
            bare = map(versions.bare, had)
            if path in outputs and {self._versions.content(Path(path))} != set(bare):
                continue
            if not self._is_only_backed_up(path, seen, snapshot):
                found[path] = had
        # A link may come to lead elsewhere, although the trainer opened only its target.
        for link in seen.paths["link"]:
            target = os.path.realpath(link)
            behind = [path for path in found if is_within(path, target)]
            found |= {link + path.removeprefix(target): found[path] for path in behind}
        return found

    def _is_only_backed_up(self, path: str, seen: Observations, snapshot: Snapshot) -> bool:
        """Return whether a study file or document was only read to copy it, as for a backup."""
        name = name_of(path, self._root)
        is_left_out = not name.startswith("/") and not _is_listed(name, snapshot)
        is_ours = is_prose(path) or name.endswith(STUDY_FILES)
        return path in seen.paths["copied"] and is_left_out and is_ours

    def _version(self, path: str, mark: tuple[str, ...], snapshot: Snapshot) -> str:
        """Return the version that was read. `mark` holds an equal copy's name, or a `_stamp`."""
        if len(mark) == 1:
            return snapshot.files.get(original_name(mark[0]), UNKNOWN)
        if (path, *mark) not in self._known:
            version = _stamp(path) == mark and self._content(path, snapshot)
            if not version or _stamp(path) != mark:  # it has been edited since
                version = versions.of_dates([("", int(mark[0]), int(mark[1]))])
            self._known[path, *mark] = version
        return self._known[path, *mark]

    def _content(self, path: str, snapshot: Snapshot) -> str | None:
        """Return a file's present version. For code without a copy, that includes its meaning."""
        version = self._versions.content(Path(path))
        if version == snapshot.files.get(name_of(path, self._root)) or not is_code(path):
            return version
        is_many = len(self._known) > MOST_MEANINGS
        return version if is_many else self._versions.with_meaning(Path(path))

    def _absent(self, seen: Observations, snapshot: Snapshot) -> VersionsByPath:
        """Return the files that the attempt looked for in vain, in or around the project."""
        folders = {name.rpartition("/")[0] for name in snapshot.files if name.startswith("/")}
        folders.update(map(str, self._root.parents))
        missing = {
            path
            for path in seen.paths["missing"] - seen.paths["found"] - seen.outputs
            if (path.startswith(f"{self._root}/") or path.rpartition("/")[0] in folders)
            and "." in path.rpartition("/")[2]
            # Leave out data that has appeared meanwhile: most likely a library made it.
            and (is_code(path) or not os.path.exists(path))  # noqa: PTH110
        }
        modules = {f"{stem}.py" for stem in seen.paths["no module"]} - seen.outputs
        found = {path: {versions.ABSENT} for path in missing}
        found |= {path: {versions.NO_MODULE} for path in modules}
        if seen.is_elsewhere:
            for path in found:
                if _is_listed(name_of(path, self._root), snapshot):
                    found[path] = {versions.NOT_SENT}
        return found

    def _unseen(
        self, seen: Observations, snapshot: Snapshot, sure: set[str], maybe: set[str]
    ) -> VersionsByPath:
        """Return the files read unseen, for `sure` or `maybe`, with each version they have had."""
        found = {}
        budget = UNSEEN_BYTES
        skipped = seen.outputs | seen.paths["read"]
        written_by_runs = cache(lambda: written.paths(self._root))
        stamps = {path: stamp for path in (sure | maybe) - skipped if (stamp := _stamp(path))}
        for path in sorted(stamps, key=lambda path: (int(stamps[path][0]), path)):
            name = name_of(path, self._root)
            had = self._versions_had[path]  # all count, since it may have been read at any time
            size, _, changed = stamps[path]
            at_call = snapshot.files.get(name) or snapshot.others.get(name)
            is_fresh = int(changed) >= seen.began and not path.endswith("/")
            # It read the snapshot's mounted copy, unless the file has been replaced since.
            if path in seen.bound and (
                not is_fresh or Path(path).stat().st_ino == seen.bound[path]
            ):
                found[path] = {at_call or UNKNOWN}
                continue
            if is_fresh and (path in written_by_runs() or self._is_log(path, snapshot)):
                continue
            if is_fresh and not had:  # it changed before our first look, so add the older version
                had.add(at_call or UNKNOWN)
            if path not in sure:
                budget -= int(size)
            if path.endswith("/") or budget < 0:
                had.update(filter(None, [self._versions.dates(Path(path))]))
            else:
                had.add(self._version(path, stamps[path], snapshot))
            found[path] = had
        return found

    def _is_log(self, path: str, snapshot: Snapshot) -> bool:
        """Return whether a file is named like a log, and has only grown since the snapshot."""
        with suppress(OSError):
            if path.endswith(LOG_SUFFIXES):
                before = (self._root / copy_of(snapshot.id, name_of(path, self._root))).read_bytes()
                with Path(path).open("rb") as file:
                    return file.read(len(before)) == before and bool(file.read(1))
        return False

    def _listings(self, seen: Observations, snapshot: Snapshot, unseen: set[str]) -> VersionsByPath:
        """Return the globs that it listed, seen or `unseen`, unless they match what it wrote."""
        found: VersionsByPath = {}

        def version(folder: str, pattern: str, names: list[str]) -> str:
            present = set(names)
            # On another disk, the files that stayed behind must not pass for new ones.
            if seen.is_elsewhere:
                start = name_of(f"{folder}/", self._root)
                for name in [*snapshot.files, *snapshot.others]:
                    if name.startswith(start) and (start or not name.startswith("/")):
                        present.add("".join(name.removeprefix(start).partition("/")[:2]))
            return versions.of_names(present, pattern)

        for path in unseen:
            folder, _, pattern = path.rpartition("/")
            if names := versions.names_in(Path(folder)):
                self._versions_had[path].add(version(folder, pattern, names))
            found[path] = self._versions_had[path]
        for (folder, pattern), names in seen.listings.items():
            for narrow in _globs(pattern, folder, names, seen):
                found[f"{folder}/{narrow}"] = {version(folder, narrow, names)}
        made = {*seen.outputs, *seen.paths["mkdir"]} if found else set()
        busy = {(str(p.parent), p.name) for own in map(Path, made) for p in [own, *own.parents]}
        return {
            pattern: own
            for pattern, own in found.items()
            if not any(
                folder == os.path.dirname(pattern) and fnmatchcase(name, Path(pattern).name)  # noqa: PTH120
                for folder, name in busy
            )
        }


def _globs(pattern: str, folder: str, names: list[str], seen: Observations) -> list[str]:
    """Return the globs that count for a listing. Among code, `*` narrows to the suffixes read."""
    if pattern != "*" or not any(name.endswith(".py") for name in names):
        return [pattern] if any(mark in pattern for mark in "*?[") else []
    read = (name for name in names if f"{folder}/{name}" in seen.paths["read"])
    return list({f"*{Path(name).suffix}" for name in read}) or [pattern]


def _is_listed(name: str, snapshot: Snapshot) -> bool:
    return name in snapshot.files or name in snapshot.others


def _stamp(path: str) -> tuple[str, ...] | None:
    """Return a file's size, mtime and ctime as the journal has them, or None if it is gone."""
    with suppress(OSError):
        stat = os.stat(path)  # noqa: PTH116 (a Path for each is slow)
        return str(stat.st_size), str(stat.st_mtime_ns), str(stat.st_ctime_ns)
    return None
