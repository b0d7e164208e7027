"""Today's code: a snapshot for each run, and how an older one differs from it."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

from humanfriendly import format_size

from rlgrid import UserError
from rlgrid.code.files import MOST_BYTES, Files
from rlgrid.code.outputs import Outputs
from rlgrid.code.reach import Reach
from rlgrid.code.start import Start, Starts
from rlgrid.code.store import History
from rlgrid.files import fingerprint, write_json
from rlgrid.runs.commits import Commit, code_version
from rlgrid.runs.folder import RUNS
from rlgrid.runs.run import CodeRecord, Run
from rlgrid.runs.snapshot import MANIFEST, SNAPSHOTS, Snapshot, looks_like_code, name_of
from rlgrid.study import Study


class Today:
    def __init__(self, study: Study, root: Path) -> None:
        self.study, self.root, self.history = study, root, History.read(root)
        self._began = time.time()
        self._taken: dict[str, Snapshot] = {}
        self._starts: dict[tuple[str, tuple[str, ...]], Starts] = {}
        self._reaches: dict[object, Reach] = {}  # by a run's settings, and by what they name
        self._stored = cache(lambda id: Snapshot.read(root, id))
        self._changes, self._take = cache(self._compare), cache(self._snapshot)
        self._code_in = cache(lambda f: list(filter(looks_like_code, self.files.entries(f))))
        self.files = Files(root, study.source.paths, Outputs(root, self.history))

    def snapshot(self, id: str) -> Snapshot | None:
        return self._taken.get(id) or self._stored(id)

    def reach(self, run: Run, command: list[str] | None = None) -> Reach:
        kind = run.trainer["name"], tuple(command or ())
        if not (starts := self._starts.get(kind)):
            starts = self._starts[kind] = Starts(self.root, run.trainer, kind[1])
        key = kind, run.env, run.model, repr(run.params), starts.differ_by_seed and run.seed
        if key not in self._reaches:
            start = starts.of(run)
            was_called = bool(self.history.training) and (self.root / RUNS / run.id).exists()
            if not (reach := self._reaches.get((kind, was_called, self._essence(start)))):
                try:
                    reach = Reach(self.files, run.trainer, start, was_called)
                except UserError as error:
                    raise self.study.source.error(["trainers", kind[0]], str(error)) from None
                self._reaches[kind, was_called, self._essence(start)] = reach
            self._reaches[key] = reach
        return self._reaches[key]

    def code(self, run: Run, command: list[str] | None = None) -> CodeRecord | None:
        """For its training, or for another command of its trainer. None if it reaches no code."""
        return self._take(self.reach(run, command))

    def changes(self, code: CodeRecord, run: Run) -> list[str]:
        """The files that mean something else today, or that are new and would reach the run."""
        if not self.snapshot(code["snapshot"]):
            today = self.code(run)
            same = today and today["version"] == code["version"]
            return [] if same else [f"{SNAPSHOTS / code['snapshot']}, which is gone"]
        return self._changes(code["snapshot"], self.reach(run))

    def save(self, codes: Iterable[CodeRecord | None]) -> None:
        for id in {code["snapshot"] for code in codes if code} & self._taken.keys():
            snapshot = self._taken[id]
            if Snapshot.read(self.root, id):
                continue
            for name in snapshot.files:
                copy = self.root / snapshot.copy_of(name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("wb") as file:
                    copy.chmod(_mode(self.root / name))  # a file of settings may hold a key
                    file.write(self.files.content(self.root / name) or b"")
            write_json(self.root / SNAPSHOTS / id / MANIFEST, vars(snapshot))  # now it counts

    def note_outputs(self, training_has_ended: bool) -> None:
        """They are known by when they changed, which the next call that trains would forget."""
        if self.study.name not in self.history.training:
            return
        for run in self.study.all_runs:
            self.reach(run)
        with History.changing(self.root) as history:
            history.outputs |= self.files.outputs.found
            if training_has_ended:
                history.training.pop(self.study.name, None)

    def _essence(self, start: Start) -> tuple[object, ...]:
        """Thousands of variants differ only in words that name no file."""
        names, files, words = start.names, self.files.file_words, self.files.words
        named = [n & files | n & words for n in (names.mentioned, names.imported, names.written)]
        paths = [frozenset(part) for part in (start.files, start.folders, start.searched)]
        return start.cwd, *paths, *(frozenset(part) for part in [*named, names.read & files])

    def _compare(self, id: str, reach: Reach) -> list[str]:
        own = self._differing(id, reach)
        kept = [
            sorted({name for new in entry["new"] for name in self._differing(new, reach)})
            for entry in self.history.kept
            if id in entry["old"]
        ]
        return [own, *kept][-1] if own and all(kept) else []

    def _differing(self, id: str, reach: Reach) -> list[str]:
        if not (snapshot := self.snapshot(id)):
            return [f"{SNAPSHOTS / id}, which is gone"]
        changed, known = [], set()
        for name, digest in snapshot.files.items():
            places = snapshot.places(name, self.root)
            known.add(path := places[-1] if places[-1] in reach.files else places[0])
            is_same = (found := self.files.read(path)) and found.digest == digest
            if not is_same and reach.counts(path) and not reach.writes(path):
                changed.append(name_of(path, self.root))
        # It must be new, and not just newly found, as after an upgrade or a change to `code`.
        return changed or sorted(
            name_of(path, self.root)
            for path in reach.files - known
            if reach.asks_for(path) and path.lstat().st_ctime > snapshot.time
        )

    def _snapshot(self, reach: Reach) -> CodeRecord | None:
        if not reach.files:
            return None
        self._check_size(reach)
        name, ordered = partial(name_of, root=self.root), sorted(reach.files)
        meanings = {name(p): found.digest for p in ordered if (found := self.files.read(p))}
        holders = {folder for path in ordered for folder in path.parents}
        linked = {f for f in holders if f.is_relative_to(self.root)} | {p.parent for p in ordered}
        beside = {path for folder in linked for path in self._code_in(folder)}
        outside = {path for path in reach.neighbours if not path.is_relative_to(self.root)}
        neighbours, beside = (paths - holders - reach.files for paths in (outside, beside))
        imports, above, others = (sorted(map(name, p)) for p in (reach.imports, neighbours, beside))
        links = {name(link): name(target) for link, target in sorted(reach.links.items())}
        layout = imports, above, links, others
        id = fingerprint(meanings, list(map(self.files.sha256, ordered)), layout)[:12]
        self._taken[id] = Snapshot(id, meanings, *layout, str(self.root), self._began)
        return CodeRecord(snapshot=id, version=fingerprint(meanings)[:12], **self._commit)

    @cached_property
    def _commit(self) -> Commit:
        return code_version(self.root)

    def _check_size(self, reach: Reach) -> None:
        sizes = {path: len(self.files.content(path) or b"") for path in reach.files}
        if sum(sizes.values()) > MOST_BYTES:
            largest = sorted(sizes, key=lambda path: -sizes[path])[:3]
            names = ", ".join(
                f"{name_of(p, self.root)} ({format_size(p.stat().st_size)})" for p in largest
            )
            first = name_of(largest[0], self.root)
            raise self.study.source.error(
                ["trainers", reach.trainer["name"], "code"],
                f"its code takes more than the limit of {MOST_BYTES >> 20} MB. The largest files "
                f'are {names}. Leave data out, as in `code: ["!{first}"]`.',
            )


def _mode(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_mode & 0o755 | 0o600
    return 0o600
