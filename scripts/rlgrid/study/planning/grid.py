"""The grid of a study: envs × models × seeds, as a list of runs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product

from rlgrid.nested import assign_all
from rlgrid.runs.run import Run
from rlgrid.study.checks.trainers import check_run
from rlgrid.study.planning.layers import GridCell, Layers, layers_of
from rlgrid.study.planning.selection import Selection
from rlgrid.study.planning.variants import RunMaker, Skipped, Variant
from rlgrid.study.reading.source import Key, Source
from rlgrid.study.sections.study_file import InitFrom, Preset, StudyFile
from rlgrid.study.sections.values import MAX_RUNS
from rlgrid.study.tunings import Params

Winners = Mapping[tuple[str, str], Params]  # the params that tunings have chosen, by env and model


class Grid:
    """Makes a study's runs, at first and again whenever a tuning has found its winner."""

    def __init__(self, source: Source, file: StudyFile, presets: list[tuple[Key, Preset]]) -> None:
        """`presets` are those in use, each with its key, in order and with `--config` last."""
        self.source, self.file = source, file
        self.selection = Selection(source, file)
        self._check_overrides()
        for key, preset in presets:
            self.selection.narrow(key, preset)
        self.layers = Layers(file, self.selection, [preset for _, preset in presets])
        self.algos = self.layers.algos
        self._maker = RunMaker(source, file, self.layers)
        self.parents = self._maker.parents  # by id; it grows with the runs of each winner

    def runs(self, winners: Winners) -> list[Run]:
        """Return the compared runs, seed by seed, so that a half-done study covers every cell."""
        extended_envs = {cell.env for cell in self._cells if cell.extend_from}
        for cell in self._cells:
            if cell.env in extended_envs:  # first list all runs that an extension could go on from
                for run, init_from in self._variants(cell, winners):
                    self._maker.relatives.add_planned(run, init_from, cell.extend_from)
        by_seed: dict[int, list[Run]] = {seed: [] for seed in self.selection.seeds}
        distinct: dict[tuple[str, str], Run] = {}
        for cell in self._cells:
            # Equal runs are refused within a group. A winner may well equal another model's params.
            group = cell.model if cell.space else ""
            variants = self._variants(cell, winners)
            labels = self.selection.selected_labels([run for run, _ in variants])
            for variant in (v for v in variants if v.run.label in labels):
                for index, run in enumerate(self._for_each_seed(cell, variant)):
                    if index == 0:  # the cell's other seeds have the same settings
                        self._check_run(cell, run)
                        self._check_distinct(run, distinct.setdefault((run.hash, group), run))
                    by_seed[run.seed].append(run)
        self.selection.check_variants_matched()
        if not distinct:
            raise self.source.error([], "every run is skipped, so the study has none")
        runs = [run for runs in by_seed.values() for run in runs]
        shorter = {run.parent_id for run in [*runs, *self.parents.values()] if run.shorter}
        return [replace(run, keep_checkpoint=True) if run.id in shorter else run for run in runs]

    def models_to_tune(self) -> list[str]:
        """Return the models to look for a `tune` in: the selected, and those that they are like."""
        # One with `like` has no tuning. The model whose winner it takes, if any, stands in for it.
        bases = {model: base for (_, model), base in self.winner_taken_from.items()}
        needed = (m for m in self.selection.models if m in bases or not self.file.models[m].like)
        return list(dict.fromkeys(bases.get(model, model) for model in needed))

    @cached_property
    def winner_taken_from(self) -> dict[tuple[str, str], str]:
        """The model whose winner a model with `like` takes, by env and model."""
        if not any(model.like for model in self.file.models.values()):
            return {}
        return {
            (cell.env, cell.model): self.layers.base_model(cell.model)
            for cell in self._cells
            if cell.space and self.file.models[cell.model].like
        }

    def trial_template(self, cell: GridCell) -> Run | None:
        """Return the run that a tuned cell's trials copy, or None if every seed is skipped.

        With `extend_from`, it keeps the shorter steps, so that a finished tuning stays valid.
        """
        untuned = replace(cell, settings=cell.settings | {"tune": {}})
        run, init_from = next(self._maker.variants(untuned))
        steps = cell.extend_from and self._maker.relatives.steps_of_trials(run, cell.extend_from)
        variant = Variant(replace(run, keep_checkpoint=False), init_from)
        for seed in cell.seeds:
            with suppress(Skipped):
                return self._maker.straight_run(variant, seed, steps)
        return None

    @cached_property
    def _cells(self) -> list[GridCell]:
        envs, models, seeds = self.selection.envs, self.selection.models, self.selection.seeds
        for key, values in [("envs", envs), ("models", models), ("seeds", seeds)]:
            if not values:
                raise self.source.error([key], "it is empty, so the study has no runs")
        self._check_size(len(envs) * len(models) * len(seeds))
        # Seeds share their settings, except each that an override names.
        named = {seed for override in self.file.overrides for seed in override.when.seed or []}
        groups = [*([s] for s in seeds if s in named), [s for s in seeds if s not in named]]
        cells = []
        for env, model, alike in product(envs, models, filter(None, groups)):
            settings = self.layers.resolve(env, model, alike[0])
            if not settings.get("skip"):
                cells.append(GridCell(env, model, alike, settings))
        self._check_size(sum(cell.run_count for cell in cells))
        return cells

    def _variants(self, cell: GridCell, winners: Winners) -> list[Variant]:
        winner = winners.get((cell.env, self.layers.base_model(cell.model)))
        return list(self._maker.variants(cell, winner))

    def _for_each_seed(self, cell: GridCell, variant: Variant) -> Iterator[Run]:
        if not variant.init_from and not cell.extend_from:
            yield from variant.run.for_seeds(cell.seeds)  # the fast way, for large studies
            return
        for seed in cell.seeds:
            with suppress(Skipped):
                if cell.extend_from and variant.run.purpose != "placeholder":
                    yield self._maker.extended_run(variant, seed, cell.extend_from)
                else:
                    yield self._maker.straight_run(variant, seed, cell.extend_from)

    def _check_overrides(self) -> None:
        """Refuse a `when` that matches none of the file's envs, models or seeds."""
        layers = (layer for _, layer in layers_of(self.file))
        envs = self.selection.env_and_suite_names()
        envs += (layer.env for layer in layers if isinstance(layer, InitFrom) and layer.env)
        for index, override in enumerate(self.file.overrides):
            key: Key = ["overrides", index, "when"]
            when = override.when
            self.selection.check([*key, "env"], "env", when.env, envs)
            self.selection.check([*key, "model"], "model", when.model, list(self.file.models))
            if unknown := set(when.seed or []) - set(self.selection.seeds_of_file):
                raise self.source.error([*key, "seed"], f"{min(unknown)} is no seed of the study")

    def _check_run(self, cell: GridCell, run: Run) -> None:
        """Check the run against its trainer's command. `tunings_of` checks a tuned model's."""
        if not cell.space:
            check_run(self.source, run)
        elif self.file.models[cell.model].like:  # it has no tuning to check it, so do it here
            # Each list's first choice stands in for the winner's.
            choices = {key: v[0] for key, v in cell.space.items() if isinstance(v, list)}
            check_run(self.source, replace(run, params=assign_all(run.params, choices)))

    def _check_distinct(self, run: Run, first: Run) -> None:
        if first is not run:
            key = ["sweep"] if first.model == run.model else ["models", run.model]
            problem = f"{first.label} and {run.label} are the same run on {run.env}"
            raise self.source.error(key, problem)

    def _check_size(self, count: int) -> None:
        if count > MAX_RUNS:
            problem = f"the grid has {count:,} runs; the limit is {MAX_RUNS:,}. Split the study."
            raise self.source.error([], problem)
