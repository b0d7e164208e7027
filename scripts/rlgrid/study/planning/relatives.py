"""A run's relatives: the stored runs that differ from it only in `steps` and in their parent."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rlgrid import UserError
from rlgrid.runs.folder import RUNS, RunFolder
from rlgrid.runs.run import Run, folder_name


class Relative(NamedTuple):
    run: Run
    folder: RunFolder

    @property
    def is_finished(self) -> bool:
        return self.folder.result_json.exists()


def shared_hash(run: Run) -> str:
    """Return a hash of the run's settings without its seed, its steps and what it starts from."""
    return replace(run, seed=0, steps=None, parent=None, shorter=None, place=None).hash


class Relatives:
    """An index of results/runs, which reads only the envs and seeds that it is asked about."""

    def __init__(self, root: Path, algos: Mapping[str, str], most_files: float = math.inf) -> None:
        """`algos` has each model's `algo`. Any run.json after `most_files` counts as missing."""
        self._root, self._algos = root, algos
        self._models = {folder_name(model): model for model in algos}
        self._files_left = most_files
        self._ids_by_seed = cache(self._list_ids)
        self._by_shared_hash = cache(self._group)
        self.read = cache(self._read)

    def stored(self, run: Run) -> list[Relative]:
        """Return the run's relatives, and the run itself if it is stored."""
        groups = self._by_shared_hash(run.env, run.algo, run.seed)
        return groups.get(shared_hash(run), []) if groups else []

    def stored_of_model(self, run: Run) -> list[Run]:
        """Return all stored runs of this run's env and model, whatever their settings."""
        ids = (id for ids in self._ids_by_seed(run.env, run.algo).values() for id in ids)
        return [
            found.run for found in map(self.read, ids) if found and found.run.model == run.model
        ]

    def model_of(self, stored: Relative) -> str | None:
        """Return the study's model in whose folder a run is stored, or None."""
        return self._models.get(stored.folder.id.split("/")[1])

    def _group(self, env: str, algo: str, seed: int) -> dict[str, list[Relative]]:
        groups = defaultdict(list)
        for id in self._ids_by_seed(env, algo).get(str(seed), []):
            if stored := self.read(id):
                groups[shared_hash(stored.run)].append(stored)
        return groups

    def _list_ids(self, env: str, algo: str) -> dict[str, list[str]]:
        """List an env's stored runs by seed, without the models that have another `algo`."""
        ids = defaultdict(list)
        env_folder = folder_name(env)
        for model_folder in self._list_folder(env_folder):
            model = self._models.get(model_folder)
            if model is None or self._algos[model] == algo:
                for name in self._list_folder(f"{env_folder}/{model_folder}"):
                    ids[name.partition("-")[0]].append(f"{env_folder}/{model_folder}/{name}")
        return ids

    def _list_folder(self, folder: str) -> list[str]:
        with suppress(OSError):
            return sorted(os.listdir(self._root / RUNS / folder))  # noqa: PTH208
        return []

    def _read(self, id: str) -> Relative | None:
        """Return the stored run with this id, or None if it cannot be read."""
        self._files_left -= 1
        if self._files_left < 0:
            return None
        with suppress(UserError, OSError):
            folder = RunFolder(self._root, id)
            return Relative(folder.read_run(), folder)
        return None
