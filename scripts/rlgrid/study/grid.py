"""From a validated study file to its runs."""

import glob
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from rlgrid.files import digest
from rlgrid.nested import assign_all
from rlgrid.runs.command import fill, placeholders
from rlgrid.runs.folder import RunFolder
from rlgrid.runs.run import Run
from rlgrid.study.layers import Layer, Layers, layers_of
from rlgrid.study.likes import algo_of
from rlgrid.study.model import InitFrom, Preset, Settings, StudyFile
from rlgrid.study.relatives import Relatives
from rlgrid.study.selection import Selection
from rlgrid.study.source import Key, Source
from rlgrid.study.sweeps import NO_RANGES, is_schedule, size_of, variants_of
from rlgrid.study.trainer_model import Supervision
from rlgrid.study.trainers import BUILT_IN_TRAINERS, check_run
from rlgrid.study.values import MAX_RUNS

COPIED_SETTINGS = (
    "steps",
    "version",
    "resources",
    "checkpoint_every",
    "keep_checkpoint",
    "tags",
    *Supervision.model_fields,
)


@dataclass(frozen=True)
class Cell:
    """One env × model and the seeds that share its settings."""

    env: str
    model: str
    seeds: list[int]
    settings: Layer

    @property
    def origins(self) -> list[Layer | None]:
        """Each `init_from` that it asks for; None is from scratch."""
        given = self.settings.get("init_from") or None
        return given if isinstance(given, list) else [given]

    @property
    def extend_from(self) -> int | None:
        return self.settings.get("extend_from")

    @cached_property
    def space(self) -> Layer:
        """Empty unless it is tuned."""
        given = (self.settings.get("tune") or {}).get("space", {})
        return {key: values for key, values in given.items() if values is not None}

    @property
    def size(self) -> int:
        return len(self.seeds) * len(self.origins) * size_of(self.settings["sweep"])


class Skipped(Exception):
    """The files that a run starts from are missing, and the study allows that."""


class Grid:
    """`presets` are those in use, in order and with `--config` last, each after its key."""

    def __init__(self, source: Source, file: StudyFile, presets: list[tuple[Key, Preset]]) -> None:
        self.source, self.file = source, file
        self.selection = Selection(source, file)
        self._check_overrides()
        for key, preset in presets:
            self.selection.narrow(key, preset)
        self.layers = Layers(file, self.selection, [preset for _, preset in presets])
        self.parents: dict[str, Run] = {}
        self._winners: Mapping[tuple[str, str], Layer] = {}
        self._digest = cache(digest)
        self.algos = {name: algo_of(file, line) for name, line in self.layers.lineages.items()}
        self._relatives = Relatives(Path(), self.algos)
        self._defaults = vars(Settings())
        self._specs = {name: t.spec(name) for name, t in file.trainers.items()}

    def runs(self, winners: Mapping[tuple[str, str], Layer]) -> list[Run]:
        """Seed by seed, so that a half-done study covers every cell. Also fills `parents`.

        `winners` has the params that tuning has chosen so far, by env and model.
        """
        self._winners = winners
        by_seed: dict[int, list[Run]] = {seed: [] for seed in self.selection.seeds}
        distinct: dict[tuple[str, str], Run] = {}
        cells = self._cells
        extended = {cell.env for cell in cells if cell.extend_from}
        for cell in (cell for cell in cells if cell.env in extended):
            for variant, origin in self._variants(cell):
                self._relatives.add_planned(variant, origin, cell.extend_from)
        for cell in cells:
            tuned = cell.model if cell.space else ""  # a winner may well equal another model
            for variant, origin in self._selected(cell):
                for index, run in enumerate(self._seeded(cell, variant, origin)):
                    if index == 0:
                        self._check_run(cell, run)
                        self._check_distinct(run, distinct.setdefault((run.hash, tuned), run))
                    by_seed[run.seed].append(run)
        self.selection.check_variants()
        if not distinct:
            raise self.source.error([], "every run is skipped, so the study has none")
        runs = [run for runs in by_seed.values() for run in runs]
        shorter = {run.parent_id for run in [*runs, *self.parents.values()] if run.shorter}
        return [replace(run, keep_checkpoint=True) if run.id in shorter else run for run in runs]

    def models_to_tune(self) -> list[str]:
        """The selected models, with its model in place of one that takes a winner by `like`."""
        donors = {model: donor for (_, model), donor in self.donors.items()}
        own = (m for m in self.selection.models if m in donors or not self.file.models[m].like)
        return list(dict.fromkeys(donors.get(model, model) for model in own))

    @cached_property
    def donors(self) -> dict[tuple[str, str], str]:
        """By env and model with `like`, the model whose winner it takes."""
        if not any(model.like for model in self.file.models.values()):
            return {}
        heirs = (cell for cell in self._cells if cell.space and self.file.models[cell.model].like)
        return {(cell.env, cell.model): self.layers.lineages[cell.model][0] for cell in heirs}

    def untuned_run(self, cell: Cell) -> Run | None:
        """Of the first seed that has one. Only a winner is extended, so its tuning stands."""
        variant, origin = next(self._variants(replace(cell, settings=cell.settings | {"tune": {}})))
        steps = cell.extend_from and self._relatives.steps_of_trials(variant, cell.extend_from)
        for seed in cell.seeds:
            with suppress(Skipped):
                return self._straight(replace(variant, keep_checkpoint=False), seed, origin, steps)
        return None

    @cached_property
    def _cells(self) -> list[Cell]:
        axes: dict[str, list[Any]] = {
            k: getattr(self.selection, k) for k in ("envs", "models", "seeds")
        }
        for key, values in axes.items():
            if not values:
                raise self.source.error([key], "it is empty, so the study has no runs")
        self._check_size(math.prod(map(len, axes.values())))

        singled_out = {seed for entry in self.file.overrides for seed in entry.when.seed or []}
        groups = [[seed] for seed in axes["seeds"] if seed in singled_out]
        groups += filter(None, [[seed for seed in axes["seeds"] if seed not in singled_out]])
        cells = [
            Cell(env, model, seeds, settings)
            for env, model, seeds in product(axes["envs"], axes["models"], groups)
            if not (settings := self.layers.resolve(env, model, seeds[0])).get("skip")
        ]
        self._check_size(sum(cell.size for cell in cells))
        return cells

    def _selected(self, cell: Cell) -> list[tuple[Run, Layer | None]]:
        variants = list(self._variants(cell))
        kept = {run.label for run in self.selection.variants([run for run, _ in variants])}
        return [(run, origin) for run, origin in variants if run.label in kept]

    def _variants(self, cell: Cell) -> Iterator[tuple[Run, Layer | None]]:
        name = cell.settings.get("trainer", self.file.trainer)
        # A trainer's timeouts are defaults for its runs.
        settings = self._defaults | self.file.trainers[name].given(Supervision) | cell.settings
        sweep, first = settings["sweep"], self.layers.lineages[cell.model][0]
        self._check_extension(cell, name)
        winner, tuned = self._winners.get((cell.env, first)), cell.space
        if winner is not None:  # it lacks what it leaves to the trainer's defaults
            tuned = {key: value for key, value in winner.items() if key in cell.space}
        for key, values in sweep.items() if isinstance(sweep, dict) else ():
            if len(values) == 1 and is_schedule(values[0]) and name not in BUILT_IN_TRAINERS:
                raise self.source.error(["sweep", key], f"{NO_RANGES}. One value goes in `params`.")
        for origin, swept in product(cell.origins, variants_of(sweep)):
            params = assign_all(settings["params"], swept | tuned)
            if origin and len(cell.origins) > 1:
                swept = swept | {"init_from": _origin_name(origin, cell.origins)}
            run = Run(
                env=cell.env,
                model=cell.model,
                algo=self.algos[cell.model],
                seed=cell.seeds[0],
                params=params,
                swept=swept,
                trainer=self._specs[name],
                study=str(self.file.name),
                tracking=self.file.tracking.model_dump(exclude_none=True),
                purpose="placeholder" if cell.space and winner is None else "compared",
                **{key: settings[key] for key in COPIED_SETTINGS},
            )
            yield run, origin

    def _seeded(self, cell: Cell, variant: Run, origin: Layer | None) -> Iterator[Run]:
        if not origin and not cell.extend_from:
            yield from variant.for_seeds(cell.seeds)
            return
        for seed in cell.seeds:
            try:
                if cell.extend_from and variant.purpose != "placeholder":
                    yield self._extension(replace(variant, seed=seed), origin, cell.extend_from)
                else:
                    yield self._straight(variant, seed, origin, cell.extend_from)
            except Skipped:
                continue

    def _straight(self, variant: Run, seed: int, origin: Layer | None, steps: int | None) -> Run:
        """With `steps`, as it was when the study gave those in place of the variant's."""
        parent = origin and self._parent(variant, seed, origin, steps)
        return replace(variant, seed=seed, parent=parent, steps=steps or variant.steps)

    def _extension(self, run: Run, origin: Layer | None, extend_from: int) -> Run:
        parent_hash = partial(self._parent_hash, run, origin)
        stages = self._relatives.stages(run, origin, extend_from, parent_hash)
        parent = origin and self._parent(run, run.seed, origin, stages[0].steps, stages[0].model)
        first, shorter = replace(run, parent=parent), None
        for model, steps in stages:
            stage = replace(first, model=model, steps=steps, swept=run.swept | {"steps": steps})
            stage = replace(stage, purpose="parent", keep_checkpoint=True)
            shorter = stage.extending(shorter) if shorter else stage
            self.parents[shorter.id] = shorter
        assert shorter
        return run.extending(shorter)

    def _parent_hash(self, child: Run, origin: Layer | None, steps: int) -> str | None:
        """Asking does not add that parent to the study."""
        parents, self.parents = self.parents, {}
        try:
            return self._parent(child, child.seed, origin, steps)["hash"] if origin else None
        finally:
            self.parents = parents

    def _parent(
        self, child: Run, seed: int, origin: Layer, steps: int | None, model: str | None = None
    ) -> dict[str, str]:
        """`model` is that of the child's shorter run, under whose name the parent is stored."""
        if ("env" in origin) == ("path" in origin):
            raise self.source.error(["init_from"], f"give either `env` or `path` for {child.model}")
        if "path" in origin:
            return self._existing_files(child, seed, origin)
        settings = self.layers.resolve(origin["env"], child.model, seed, block=origin)
        if steps and settings.get("steps") == child.steps != origin.get("steps"):
            settings |= {"steps": steps, "extend_from": None}  # it has its child's
        variants = list(self._variants(cell := Cell(origin["env"], child.model, [seed], settings)))
        if len(variants) > 1:
            raise self.source.error(["init_from"], "a parent has one `init_from`, not a list")
        parent, its_origin = replace(variants[0][0], seed=seed), variants[0][1]
        if cell.extend_from:
            parent = self._extension(parent, its_origin, cell.extend_from)
        elif its_origin:  # that one may have the first child's steps too
            asking = replace(parent, steps=child.steps)
            parent = replace(parent, parent=self._parent(asking, seed, its_origin, steps, model))
        parent = replace(parent, model=model or parent.model)
        if parent.id not in self.parents:
            self.parents[parent.id] = replace(parent, purpose="parent")
            check_run(self.source, self.parents[parent.id])
        return {
            "path": str(RunFolder(Path(), parent.id).work),
            "hash": parent.hash,
            "run": parent.id,
        }

    def _existing_files(self, child: Run, seed: int, origin: Layer) -> dict[str, str]:
        values = {
            "env": child.env,
            "model": child.model,
            "algo": child.algo,
            "seed": seed,
            "root": ".",
        }
        if unknown := set(placeholders(origin["path"])) - set(values):
            raise self.source.error(
                ["init_from", "path"], f"unknown placeholder {{{min(unknown)}}}"
            )
        path = Path(fill(origin["path"], values)).expanduser()
        if not path.exists():
            escaped = {name: glob.escape(str(value)) for name, value in values.items()}
            path = self._only_match(Path(fill(origin["path"], escaped)).expanduser()) or path
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            return {"path": str(path), "hash": self._digest(path)}
        if origin.get("missing") == "skip":
            raise Skipped
        raise self.source.error(
            ["init_from", "path"],
            f"{path} is missing or empty. To leave such runs out, add `missing: skip`.",
        )

    def _only_match(self, pattern: Path) -> Path | None:
        """To choose among several would let a new file rename, and so retrain, a finished run."""
        found = sorted(glob.glob(str(pattern), recursive=True))  # noqa: PTH207 (it may be absolute)
        if len(found) > 1:
            raise self.source.error(
                ["init_from", "path"],
                f"{pattern} must match one path, but matches {len(found)}, such as {found[0]} "
                f"and {found[1]}",
            )
        return Path(found[0]) if found else None

    def _check_overrides(self) -> None:
        layers = (layer for _, layer in layers_of(self.file))
        envs = self.selection.env_names()
        envs += (layer.env for layer in layers if isinstance(layer, InitFrom) and layer.env)
        for index, override in enumerate(self.file.overrides):
            key: Key = ["overrides", index, "when"]
            when = override.when
            self.selection.check([*key, "env"], "env", when.env, envs)
            self.selection.check([*key, "model"], "model", when.model, list(self.file.models))
            if unknown := set(when.seed or []) - set(self.selection.seeds_of_file):
                raise self.source.error([*key, "seed"], f"{min(unknown)} is no seed of the study")

    def _check_run(self, cell: Cell, run: Run) -> None:
        """A tuned model's runs are checked by its tuning. A first choice stands in for a winner."""
        if not cell.space:
            check_run(self.source, run)
        elif self.file.models[cell.model].like:
            choices = {key: v[0] for key, v in cell.space.items() if isinstance(v, list)}
            check_run(self.source, replace(run, params=assign_all(run.params, choices)))

    def _check_extension(self, cell: Cell, trainer: str) -> None:
        if not cell.extend_from:
            return
        in_model = self.file.models[cell.model].extend_from
        key: Key = ["models", cell.model, "extend_from"] if in_model else ["extend_from"]
        if (steps := cell.settings.get("steps") or 0) <= cell.extend_from:
            has = f"{cell.model} on {cell.env} has {f'{steps:,}' if steps else 'none'}"
            raise self.source.error(
                key, f"`steps` must be more than {cell.extend_from:,}, but {has}"
            )
        if self.file.trainers[trainer].resume != "continue":
            raise self.source.error(
                key,
                f"trainers.{trainer} has `resume: restart`, so there is nothing to continue from. "
                "Set `resume: continue` if it can go on from a checkpoint, or drop `extend_from`.",
            )

    def _check_distinct(self, run: Run, twin: Run) -> None:
        if twin is not run:
            raise self.source.error(
                ["sweep"] if twin.model == run.model else ["models", run.model],
                f"{twin.label} and {run.label} are the same run on {run.env}",
            )

    def _check_size(self, count: int) -> None:
        if count > MAX_RUNS:
            raise self.source.error(
                [], f"the grid has {count:,} runs; the limit is {MAX_RUNS:,}. Split the study."
            )


def _origin_name(origin: Layer, origins: list[Layer | None]) -> str:
    """Its env or path, and its place in the list if another entry has the same."""
    names = [entry and (entry.get("env") or entry.get("path")) for entry in origins]
    name = names[origins.index(origin)]
    return f"{name}#{origins.index(origin) + 1}" if names.count(name) > 1 else str(name)
