"""Runs that are the same but for their `steps`: those that are stored, and the study's own."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.files import read_json
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.job_folder import RESULTS
from rlgrid.runs.run import Run, folder_name
from rlgrid.study.layers import Layer

LEDGERS = RESULTS / "tuning"


class Stage(NamedTuple):
    """One of the runs that lead up to an extension."""

    model: str
    steps: int


class Stored(NamedTuple):
    run: Run
    folder: RunFolder

    @property
    def is_finished(self) -> bool:
        return self.folder.result_json.exists()


def kin(run: Run) -> str:
    """What relatives share besides their seed and what they start from."""
    return replace(run, seed=0, steps=None, parent=None, shorter=None, place=None).hash


class Relatives:
    """Reads only the run.json of the envs and seeds that it is asked about."""

    def __init__(self, root: Path, algos: Mapping[str, str], most_files: float = math.inf) -> None:
        """`algos` has that of each of the file's models."""
        self._root, self._algos = root, algos
        self._models = {folder_name(model): model for model in algos}
        self._planned: dict[tuple[str, str, int | None], tuple[str, int | None]] = {}
        self._ids, self._by_kin = cache(self._list), cache(self._group)
        self._read = cache(self._read_run)
        self._files_left = most_files

    def add_planned(self, run: Run, origin: Layer | None, extend_from: int | None) -> None:
        self._planned.setdefault((kin(run), repr(origin), run.steps), (run.model, extend_from))

    def stored(self, run: Run) -> list[Stored]:
        """Whatever they have started from."""
        found = self._by_kin(run.env, run.algo, run.seed)
        return found.get(kin(run), []) if found else []

    def stages(
        self, run: Run, origin: Layer | None, steps: int, parent: Callable[[int], str | None]
    ) -> list[Stage]:
        """Up to the relative of so many steps, which may be an extension itself.

        `parent` gives the hash of what a first stage starts from, which may depend on its steps.
        """
        straight = replace(run, steps=steps)
        if not origin and RunFolder(self._root, straight.id).result_json.exists():
            return [Stage(run.model, steps)]
        for stored in self._best_first(run, steps):
            stages = self._stages_to(stored, run.model)
            if self._parent_hash(stored.run) == parent(stages[0].steps):
                return [stage for stage in stages if stage.steps <= steps]
        model, earlier = self._planned.get((kin(run), repr(origin), steps), (run.model, None))
        before = self.stages(straight, origin, earlier, parent) if earlier else []
        return [*before, Stage(model, steps)]

    def steps_of_trials(self, run: Run, steps: int) -> int:
        """Of the tuning whose winner has been extended to `steps`."""
        ids = (id for ids in self._ids(run.env, run.algo).values() for id in ids)
        runs = [s.run for s in map(self._read, ids) if s and s.run.model == run.model]
        tuned = {other.steps for other in runs if other.trial}
        shorter = {other.steps: other.shorter["steps"] for other in runs if other.shorter}
        model = run.id.rpartition("/")[0]
        for path in (self._root / LEDGERS).glob("*.json"):  # the trials' folders may be gone
            with suppress(UserError, LookupError, TypeError):
                if "steps" in (ledger := read_json(path)):
                    tuned.add(ledger["steps"].get(model))
                elif not tuned and ledger["scores"][0][1][0].startswith(f"{model}/"):  # format 2
                    tuned.update(set(shorter.values()) - shorter.keys())
        earlier: int | None = steps
        while earlier and earlier not in tuned:
            earlier = shorter.get(earlier)
        return earlier or steps

    def _best_first(self, run: Run, steps: int) -> list[Stored]:
        """An extension that has begun stays as it is. Else finished runs, and straight ones."""
        stored = self.stored(run)
        own = [s for s in stored if (s.run.steps, s.run.extend_from) == (run.steps, steps)]
        begun = [s for s in own if s.is_finished or s.folder.has_work()]
        shorter = [s for s in stored if s.run.steps == steps]
        return begun + sorted(shorter, key=lambda s: (not s.is_finished, bool(s.run.shorter)))

    def _stages_to(self, stored: Stored, own_model: str) -> list[Stage]:
        assert stored.run.steps
        # The folders of a model that has been renamed are found later on.
        model = self._models.get(stored.folder.id.split("/")[1], own_model)
        before = []
        if link := stored.run.shorter:
            shorter = self._read(link["run"])
            before = self._stages_to(shorter, model) if shorter else [Stage(model, link["steps"])]
        return [*before, Stage(model, stored.run.steps)]

    def _parent_hash(self, run: Run) -> str | None:
        """As the settings give it, without what changes of code have added."""
        if not run.parent:
            return None
        if "run" not in run.parent or not (stored := self._read(run.parent["run"])):
            return run.parent["hash"]
        origin, link = self._parent_hash(stored.run), stored.run.shorter
        return replace(
            stored.run,
            parent={"hash": origin} if origin else None,
            shorter=link | {"edition": ""} if link else None,
            place=None,
        ).hash

    def _group(self, env: str, algo: str, seed: int) -> dict[str, list[Stored]]:
        groups = defaultdict(list)
        for stored in filter(None, map(self._read, self._ids(env, algo).get(str(seed), []))):
            groups[kin(stored.run)].append(stored)
        return groups

    def _list(self, env: str, algo: str) -> dict[str, list[str]]:
        """By seed."""
        ids, top = defaultdict(list), folder_name(env)
        for model in self._names(top):
            if self._algos.get(self._models.get(model, ""), algo) == algo:
                for name in self._names(f"{top}/{model}"):
                    ids[name.partition("-")[0]].append(f"{top}/{model}/{name}")
        return ids

    def _names(self, folder: str) -> Iterator[str]:
        with suppress(OSError):
            yield from sorted(os.listdir(self._root / RUNS / folder))  # noqa: PTH208

    def _read_run(self, id: str) -> Stored | None:
        self._files_left -= 1
        if self._files_left < 0:
            return None
        with suppress(UserError, OSError):
            return Stored((folder := RunFolder(self._root, id)).read_run(), folder)
        return None
