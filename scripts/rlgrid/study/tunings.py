"""The searches that a study asks for, and how far each has come."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, count, islice
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import ValidationError

from rlgrid import UserError
from rlgrid.nested import assign_all, overlap
from rlgrid.runs.command import param_values
from rlgrid.runs.run import Run, Trial
from rlgrid.study.grid import Cell, Grid
from rlgrid.study.layers import layers_of
from rlgrid.study.model import InitFrom, Override
from rlgrid.study.source import Key
from rlgrid.study.sweeps import swept_names
from rlgrid.study.trainers import check_run
from rlgrid.study.tune import FORMS, Tune
from rlgrid.study.values import MAX_RUNS

Params = dict[str, Any]  # by dotted name

# Far from the seeds that people use and from each other, since many trainers seed their envs with
# the numbers that follow; but small, since others multiply theirs.
FIRST_SEED, SEED_GAP = 10_101, 100
TRIALS_PER_RUN = 10  # of the budget, at most
EDGE = 0.1  # of a range


@dataclass(frozen=True)
class Tuning:
    """One search, for one winner."""

    model: str
    envs: list[str]  # those that get the winner
    name: str  # the model's, with the envs if it has several searches
    space: Params
    budget: float
    templates: list[Run]  # a run on each env that it is tuned on, without the space's params
    study_seeds: frozenset[int]
    # What the model itself gives for the space's params, where all its envs agree. None if its
    # command cannot do without the others.
    own: Params | None

    def seed(self, index: int) -> int:
        free = (seed for seed in count(FIRST_SEED, SEED_GAP) if seed not in self.study_seeds)
        return next(islice(free, index, None))

    def trial(self, number: int, params: Params, env: int, seed: int) -> Run:
        base = self.templates[env]
        own = assign_all(base.params, params)
        tags = [*base.tags, "trial"]
        return replace(base, params=own, seed=self.seed(seed), purpose=Trial(number), tags=tags)


class TrialRun(NamedTuple):
    run: Run
    steps: int  # how far it was asked to go
    score: float | None  # there; None until it is known, or if it has lost
    lost: bool

    @property
    def trial(self) -> int:
        """The number of its trial."""
        assert self.run.trial
        return self.run.trial.number


class Evidence(NamedTuple):
    """What a search has found, beside its ranking. That of an earlier release has none."""

    tried_own: bool = False  # whether trial 0 has the model's own params
    wins: int | None = None  # on how many seeds the winner beat those; None if they have lost
    unpredictive: Sequence[int] = ()  # the percents whose scores did not predict the final ones
    tied: int = 0  # trials that the budget could not take on, though their equals went on
    overshot: int = 0  # trials that logged nothing until far past their steps


@dataclass(frozen=True)
class Tuned:
    """A search as it stands."""

    tuning: Tuning
    metric: str
    params: list[Params]  # by trial
    runs: list[TrialRun]
    scores: dict[tuple[str, int], float | None]  # by run and step; None where a trial has lost
    spent: float  # in full runs for each env, on what has been scored
    plan: str  # in words
    ranking: list[int]  # the trials that have not lost, best first
    merits: dict[int, float]  # by trial; higher is better
    done: bool
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def has_winner(self) -> bool:
        return self.done and bool(self.ranking)

    @property
    def winner(self) -> Params | None:
        """Empty if the trainer's defaults have won."""
        if self.keeps_own and self.tuning.own is not None:
            return self.tuning.own  # today's, which leave out what a new env overrides
        return self.params[self.ranking[0]] if self.has_winner else None

    @property
    def keeps_own(self) -> bool:
        """Whether the model's own params have won."""
        return self.has_winner and self.evidence.tried_own and self.ranking[0] == 0

    def edges(self) -> Iterator[str]:
        """A sentence for each of the winner's params that a wider range might better."""
        for name, value in ({} if self.keeps_own else self.winner or {}).items():
            if side := _edge(self.tuning.space[name], value):
                yield f"{name}={value:g} lies at the {side} edge of its range; try a wider one."

    def grounds(self) -> str:
        """On how many seeds the winner was chosen, and how it did against the model's own."""
        winner, wins = self._finals(self.ranking[0]), self.evidence.wins
        seeds = len({seed for _, seed in winner})
        chosen = f"Chosen on {seeds} seed{'s' * (seeds != 1)}" if seeds else "Chosen on no full run"
        if not self.evidence.tried_own:
            return f"{chosen}. The model's own params were not tried."
        if self.keeps_own:
            others = any(map(self._finals, self.ranking[1:2]))
            on = " on more than one seed" * (seeds > 1)
            why = f"no trial beat them{on}" if others else "no other trial got to the end"
            return f"{chosen}. The model's own params stay, as {why}."
        if wins is None:
            return f"{chosen}. The model's own params crashed or diverged."
        means, own = "", self._finals(0)
        if len(self.tuning.templates) == 1:
            ours, theirs = (fmean(of[run] for run in winner) for of in (winner, own))
            means = f", with a mean {self.metric} of {ours:.4g} against {theirs:.4g}"
        return f"{chosen}. It beat the model's own params on {wins} of {seeds}{means}."

    def doubts(self) -> Iterator[str]:
        """A sentence for each thing that has hampered the search."""
        found = self.evidence
        if len(self.lost) > len(self.ranking):
            trials = len(self.lost) + len(self.ranking)
            yield f"{len(self.lost):,} of its {trials:,} trials crashed or diverged. Check `space`."
        if len(self.ranking) > 1 and len(set(self.scores.values()) - {None}) == 1:
            yield "All trials scored the same, so the search has learnt nothing."
        if found.wins == 1 and not self.keeps_own:
            yield "One seed may be luck; a `budget` of 4 or more asks for a win on two."
        if found.unpredictive:
            percents = ", ".join(f"{percent}%" for percent in found.unpredictive)
            yield f"Scores at {percents} did not predict final ones, so it ceased to cut there."
        if found.tied:
            yield f"The budget ran out before {found.tied:,} of the tied trials could go on."
        if found.overshot:
            yield (
                f"{found.overshot:,} of the trials logged nothing until far past their `steps`, "
                "and could not win on unequal steps."
            )

    def _finals(self, trial: int) -> dict[tuple[str, int], float]:
        """Its scores at the end, by env and seed."""
        return {
            (run.env, run.seed): score
            for run, steps, score, _ in self.runs
            if run.trial and run.trial.number == trial and steps == run.steps and score is not None
        }

    @property
    def lost(self) -> set[int]:
        return {entry.trial for entry in self.runs if entry.lost}


def tunings_of(grid: Grid) -> list[Tuning]:
    """A call that selects some envs or seeds has the same searches as the whole study."""
    if not _has_tune(grid):
        return []
    found = []
    for model in grid.models_to_tune():
        cells = {env: cell for env in grid.selection.suite_of if (cell := _cell(grid, env, model))}
        groups: dict[tuple[str, str], list[Cell]] = defaultdict(list)
        for env, cell in cells.items():
            if cell.space:
                tune = cell.settings["tune"]
                groups[repr(tune), env if tune.get("per_env") else ""].append(cell)
        for group in groups.values():
            if any(cell.env in grid.selection.envs for cell in group):
                found.append(_tuning(grid, group, cells, is_alone=len(groups) == 1))
    if sum(TRIALS_PER_RUN * t.budget * len(t.templates) for t in found) > MAX_RUNS:
        raise grid.source.error([], f"its tuning could take over {MAX_RUNS:,} runs, the limit")
    return found


def _has_tune(grid: Grid) -> bool:
    for key, layer in layers_of(grid.file):
        if "tune" in layer.model_fields_set and isinstance(layer, InitFrom):
            raise grid.source.error([*key, "tune"], "a parent is not tuned")
        if "tune" in layer.model_fields_set and isinstance(layer, Override) and layer.when.seed:
            raise grid.source.error([*key, "tune"], "all seeds share a winner: drop `when.seed`")
    given = [(key, layer.tune) for key, layer in layers_of(grid.file) if layer.tune]
    if given and not any(tune.space for _, tune in given):
        raise grid.source.error([*given[0][0], "tune"], "no model has a `space` to search")
    return bool(given) or "tune" in grid.source.command_line


def _cell(grid: Grid, env: str, model: str) -> Cell | None:
    seeds = grid.selection.seeds_of_file or grid.selection.seeds
    for index, seed in enumerate(seeds):
        if not (settings := grid.layers.resolve(env, model, seed)).get("skip"):
            return Cell(env, model, seeds[index:], settings)
    return None


def _tuning(grid: Grid, group: list[Cell], cells: dict[str, Cell], is_alone: bool) -> Tuning:
    """`cells` are all of the model's."""
    model, space, envs = group[0].model, group[0].space, [cell.env for cell in group]
    key: Key = ["models", model, "tune"] if grid.file.models[model].tune else ["tune"]
    tune = _checked(grid, group, key)
    tuned_on = envs
    if tune.envs is not None:
        grid.selection.check([*key, "envs"], "env", tune.envs, grid.selection.env_names())
        tuned_on = [env for env in cells if grid.selection.env_matches(tune.envs, env)]
        if tune.per_env and envs[0] not in tuned_on:
            problem = f"with `per_env`, {envs[0]} is tuned too. Drop one of the two keys."
            raise grid.source.error([*key, "envs"], problem)
    runs = (grid.untuned_run(cells[env]) for env in (envs if tune.per_env else tuned_on))
    if not (templates := list(filter(None, runs))):
        raise grid.source.error([*key, "envs"], f"{model} has no run on any of them")
    example = {name: _an_example(values) for name, values in space.items()}
    for run in templates:
        if not run.steps:
            problem = f"poor trials are stopped early, so {model} needs `steps` on {run.env}"
            raise grid.source.error(key, problem)
        check_run(grid.source, replace(run, params=assign_all(run.params, example)))
    label, others = templates[0].label, f" and {len(envs) - 1:,} more" * (len(envs) > 1)
    name = label if is_alone else f"{label} on {envs[0]}{others}"
    seeds = frozenset([*grid.selection.seeds_of_file, *grid.selection.seeds])
    assert tune.budget
    own = _own_params(grid, [*group, *(cells[run.env] for run in templates)], templates)
    return Tuning(model, envs, name, space, tune.budget, templates, seeds, own)


def _own_params(grid: Grid, cells: list[Cell], templates: list[Run]) -> Params | None:
    try:
        for run in templates:
            check_run(grid.source, run)
    except UserError:
        return None
    first, *others = (param_values(cell.settings["params"]) for cell in cells)
    return {
        name: first[key]
        for name in cells[0].space
        if (key := f"params.{name}") in first
        and all(key in other and other[key] == first[key] for other in others)
    }


def _checked(grid: Grid, group: list[Cell], key: Key) -> Tune:
    """What only shows once the layers are merged."""
    model, space = group[0].model, group[0].space
    try:
        tune = Tune.model_validate(group[0].settings["tune"])
    except ValidationError:
        problem = f"two layers give {model} different kinds of range for one param: {FORMS}"
        raise grid.source.error([*key, "space"], problem) from None
    if not tune.budget:
        raise grid.source.error(key, f"add a `budget` for {model}, in full runs, such as 20")
    for cell in group:
        if cell.size > len(cell.seeds):
            problem = (
                f"{model} has several variants too, by `sweep` or `init_from`. Move a sweep's "
                "values into the space, or make a model of each variant."
            )
            raise grid.source.error(key, problem)
        for first, second in combinations([*swept_names(cell.settings["sweep"]), *space], 2):
            if second in space and overlap(first, second):
                raise grid.source.error([*key, "space", second], f"{first} is varied already")
    return tune


def _edge(values: Any, value: Any) -> str | None:
    """Of two choices, each is an end; and text has no order."""
    if isinstance(values, list):
        is_ordered = len(values) > 2 and all(type(choice) in (int, float) for choice in values)
        return {min(values): "low", max(values): "high"}.get(value) if is_ordered else None
    [(kind, ends)] = values.items()
    low, high, at = map(math.log if "log" in kind else float, [*ends, value])
    share = (at - low) / (high - low)
    return "low" if share <= EDGE else "high" if share >= 1 - EDGE else None


def _an_example(values: Any) -> Any:
    return values[0] if isinstance(values, list) else next(iter(values.values()))[0]
