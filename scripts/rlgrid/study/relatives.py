"""Runs that are the same but for their `steps`: those that are stored, and the study's own."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.run import Run, folder_name


class Stage(NamedTuple):
    """One of the runs that lead up to an extension."""

    model: str
    steps: int
    extend_from: int | None = None


class Stored(NamedTuple):
    run: Run
    folder: RunFolder

    @property
    def is_finished(self) -> bool:
        return self.folder.result_json.exists()


def kin(run: Run, has_parent: bool) -> tuple[str, bool]:
    """What relatives share besides their seed. Their parents may differ in `steps`, as they do."""
    return replace(run, seed=0, steps=None, parent=None, shorter=None, place=None).hash, has_parent


class Relatives:
    """Reads only the run.json of the envs and seeds that it is asked about."""

    def __init__(self, root: Path, algos: Mapping[str, str], most_files: float = math.inf) -> None:
        """`algos` has that of each of the file's models."""
        self._root, self._algos = root, algos
        self._models = {folder_name(model): model for model in algos}
        self._planned: dict[tuple[tuple[str, bool], int | None], Stage] = {}
        self._ids, self._by_kin = cache(self._list), cache(self._group)
        self._read = cache(self._read_run)
        self._files_left = most_files

    def add_planned(self, run: Run, has_parent: bool, extend_from: int | None) -> None:
        if run.steps:
            stage = Stage(run.model, run.steps, extend_from)
            self._planned.setdefault((kin(run, has_parent), run.steps), stage)

    def stored(self, run: Run, has_parent: bool) -> list[Stored]:
        found = self._by_kin(run.env, run.algo, run.seed)
        return found.get(kin(run, has_parent), []) if found else []

    def stages(self, run: Run, has_parent: bool, steps: int) -> list[Stage]:
        """Up to the relative of so many steps, which may be an extension itself."""
        stage = self._stage(run, has_parent, steps)
        before = self.stages(run, has_parent, stage.extend_from) if stage.extend_from else []
        return [*before, stage]

    def steps_of_trials(self, run: Run, steps: int) -> int:
        """Of the tuning whose winner has been extended to `steps`."""
        ids = (id for ids in self._ids(run.env, run.algo).values() for id in ids)
        runs = [s.run for s in map(self._read, ids) if s and s.run.model == run.model]
        tuned = {other.steps for other in runs if other.trial is not None}
        shorter = {other.steps: other.shorter["steps"] for other in runs if other.shorter}
        earlier: int | None = steps
        while earlier and earlier not in tuned:
            earlier = shorter.get(earlier)
        return earlier or steps

    def _stage(self, run: Run, has_parent: bool, steps: int) -> Stage:
        """Finished before unfinished, and straight before extended."""
        straight = replace(run, steps=steps)
        if not has_parent and RunFolder(self._root, straight.id).result_json.exists():
            return Stage(run.model, steps)
        if found := [s for s in self.stored(run, has_parent) if s.run.steps == steps]:
            best = min(found, key=lambda s: (not s.is_finished, bool(s.run.shorter)))
            # The folders of a model that has been renamed are found later on.
            model = self._models.get(best.folder.id.split("/")[1], run.model)
            return Stage(model, steps, best.run.shorter["steps"] if best.run.shorter else None)
        return self._planned.get((kin(run, has_parent), steps), Stage(run.model, steps))

    def _group(self, env: str, algo: str, seed: int) -> dict[tuple[str, bool], list[Stored]]:
        groups = defaultdict(list)
        for stored in filter(None, map(self._read, self._ids(env, algo).get(str(seed), []))):
            groups[kin(stored.run, bool(stored.run.parent))].append(stored)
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
