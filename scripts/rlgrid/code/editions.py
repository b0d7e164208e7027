"""Which folder stands for each run of a study, and which code its next attempt gets.

A run that trains again after a change of code is a further edition: a folder beside the first,
whose hash goes on with six digits for the code. So nothing is overwritten, and a revert finds its
runs. A renamed model keeps the folders that it has.
"""

import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from rlgrid.code.today import Today
from rlgrid.files import fingerprint
from rlgrid.runs import glance
from rlgrid.runs.command import used_placeholders
from rlgrid.runs.folder import DRIVERS, RUNS, RunFolder
from rlgrid.runs.lock import Lock
from rlgrid.runs.run import HASH_LENGTH, CodeRecord, Run, folder_name
from rlgrid.runs.status import inspect
from rlgrid.study import Study
from rlgrid.study.trainers import BUILT_IN_TRAINERS

# What becomes of a run whose code has changed. "pinned" also goes by the last call, not by today.
Policy = Literal["retrain", "stand", "pinned"]


class Edition(NamedTuple):
    id: str
    code: CodeRecord | None


def first_edition(id: str) -> str:
    return id[: id.rindex("-") + 1 + HASH_LENGTH]


def has_driver(study: Study, root: Path) -> bool:
    return Lock(root / DRIVERS / folder_name(study.name)).holder() is not None


class Editions:
    def __init__(self, today: Today, policy: Policy) -> None:
        self.today, self.study, self.root, self.policy = today, today.study, today.root, policy
        self.unrecorded: list[Run] = []  # stored without their code, so they count as today's
        self.outdated: dict[str, list[str]] = {}  # the changed files, by run
        self.parents: dict[str, Run] = {}
        self._placed: dict[str, Run] = {}  # by the id that the settings give
        self._pinned: dict[str, CodeRecord] = {}  # the last call's code, by today's snapshot
        self._recency = {id: rank for rank, id in enumerate(today.history.used)}
        self._runs = str(self.root / RUNS)  # a Path for each of thousands is slow
        self._models = {folder_name(name) for name in self.study.file.models}
        self._names, self._read = cache(self._list), cache(self._read_code)
        self._others = cache(self._other_models)

    def place(self, planned: Run) -> Run:
        """The run in its folder. It keeps that, and its code, whatever happens afterwards."""
        run, parent = planned, None
        if planned.parent_id:
            parent = self.place(self.study.parents[planned.parent_id])
            self.parents[parent.id] = parent
            if planned.shorter:
                run = run.extending(parent)
            elif parent.id != planned.parent_id:
                work = str(RunFolder(Path(), parent.id).work)
                run = replace(run, parent={"path": work, "hash": parent.hash, "run": parent.id})
        if known := self._placed.get(planned.id):
            return run.placed(known.id, known.code)
        self._placed[planned.id] = run = self._choose(run, self.policy)
        if parent and parent.id in self.outdated and self._has_started(run.id):
            self.outdated.setdefault(run.id, self.outdated[parent.id])
        return run

    def _choose(self, run: Run, policy: Policy) -> Run:
        stored = self._stored(run)
        if not stored:
            code = self.today.code(run)
            return run.placed(run.id, code and self._pinned.get(code["snapshot"], code))
        changes = {e.id: self.today.changes(e.code, run) if e.code else [] for e in stored}
        fitting_first = stored
        if len(stored) > 1:
            stored.sort(key=lambda e: -self._recency.get(e.code["snapshot"] if e.code else "", -1))
            fitting_first = sorted(stored, key=lambda e: bool(changes[e.id]))
        for edition in stored[:1] if policy == "pinned" else fitting_first:
            if not edition.code:
                placed = run.placed(edition.id, self.today.code(run))
                self.unrecorded += [placed] * bool(placed.code)
                return placed
            if self._is_open(run, edition, policy):
                return run.placed(edition.id, self.today.code(run))
            if not changes[edition.id]:
                return run.placed(*edition)
        if policy != "retrain":
            if self._has_started(stored[0].id):
                self.outdated[stored[0].id] = changes[stored[0].id]
            if policy == "pinned" and stored[0].code and (code := self.today.code(run)):
                self._pinned[code["snapshot"]] = stored[0].code  # for runs that results call for
            return run.placed(*stored[0])
        code, first = self.today.code(run), first_edition(stored[0].id)
        names = (
            first + fingerprint(code and code["version"], n)[:6] for n in range(len(stored) + 1)
        )
        return run.placed(next(name for name in names if name not in changes), code)

    def _is_open(self, run: Run, edition: Edition, policy: Policy) -> bool:
        """Whether it goes on with today's code: it has failed, or has made no use of its own."""
        if os.access(f"{self._runs}/{edition.id}/result.json", os.F_OK):
            return False
        if not self._has_started(edition.id):
            return policy != "pinned"
        assert edition.code
        lost = not self.today.snapshot(edition.code["snapshot"])
        status = inspect(run.placed(*edition), RunFolder(self.root, edition.id))
        waits = status.job and not status.job.ended and len(status.attempts) <= status.job.attempts
        # A failure is a trial's result.
        failed = status.state == "failed" and status.trainable and not waits and run.trial is None
        return failed or (lost and not self.today.changes(edition.code, run))

    def _has_started(self, id: str) -> bool:
        folder = RunFolder(self.root, id)
        marks = folder.result_json, folder.path / "attempts.json"
        return any(map(Path.exists, marks)) or bool((job := folder.read_job()) and not job.ended)

    def _stored(self, run: Run) -> list[Edition]:
        model, name = run.id.rsplit("/", 1)
        if not (names := self._names(model).get(name)):
            model, names = self._under_another_name(run)
        # A study that has never had any code is spared a file for each run.
        has_code = names and (self._recency or self.today.code(run))
        ids = (f"{model}/{name}" for name in names)
        return [Edition(id, self._read(id) if has_code else None) for id in ids]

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
        for folder in sorted((self.root / RUNS / env).glob("*/")):
            for settings in [] if folder.name in self._models else folder.glob("*/run.json"):
                with suppress(OSError, ValueError, LookupError, TypeError):
                    found.add((f"{env}/{folder.name}", json.loads(settings.read_bytes())["algo"]))
                    break
        return sorted(found)

    def _list(self, model: str) -> dict[str, list[str]]:
        """The names of a model's folders, by that of each run's first edition."""
        names = defaultdict(list)
        with suppress(OSError):
            for name in sorted(os.listdir(self.root / RUNS / model)):  # noqa: PTH208
                names[name[: name.find("-") + 1 + HASH_LENGTH]].append(name)
        return names

    def _read_code(self, id: str) -> CodeRecord | None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            code: CodeRecord | None = glance.json_in(f"{self._runs}/{id}/run.json")["code"]
            return code if code and code["snapshot"] and code["version"] else None
        # If run.json is damaged, the attempts still know.
        for attempt in reversed(RunFolder(self.root, id).read_attempts()):
            if snapshot := attempt.provenance.get("code"):
                return CodeRecord(snapshot=snapshot, version="", commit=None, dirty=None)
        return None
