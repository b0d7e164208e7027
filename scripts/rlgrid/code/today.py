"""Today's code: a snapshot for each run, and how an older one differs from it."""

import os
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path

from humanfriendly import format_size

from rlgrid import UserError
from rlgrid.code import reading
from rlgrid.code.files import MOST_BYTES, Files
from rlgrid.code.reach import Reach, is_excluded
from rlgrid.code.store import History
from rlgrid.files import fingerprint, write_json
from rlgrid.runs.command import templates
from rlgrid.runs.commits import Commit, code_version
from rlgrid.runs.run import CodeRecord, Run
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot, name_of
from rlgrid.study import Study


class Today:
    def __init__(self, study: Study, root: Path, frozen: Iterable[str] = ()) -> None:
        """With `frozen` snapshots, it is their code in today's folders."""
        self.study, self.root, self.history = study, root, History.read(root)
        self._taken: dict[str, Snapshot] = {}
        self._records: dict[object, CodeRecord | None] = {}
        self._stored = cache(lambda id: Snapshot.read(root, id))
        self._changes, self._take = cache(self._compare), cache(self._snapshot)
        old = (self._stored(id) for id in frozen)
        copies = {root / n: root / s.copy_of(n) for s in old if s for n in s.files}
        self.files = Files(root, [*study.source.paths, *map(Path, self.history.outputs)], copies)

    def snapshot(self, id: str) -> Snapshot | None:
        return self._taken.get(id) or self._stored(id)

    def reach(self, run: Run, command: list[str] | None = None) -> Reach:
        in_command = ("command", "parent_args", "resume_args")
        words = command or [text for key, text in templates(run.trainer) if key[-1] in in_command]
        try:
            return Reach(self.files, run, words)
        except UserError as error:
            raise self.study.source.error(["trainers", run.trainer["name"]], str(error)) from None

    def code(self, run: Run, command: list[str] | None = None) -> CodeRecord | None:
        """For its training, or for another command of its trainer. None if it reaches no code."""
        seed = run.seed if run.trainer["name"] in self._trainers_with_files_by_seed else None
        key = run.env, run.model, id(run.params), seed, tuple(command or ())
        if key not in self._records:
            reach = self.reach(run, command)
            self._check_size(run, reach.files)
            parts = reach.files, reach.imports, self._neighbours(reach)
            self._records[key] = self._take(*map(frozenset, parts)) if reach.files else None
        return self._records[key]

    def changes(self, code: CodeRecord, run: Run) -> list[str]:
        """The files that mean something else today. One that is new cannot have reached the run."""
        if not self.snapshot(code["snapshot"]):
            today = self.code(run)
            same = today and today["version"] == code["version"]
            return [] if same else [f"{SNAPSHOTS / code['snapshot']}, which is gone"]
        return self._changes(code["snapshot"], tuple(run.trainer.get("code", [])))

    def save(self, codes: Iterable[CodeRecord | None]) -> None:
        for id in {code["snapshot"] for code in codes if code} & self._taken.keys():
            snapshot = self._taken[id]
            if Snapshot.read(self.root, id):
                continue
            for name in snapshot.files:
                copy = self.root / snapshot.copy_of(name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self.files.content(self.root / name) or b"")
                copy.chmod(0o755 if os.access(self.root / name, os.X_OK) else 0o644)
            write_json(self.root / SNAPSHOTS / id / MANIFEST, vars(snapshot))  # now it counts

    def _compare(self, id: str, patterns: tuple[str, ...]) -> list[str]:
        own = self._differing(id, patterns)
        kept = [
            sorted({name for new in entry["new"] for name in self._differing(new, patterns)})
            for entry in self.history.kept
            if id in entry["old"]
        ]
        return [own, *kept][-1] if own and all(kept) else []

    def _differing(self, id: str, patterns: tuple[str, ...]) -> list[str]:
        if not (snapshot := self.snapshot(id)):
            return [f"{SNAPSHOTS / id}, which is gone"]
        return [
            name
            for name, digest in snapshot.files.items()
            if not (is_excluded(name, list(patterns)) or self.files.is_left_out(self.root / name))
            if not (found := self.files.read(self.root / name)) or found.digest != digest
        ]

    def _snapshot(
        self, files: frozenset[Path], imports: frozenset[Path], neighbours: frozenset[Path]
    ) -> CodeRecord:
        root, ordered = self.root, sorted(files)
        meanings = {
            name_of(p, root): found.digest for p in ordered if (found := self.files.read(p))
        }
        contents = [reading.sha256(self.files.content(path) or b"") for path in ordered]
        places = [sorted(name_of(path, root) for path in paths) for paths in (imports, neighbours)]
        id = fingerprint(meanings, contents, places)[:12]
        self._taken[id] = Snapshot(id, meanings, *places)
        return CodeRecord(snapshot=id, version=fingerprint(meanings)[:12], **self._commit)

    def _neighbours(self, reach: Reach) -> set[Path]:
        """Such as `../data`, or the `configs` of a package's repository."""
        outside = {path.parent for path in reach.files if not path.is_relative_to(self.root)}
        above = {self.root.parent, *(up for folder in outside for up in folder.parents[:2])}
        names = reach.names.mentioned | reach.names.imported
        return {
            path
            for folder in above - outside
            for path in self.files.entries(folder)
            if path.name.partition(".")[0] in names
            and not any(file.is_relative_to(path) for file in [self.root, *reach.files])
        }

    @cached_property
    def _commit(self) -> Commit:
        return code_version(self.root)

    def _check_size(self, run: Run, files: set[Path]) -> None:
        sizes = {path: len(self.files.content(path) or b"") for path in files}
        if sum(sizes.values()) > MOST_BYTES:
            largest = sorted(sizes, key=lambda path: -sizes[path])[:3]
            names = ", ".join(
                f"{name_of(p, self.root)} ({format_size(p.stat().st_size)})" for p in largest
            )
            first = name_of(largest[0], self.root)
            raise self.study.source.error(
                ["trainers", run.trainer["name"], "code"],
                f"its code takes more than the limit of {MOST_BYTES >> 20} MB. The largest files "
                f'are {names}. Leave data out, as in `code: ["!{first}"]`.',
            )

    @cached_property
    def _trainers_with_files_by_seed(self) -> set[str]:
        trainers = {run.trainer["name"]: run.trainer for run in self.study.all_runs}
        return {
            name
            for name, trainer in trainers.items()
            if any("{seed}" in text and "{root}" in text for _, text in templates(trainer))
        }
