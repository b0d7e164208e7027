"""A run's relatives: the runs that differ from it only in `steps` and in their parent.

With `extend_from`, a run goes on from one of them. That may be an extension itself, so an extension
has a chain of ever longer runs before it.
"""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.files import read_json
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.run import Run, folder_name, model_folder
from rlgrid.runs.status import read_status
from rlgrid.study.planning.layers import Layer
from rlgrid.study.tunings import LEDGERS

Chain = list[tuple[str, int]]  # the model and steps of each run before an extension, shortest first


class Relative(NamedTuple):
    run: Run
    folder: RunFolder


def shared_hash(run: Run) -> str:
    """Return a hash of the run's settings without its seed, its steps and what it starts from."""
    return replace(run, seed=0, steps=None, parent=None, shorter=None, place=None).hash


class Relatives:
    """An index of results/runs, which reads only the envs and seeds that it is asked about."""

    def __init__(self, root: Path, algos: Mapping[str, str], most_files: float = math.inf) -> None:
        """`algos` is by model. For a quick look, any run.json after `most_files` is ignored."""
        self._root, self._algos = root, algos
        self._models = {folder_name(model): model for model in algos}
        self._files_left = most_files
        self._ids_by_seed = cache(self._list_ids)
        self._by_shared_hash = cache(self._group)
        self._read = cache(self._read_run)
        # The model and `extend_from` of the study's own runs, by hash, `init_from` and steps.
        self._planned: dict[tuple[str, str, int | None], tuple[str, int | None]] = {}

    def stored(self, run: Run) -> list[Relative]:
        """Return the run's relatives, and the run itself if it is stored."""
        groups = self._by_shared_hash(run.env, run.algo, run.seed)
        return groups.get(shared_hash(run), []) if groups else []

    def add_planned(self, run: Run, init_from: Layer | None, extend_from: int | None) -> None:
        """Offer one of the study's own runs as a shorter run for the others."""
        key = shared_hash(run), repr(init_from), run.steps
        self._planned.setdefault(key, (run.model, extend_from))

    def chain(
        self,
        run: Run,
        init_from: Layer | None,
        extend_from: int,
        parent_hash: Callable[[int], str | None],
    ) -> Chain:
        """Return the chain that leads up to this run. Its last run has `extend_from`.

        `parent_hash` gives the hash of the parent of a chain's first run from that run's steps,
        which a parent may inherit. A stored chain with the right parent comes first. Without one,
        the chain is made of the study's own runs, or else is a new run of this model.
        """
        shorter = replace(run, steps=extend_from)
        if not init_from and RunFolder(self._root, shorter.id).has_result():
            return [(run.model, extend_from)]
        for stored in self._candidates(run, extend_from):
            chain = self._stored_chain(stored, run.model)
            _, first_steps = chain[0]
            if self._planned_parent_hash(stored.run) == parent_hash(first_steps):
                return [(model, steps) for model, steps in chain if steps <= extend_from]
        key = shared_hash(run), repr(init_from), extend_from
        model, earlier = self._planned.get(key, (run.model, None))
        before = self.chain(shorter, init_from, earlier, parent_hash) if earlier else []
        return [*before, (model, extend_from)]

    def steps_of_trials(self, run: Run, extend_from: int) -> int:
        """Return the `steps` of the trials for a model that has both `tune` and `extend_from`.

        Those are the steps of a stored tuning whose winner has been extended to `extend_from`.
        Without such a tuning, they are `extend_from` itself.
        """
        ids = (id for ids in self._ids_by_seed(run.env, run.algo).values() for id in ids)
        stored = [s.run for s in map(self._read, ids) if s and s.run.model == run.model]
        tuned_at = {other.steps for other in stored if other.trial}
        extended_from = {other.steps: other.shorter["steps"] for other in stored if other.shorter}
        key = model_folder(run.id)
        for path in (self._root / LEDGERS).glob("*.json"):  # the trials' folders may be gone
            with suppress(UserError, LookupError, TypeError):
                ledger = read_json(path)
                if "steps" in ledger:
                    tuned_at.add(ledger["steps"].get(key))
                elif not tuned_at and ledger["scores"][0][1][0].startswith(f"{key}/"):
                    # Format 2 names only the trials' runs. They were as long as a chain's first.
                    tuned_at.update(set(extended_from.values()) - extended_from.keys())
        steps: int | None = extend_from
        while steps and steps not in tuned_at:  # go back through ever shorter runs
            steps = extended_from.get(steps)
        return steps or extend_from

    def _candidates(self, run: Run, extend_from: int) -> list[Relative]:
        """Return the stored runs whose chain the extension could take, best first.

        If the extension itself has begun, it keeps its chain. Among the shorter runs, finished ones
        come first, and then straight ones.
        """
        stored = self.stored(run)
        same = [s for s in stored if (s.run.steps, s.run.extend_from) == (run.steps, extend_from)]
        begun = [s for s in same if read_status(*s).has_work]
        shorter = [s for s in stored if s.run.steps == extend_from]
        return begun + sorted(
            shorter, key=lambda s: (not s.folder.has_result(), bool(s.run.shorter))
        )

    def _stored_chain(self, stored: Relative, default_model: str) -> Chain:
        assert stored.run.steps
        # A folder whose model the study lacks, as after a rename, counts as `default_model`'s.
        model = self._models.get(stored.folder.id.split("/")[1], default_model)
        before = []
        if link := stored.run.shorter:
            shorter = self._read(link["run"])
            before = self._stored_chain(shorter, model) if shorter else [(model, link["steps"])]
        return [*before, (model, stored.run.steps)]

    def _planned_parent_hash(self, run: Run) -> str | None:
        """Return the hash that a stored run's parent would have in its first edition."""
        if not run.parent:
            return None
        stored = self._read(run.parent["run"]) if "run" in run.parent else None
        if not stored:
            return run.parent["hash"]
        grandparent, link = self._planned_parent_hash(stored.run), stored.run.shorter
        return replace(
            stored.run,
            parent={"hash": grandparent} if grandparent else None,
            shorter=link | {"edition": ""} if link else None,
            place=None,
        ).hash

    def _group(self, env: str, algo: str, seed: int) -> dict[str, list[Relative]]:
        groups = defaultdict(list)
        for id in self._ids_by_seed(env, algo).get(str(seed), []):
            if stored := self._read(id):
                groups[shared_hash(stored.run)].append(stored)
        return groups

    def _list_ids(self, env: str, algo: str) -> dict[str, list[str]]:
        """List an env's stored runs by seed, without the models that have another `algo`."""
        ids = defaultdict(list)
        env_folder = folder_name(env)
        for folder in self._list_folder(env_folder):
            model = self._models.get(folder)
            if model is None or self._algos[model] == algo:
                for name in self._list_folder(f"{env_folder}/{folder}"):
                    ids[name.partition("-")[0]].append(f"{env_folder}/{folder}/{name}")
        return ids

    def _list_folder(self, folder: str) -> list[str]:
        """Return the names in results/runs/ENV or results/runs/ENV/MODEL, if it can be read."""
        with suppress(OSError):
            return sorted(os.listdir(self._root / RUNS / folder))  # noqa: PTH208
        return []

    def _read_run(self, id: str) -> Relative | None:
        self._files_left -= 1
        if self._files_left < 0:
            return None
        with suppress(UserError, OSError):
            folder = RunFolder(self._root, id)
            return Relative(folder.read_run(), folder)
        return None
