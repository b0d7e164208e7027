"""A run's resolved settings, and the name that they give it."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, TypedDict

from rlgrid.runs.command import DEFAULT_PARAM_STYLE, as_text, used_placeholders
from rlgrid.runs.commits import Commit
from rlgrid.runs.products import multiply
from rlgrid.runs.trainer import TrainerSpec

HASH_LENGTH = 12
# What the hash covers, each with the value at which it is left out. Leaving defaults out lets a
# release add a setting without renaming, and so retraining, the runs that do not use it.
HASHED_TRAINER_DEFAULTS: dict[str, Any] = {
    "command": None,
    "roles": {},
    "param_style": DEFAULT_PARAM_STYLE,
    "bool_style": "value",
    "value_style": "text",
    "params_flag": None,
    "environ": {},
    "cwd": None,
    "version": 1,
    "steps_per_iteration": None,
}


class CodeRecord(Commit):
    """The code that a run trains with."""

    snapshot: str  # its folder in results/code/
    version: str  # a digest of its programs and settings alone


class Shorter(TypedDict):
    """The run from which an extension goes on."""

    run: str  # its id
    steps: int
    edition: str  # the digits that edits of code have added to its hash, and to its shorter runs'


@dataclass(frozen=True)
class Trial:
    """The purpose of a run that a tuning tries."""

    number: int
    hold: int | None = None  # the step at which it is to pause, until it has been scored there
    judged_by: str | None = None  # the logged name that ranks it, if that is not its return


# Why a study has a run:
# - "compared": it is in the tables.
# - "placeholder": it stands in for a compared run until a tuning has a winner, and never trains.
# - "parent": it trains only so that other runs can start from it.
Purpose = Literal["compared", "placeholder", "parent"] | Trial


@dataclass(frozen=True)
class Run:
    """One env × model × seed. Durations are in seconds and memory in MiB."""

    env: str
    model: str
    algo: str
    seed: int
    steps: int | None
    params: dict[str, Any]
    swept: dict[str, Any]  # the params that a sweep chose
    trainer: TrainerSpec
    resources: dict[str, Any]  # only those that the study sets; the profile gives the rest
    # A stored 600 must not be read as 600.0, which would change a trainer's command.
    checkpoint_every: int | float
    stall_timeout: int | float
    stop_timeout: int | float
    min_progress: int | float
    tags: list[str]
    study: str  # the name of the study that last asked for it
    tracking: dict[str, Any]
    # What it starts from: the `path` of a run's work/ or of existing files, relative to the study
    # folder, with their `hash` and, for a run, its id as `run`.
    parent: dict[str, str] | None = None
    shorter: Shorter | None = None  # an extension has the `parent` of that run
    keep_checkpoint: bool | None = None
    version: int = 1
    code: CodeRecord | None = None  # for its next attempt; once it has finished, that of its last
    place: str | None = None  # its id, if that is not the one that its settings give
    purpose: Purpose = "compared"
    is_quick_try: bool = False  # whether `--config` has cut it down to a few steps

    @cached_property
    def hash(self) -> str:
        return self.place.rpartition("-")[2] if self.place else _hash(self._identity())

    @property
    def edition(self) -> str:
        """The digits that an edit of code has added to the hash, or "" in the first edition."""
        return self.hash[HASH_LENGTH:]

    def _identity(self) -> str:
        """Return all that decides the result, as the text that is hashed. It must never change."""
        identity = {
            "env": self.env,
            "algo": self.algo,
            "seed": self.seed,
            "steps": self.steps,
            "params": canonical(self.params),
            "trainer": {
                key: canonical(value)
                for key, value in self.trainer.items()
                if value != HASHED_TRAINER_DEFAULTS.get(key, value)
            },
        }
        if self.nodes != 1:
            identity["nodes"] = self.nodes
        if self.parent:
            identity["parent"] = self.parent["hash"]
        if self.parent_args:
            identity["parent_args"] = self.parent_args
        if self.shorter:  # the shorter run's hash would depend on whether it is an extension too
            identity["extend_from"] = [self.shorter["steps"], self.shorter["edition"]]
        if self.version != 1:
            identity["version"] = self.version
        return json.dumps(identity, sort_keys=True)

    @cached_property
    def id(self) -> str:
        """The run's folder below `results/runs`."""
        name = f"{self.seed}-{self.hash}"
        return self.place or f"{folder_name(self.env)}/{folder_name(self.model)}/{name}"

    def placed(self, id: str, code: CodeRecord | None) -> "Run":
        """Return this run in the folder `id`, which may be another edition, with that code."""
        if id != self.id:
            return replace(self, place=id, code=code)
        return self if code is self.code else self._twin(code=code)

    def for_seeds(self, seeds: list[int]) -> Iterator["Run"]:
        """Yield a copy for each seed. What they share is computed once, which is far faster."""
        mark = os.urandom(16).hex()  # stands in for the seed, to find its place in the hashed text
        before, after = self._twin(seed=mark)._identity().split(f'"{mark}"')
        folder, label = f"{folder_name(self.env)}/{folder_name(self.model)}", self.label
        for seed in seeds:
            hash = _hash(f"{before}{seed}{after}")
            yield self._twin(seed=seed, hash=hash, id=f"{folder}/{seed}-{hash}", label=label)

    def _twin(self, **changes: Any) -> "Run":
        """Return a copy with changes. Unlike `replace`, it keeps the cached hash, id and label."""
        twin = object.__new__(Run)
        object.__setattr__(twin, "__dict__", vars(self) | changes)
        return twin

    def extending(self, shorter: "Run") -> "Run":
        """Return this run as an extension of `shorter`, whose parent it takes."""
        assert shorter.steps
        inherited = shorter.shorter["edition"] if shorter.shorter else ""
        edition = inherited + shorter.edition
        link = Shorter(run=shorter.id, steps=shorter.steps, edition=edition)
        return replace(self, parent=shorter.parent, shorter=link)

    @cached_property
    def label(self) -> str:
        """The model as tables show it, such as `ppo[learning_rate=0.001]`."""
        choices = ",".join(f"{key}={as_text(value)}" for key, value in self.swept.items())
        label = f"{self.model}[{choices}]" if choices else self.model
        if self.trial:
            return f"{label} (trial {self.trial.number})"
        return f"{label} (parent)" if self.purpose == "parent" else label

    @property
    def metrics(self) -> dict[str, Any]:
        """The settings by which its logs are read: its trainer's, with `scale` as a number."""
        metrics = self.trainer["metrics"]
        return metrics | {"scale": multiply(metrics["scale"], self.params)}

    @property
    def steps_per_iteration(self) -> float:
        if self.purpose == "placeholder":  # its params hold the ranges to search
            return 1
        return multiply(self.trainer.get("steps_per_iteration", 1), self.params)

    @property
    def iterations(self) -> int:
        """The fewest iterations that cover its `steps`."""
        return math.ceil((self.steps or 0) / self.steps_per_iteration)

    @property
    def whole_steps(self) -> int:
        """Its `steps`, rounded up to whole iterations, or 0 if it has none."""
        return round(self.iterations * self.steps_per_iteration)

    @property
    def trial(self) -> Trial | None:
        return self.purpose if isinstance(self.purpose, Trial) else None

    @property
    def hold(self) -> int | None:
        """The step at which this run is to pause, if it is a trial that waits for a score."""
        return self.purpose.hold if isinstance(self.purpose, Trial) else None

    @property
    def is_compared(self) -> bool:
        """Whether it has a row in the tables."""
        return self.purpose in ("compared", "placeholder")

    @property
    def is_asked_for(self) -> bool:
        """Whether it is to train even if no other run starts from it."""
        return self.purpose == "compared" or bool(self.hold)

    @property
    def parent_id(self) -> str | None:
        """The id of the run that must finish before this one starts."""
        if self.shorter:
            return self.shorter["run"]
        return self.parent.get("run") if self.parent else None

    @property
    def extend_from(self) -> int | None:
        return self.shorter["steps"] if self.shorter else None

    @property
    def is_built_in(self) -> bool:
        return "rlgrid.trainers.sb3" in (self.trainer["command"] or ())

    @property
    def parent_args(self) -> list[str]:
        return (self.parent and self.trainer.get("parent_args")) or []

    @property
    def takes_seed(self) -> bool:
        """Whether its trainer is told the seed. If not, its seeds are mere repeats."""
        return bool(used_placeholders(self.trainer) & {"seed", "run_json"})

    @property
    def nodes(self) -> int:
        return int(self.resources.get("nodes", 1))

    def __str__(self) -> str:
        return f"{self.env} {self.label} seed {self.seed}"


def _hash(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:HASH_LENGTH]


def model_folder(id: str) -> str:
    """Return the ENV/MODEL of a run's id."""
    return id.rpartition("/")[0]


def starting_paths(runs: list[Run]) -> set[str]:
    """Return the paths of existing files that these runs start from by `init_from`."""
    return {run.parent["path"] for run in runs if run.parent and "run" not in run.parent}


def canonical(value: Any) -> Any:
    """Return `value` with `1.0` written as `1`, since both name the same run."""
    match value:
        case dict():
            return {str(key): canonical(item) for key, item in value.items()}
        case list():
            return [canonical(item) for item in value]
        case float() if value.is_integer():
            return int(value)
    return value


@lru_cache(maxsize=4096)
def folder_name(name: str) -> str:
    """Return a name that is safe in any path, shell or bucket, and unique to `name`."""
    safe = re.sub(r"^[.-]|[^A-Za-z0-9._-]+", "_", name)[:64]
    return name if safe == name else f"{safe}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
