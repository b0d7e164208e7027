"""From an attempt's journals to its reads.json."""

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
from rlgrid.watch.journal import Seen
from rlgrid.watch.naming import declared
from rlgrid.watch.unseen import Unseen
from rlgrid.watch.walking import is_prose

UNKNOWN = f"{versions.DATED}changed while it ran"
UNSEEN_BYTES = 2**28  # of files that a run only may have read; those beyond go by their dates
LOGS = (".txt", ".csv", ".jsonl")
MOST_MEANINGS = 500  # beyond so many files, those of settings are data


class Recorder:
    """Asked again as an attempt goes on, it remembers each version that a file has had."""

    def __init__(
        self, run: Run, root: Path, earlier: Reads | None, installed: dict[str, str]
    ) -> None:
        """`earlier` is what the work that the attempt goes on from rests on."""
        self._run, self._root, self._earlier = run, root, earlier or Reads(str(root))
        self._installed = installed  # the packages of the trainer's Python
        self._versions = versions.Versions(root)
        self._known: dict[tuple[str, ...], str] = {}  # by path and stamp
        self._had: dict[str, set[str]] = defaultdict(set)  # of the files that count unseen
        self._snapshots = cache(lambda id: Snapshot.read(root, id) or Snapshot("", str(root)))

    def reads(self, seen: Seen) -> Reads:
        run, root, snapshot = self._run, self._root, self._snapshots(seen.snapshot)
        settings = texts_in([run.env, run.params, run.trainer["environ"]])
        unseen = Unseen(
            seen, snapshot, root, [text.replace("{root}", str(root)) for text in settings]
        )
        added, listed = declared(run.trainer.get("code", []), root)
        sure = added | unseen.named | {p for p in seen.paths["database"] if not _is_fresh(p, seen)}
        found = self._absent(seen, snapshot) | self._inputs(seen, snapshot)
        found |= self._unseen(seen, snapshot, sure, unseen.files - sure)
        found |= self._listings(seen, snapshot, listed | unseen.listings())
        self._versions.save()

        files = {
            name_of(on_host or path, root): sorted(own)
            for path, own in found.items()
            # What lies in a container's image is not on this disk.
            if own and ((on_host := seen.on_host(path)) or min(own).startswith(versions.CONTENT))
        }
        outputs = {name_of(path, root) for path in seen.outputs}
        earlier = {name: own for name, own in self._earlier.files.items() if name not in outputs}
        packages = defaultdict[str, list[str]](list)
        for _, package in seen.packages:
            name, _, version = package.partition("-")
            packages[name.lower()].append(version)
        for name, version in self._installed.items() if unseen.has_unknown_packages else ():
            packages.setdefault(name.lower(), [version])
        sites = [site for site, _ in seen.packages]
        own = Reads(str(root), [snapshot.id] * bool(snapshot.id), files, packages, sites)
        whole = replace(self._earlier, files=earlier) | own
        patterns = run.trainer.get("code", [])
        kept = {name: own for name, own in whole.files.items() if not is_excluded(name, patterns)}
        return replace(whole, files=kept)

    def _inputs(self, seen: Seen, snapshot: Snapshot) -> dict[str, set[str]]:
        """What it was seen to read, but for the files that it has then changed by itself."""
        found, outputs = {}, seen.outputs
        for path, marks in (seen.caches | seen.inputs).items():
            own = {self._version(seen.on_host(path) or path, mark, snapshot) for mark in marks}
            is_changed = path in outputs and {self._versions.content(Path(path))} != set(
                map(versions.bare, own)
            )
            if not (is_changed or self._is_only_backed_up(path, seen, snapshot)):
                found[path] = own
        # A link may come to lead elsewhere, although the trainer opened only its target.
        for link in seen.paths["link"]:
            target = os.path.realpath(link)
            behind = [path for path in found if f"{path}/".startswith(f"{target}/")]
            found |= {link + path.removeprefix(target): found[path] for path in behind}
        return found

    def _is_only_backed_up(self, path: str, seen: Seen, snapshot: Snapshot) -> bool:
        """A trainer that copies its whole folder takes the study file and the README along."""
        name = name_of(path, self._root)
        is_left_out = not (
            name.startswith("/") or name in snapshot.files or name in snapshot.others
        )
        is_ours = is_prose(path) or name.endswith(
            (".yaml", ".yml", ".smk", "Snakefile", ".schema.json")
        )
        return path in seen.paths["copied"] and is_left_out and is_ours

    def _version(self, path: str, mark: tuple[str, ...], snapshot: Snapshot) -> str:
        """`mark` is the name of an equal copy, or the stamp that the file had when it was read."""
        if len(mark) == 1:
            return snapshot.files.get(original_name(mark[0]), UNKNOWN)
        if (path, *mark) not in self._known:
            version = _stamp(path) == mark and self._content(path, snapshot)
            if not version or _stamp(path) != mark:  # too late
                version = versions.of_dates([("", int(mark[0]), int(mark[1]))])
            self._known[path, *mark] = version
        return self._known[path, *mark]

    def _content(self, path: str, snapshot: Snapshot) -> str | None:
        version = self._versions.content(Path(path))
        if version == snapshot.files.get(name_of(path, self._root)) or not is_code(path):
            return version
        is_many = len(self._known) > MOST_MEANINGS
        return version if is_many else self._versions.with_meaning(Path(path))

    def _absent(self, seen: Seen, snapshot: Snapshot) -> dict[str, set[str]]:
        """What it looked for in vain, in or around the project."""
        folders = {name.rpartition("/")[0] for name in snapshot.files if name.startswith("/")}
        folders.update(map(str, self._root.parents))
        missing = {
            path
            for path in seen.paths["missing"] - seen.paths["found"] - seen.outputs
            if (path.startswith(f"{self._root}/") or path.rpartition("/")[0] in folders)
            and "." in path.rpartition("/")[2]
            # Other than code, what has appeared meanwhile was most likely made by a library.
            and (is_code(path) or not os.path.exists(path))  # noqa: PTH110
        }
        modules = {f"{stem}.py" for stem in seen.paths["no module"]} - seen.outputs
        found = {path: {versions.ABSENT} for path in missing}
        found |= {path: {versions.NO_MODULE} for path in modules}
        for path in found if seen.is_elsewhere else ():
            if (name := name_of(path, self._root)) in snapshot.files or name in snapshot.others:
                found[path] = {versions.NOT_SENT}
        return found

    def _unseen(
        self, seen: Seen, snapshot: Snapshot, sure: set[str], maybe: set[str]
    ) -> dict[str, set[str]]:
        """A file may have been read at any time, so each version that it has had counts."""
        found, budget, skipped = {}, UNSEEN_BYTES, seen.outputs | seen.paths["read"]
        of_runs = cache(lambda: written.paths(self._root))
        stamps = {path: stamp for path in (sure | maybe) - skipped if (stamp := _stamp(path))}
        for path in sorted(stamps, key=lambda path: (int(stamps[path][0]), path)):
            name, had, (size, _, changed) = name_of(path, self._root), self._had[path], stamps[path]
            at_call = snapshot.files.get(name) or snapshot.others.get(name)
            is_fresh = int(changed) >= seen.began and not path.endswith("/")
            if path in seen.bound and (
                not is_fresh or Path(path).stat().st_ino == seen.bound[path]
            ):
                found[path] = {at_call or UNKNOWN}
                continue
            if is_fresh and (path in of_runs() or self._is_log(path, snapshot)):
                continue
            if is_fresh and not had:
                had.add(at_call or UNKNOWN)
            budget -= int(size) * (path not in sure)
            if path.endswith("/") or budget < 0:
                had.update(filter(None, [self._versions.dates(Path(path))]))
            else:
                had.add(self._version(path, stamps[path], snapshot))
            found[path] = had
        return found

    def _is_log(self, path: str, snapshot: Snapshot) -> bool:
        """Whether lines were only added to it."""
        with suppress(OSError):
            if path.endswith(LOGS):
                before = (self._root / copy_of(snapshot.id, name_of(path, self._root))).read_bytes()
                with Path(path).open("rb") as file:
                    return file.read(len(before)) == before and bool(file.read(1))
        return False

    def _listings(self, seen: Seen, snapshot: Snapshot, unseen: set[str]) -> dict[str, set[str]]:
        """But for the folders into which it writes."""
        found: dict[str, set[str]] = {}

        def version(folder: str, pattern: str, names: list[str]) -> str:
            """On another disk, the files that stayed behind must not pass for new ones."""
            start = name_of(f"{folder}/", self._root)
            for name in [*snapshot.files, *snapshot.others] if seen.is_elsewhere else ():
                if name.startswith(start) and (start or not name.startswith("/")):
                    names = [*names, "".join(name.removeprefix(start).partition("/")[:2])]
            return versions.of_names(set(names), pattern)

        for path in unseen:
            folder, _, pattern = path.rpartition("/")
            if names := versions.names_in(Path(folder)):
                self._had[path].add(version(folder, pattern, names))
            found[path] = self._had[path]
        for (folder, pattern), names in seen.listings.items():
            for narrow in _narrowed(pattern, folder, names, seen):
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


def _narrowed(pattern: str, folder: str, names: list[str], seen: Seen) -> list[str]:
    """A folder of code holds much else, so only the kinds of file that were read there count."""
    if pattern != "*" or not any(name.endswith(".py") for name in names):
        return [pattern] * any(mark in pattern for mark in "*?[")
    read = (name for name in names if f"{folder}/{name}" in seen.paths["read"])
    return list({f"*{Path(name).suffix}" for name in read}) or [pattern]


def _stamp(path: str) -> tuple[str, ...] | None:
    with suppress(OSError):
        stat = os.stat(path)  # noqa: PTH116 (a Path for each is slow)
        return str(stat.st_size), str(stat.st_mtime_ns), str(stat.st_ctime_ns)
    return None


def _is_fresh(path: str, seen: Seen) -> bool:
    return not (stamp := _stamp(path)) or int(stamp[2]) >= seen.began
