"""The folders that results/ has for a run, each with what its work rests on."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.code.worktree import Worktree
from rlgrid.runs import glance
from rlgrid.runs.command import used_placeholders
from rlgrid.runs.file_kinds import is_code
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.reads import Reads
from rlgrid.runs.run import HASH_LENGTH, CodeRecord, Run, folder_name
from rlgrid.runs.snapshot import SNAPSHOTS
from rlgrid.runs.status import read_status
from rlgrid.study.trainers import BUILT_IN_TRAINERS
from rlgrid.watch.site.rlgrid_hook.copies import SERVED


class Stored(NamedTuple):
    id: str
    reads: Reads | None = None  # None if nothing rests on any code yet
    code: CodeRecord | None = None  # with which it goes on
    is_finished: bool = False
    has_failed: bool = False


class StoredRuns:
    def __init__(self, worktree: Worktree) -> None:
        self.worktree, self._root, self._runs = worktree, worktree.root, str(worktree.root / RUNS)
        self._models = {folder_name(name) for name in worktree.study.file.models}
        self._names, self._others = cache(self._list), cache(self._other_models)
        self.has_format_1 = False  # among the runs that were asked for
        self.gone: dict[str, float | None] = {}  # trials without a folder, and how long they took
        self._known: dict[str, Stored] = {}
        self._fellow, self._expected = cache(self._fellow_reads), cache(self._expected_reads)

    def remember(self, id: str, reads: Reads | None, seconds: float | None) -> None:
        """Of a trial that has been scored, whose folder may be gone."""
        model, name = id.rsplit("/", 1)
        if name not in (names := self._names(model)[first_edition(name)]):
            names.append(name)
            self._known[id] = Stored(id, reads)
            self.gone[id] = seconds

    def editions(self, run: Run) -> list[Stored]:
        model, name = run.id.rsplit("/", 1)
        if not (names := self._names(model).get(name)):
            model, names = self._under_another_name(run)
        return [self.of(run, f"{model}/{name}") for name in names]

    def of(self, run: Run, id: str) -> Stored:
        if not (known := self._known.get(id)):
            known = self._known[id] = self._read(run, id)
        return known

    def has_begun(self, id: str) -> bool:
        folder = RunFolder(self._root, id)
        marks = folder.result_json, folder.path / "attempts.json"
        return any(map(Path.exists, marks)) or bool((job := folder.read_job()) and not job.ended)

    def record_format_1(self) -> None:
        """Its runs have no snapshot. They count as made by the code that the first call finds."""
        draft, self.has_format_1 = self.worktree.draft, False
        whole = Reads.of_snapshot(draft.snapshot)
        code = replace(
            whole, files={name: own for name, own in whole.files.items() if is_code(name)}
        )
        modules = {
            Path(name).parts[0].removesuffix(".py") for name in code.files if name.endswith(".py")
        }
        for path in (self._root / RUNS).glob("*/*/*/attempts.json"):
            folder = RunFolder(self._root, str(path.parent.relative_to(self._root / RUNS)))
            with suppress(UserError, OSError, ValueError):
                if "code" in glance.json_in(str(folder.run_json)) or Reads.read(folder):
                    continue
                draft.save()
                run = folder.read_run()
                imports = modules.intersection(re.findall(r"(\w+)[.:]", f"{run.env} {run.params}"))
                (code if imports or not run.is_built_in else Reads(whole.root)).write(folder)

    def _read(self, run: Run, id: str) -> Stored:
        reads = self.worktree.records.of(RunFolder, id)
        is_finished = os.access(f"{self._runs}/{id}/result.json", os.F_OK)
        if is_finished and reads:
            return Stored(id, reads, is_finished=True)
        if not (is_finished or self.has_begun(id)):
            return Stored(id)
        code = self.code(id)
        if is_finished:
            return Stored(id, code and self.worktree.unobserved(code["snapshot"]), code, True)
        snapshot = code and self.worktree.snapshot(code["snapshot"])
        status = read_status(run.placed(id, code), RunFolder(self._root, id))
        waits = status.job and not status.job.ended and len(status.attempts) <= status.job.attempts
        # A failure is a trial's result.
        if status.state == "failed" and status.trainable and not waits and not run.trial:
            if run.trainer["resume"] != "continue" or not status.folder.has_work():
                return Stored(id, has_failed=True)
            reads = reads or Reads.of_attempts(status.attempts, self._root)
            return Stored(id, reads, has_failed=True)
        if not (code and snapshot):
            return Stored(id, reads)
        if status.state == "held" and reads:
            return Stored(id, reads, code)
        command = " ".join(run.trainer["command"] or []).replace("{algo}", run.algo)
        expected = self._expected(snapshot.id, id.rpartition("/")[0], command)
        return Stored(id, reads | expected if reads else expected, code)

    def _expected_reads(self, snapshot: str, model: str, command: str) -> Reads:
        """What a run that is under way will read: what its command names, and a fellow has read."""
        whole = self.worktree.unobserved(snapshot)
        assert whole
        if not (self._root / SNAPSHOTS / snapshot / SERVED).exists():  # format 2 has only those
            return whole
        fellow = self._fellow(model)
        files = {
            name: own
            for name, own in whole.files.items()
            if is_code(name)
            and (name in fellow or re.search(rf"(^|[ /=]){re.escape(name)}", command))
        }
        return replace(whole, files=files)

    def _fellow_reads(self, model: str) -> set[str]:
        ids = (f"{model}/{name}" for names in self._names(model).values() for name in names)
        found = next(filter(None, (self.worktree.records.of(RunFolder, id) for id in ids)), None)
        return set(found.files) if found else set()

    def code(self, id: str) -> CodeRecord | None:
        """That its run.json names."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = glance.json_in(f"{self._runs}/{id}/run.json")
            self.has_format_1 |= "code" not in stored
            code: CodeRecord | None = stored["code"]
            return code if code and code["snapshot"] else None
        # If run.json is damaged, the attempts still know.
        for attempt in reversed(RunFolder(self._root, id).read_attempts()):
            if snapshot := attempt.provenance.get("code"):
                return CodeRecord(snapshot=snapshot, version="", commit=None, dirty=None)
        return None

    def _under_another_name(self, run: Run) -> tuple[str, list[str]]:
        """The folders of a model that has left the study, if its trainer was told the same."""
        others = self._others(run.id.partition("/")[0])
        told = used_placeholders(run.trainer) if others else set()
        if "model" in told or ("run_json" in told and run.trainer["name"] not in BUILT_IN_TRAINERS):
            return "", []
        for model, algo in others:
            same = (
                run if algo == run.algo or told & {"algo", "run_json"} else replace(run, algo=algo)
            )
            if names := self._names(model).get(f"{run.seed}-{same.hash}"):
                return model, names
        return "", []

    def _other_models(self, env: str) -> list[tuple[str, str]]:
        """Each with the algo of its runs."""
        found = set()
        for folder in sorted((self._root / RUNS / env).glob("*/")):
            for settings in [] if folder.name in self._models else folder.glob("*/run.json"):
                with suppress(OSError, ValueError, LookupError, TypeError):
                    found.add((f"{env}/{folder.name}", json.loads(settings.read_bytes())["algo"]))
                    break
        return sorted(found)

    def _list(self, model: str) -> dict[str, list[str]]:
        """The names of a model's folders, by that of each run's first edition."""
        names = defaultdict(list)
        with suppress(OSError):
            for name in sorted(os.listdir(self._root / RUNS / model)):  # noqa: PTH208
                names[first_edition(name)].append(name)
        return names


def first_edition(id: str) -> str:
    """A run's id or folder name, without what a change of its code has added."""
    return id[: id.rfind("-") + 1 + HASH_LENGTH]
