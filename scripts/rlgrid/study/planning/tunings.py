"""`tune`: finding the tunings that a study asks for, and checking their merged settings."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations

from pydantic import ValidationError

from rlgrid import UserError
from rlgrid.nested import assign, assign_all, overlap
from rlgrid.runs.command import param_values
from rlgrid.runs.run import Run
from rlgrid.study.checks.trainers import check_products, check_run
from rlgrid.study.planning.grid import Grid
from rlgrid.study.planning.layers import GridCell, layers_of
from rlgrid.study.reading.source import Key
from rlgrid.study.sections.study_file import InitFrom, Override
from rlgrid.study.sections.sweeps import FORMS, Tune, swept_names
from rlgrid.study.sections.values import MAX_RUNS
from rlgrid.study.tunings import Params, Tuning
from rlgrid.words import listed

MAX_TRIALS_PER_RUN = 10  # that one full run of the budget pays for


def tunings_of(grid: Grid) -> list[Tuning]:
    """Return the tunings that the selected runs need: one for each model and distinct `tune`.

    A call that selects some envs or seeds gets the same tunings as the whole study.
    """
    given = [(key, layer.tune) for key, layer in layers_of(grid.file) if layer.tune]
    for key, layer in layers_of(grid.file):
        if "tune" in layer.model_fields_set and isinstance(layer, InitFrom):
            raise grid.source.error([*key, "tune"], "a parent is not tuned")
        if "tune" in layer.model_fields_set and isinstance(layer, Override) and layer.when.seed:
            raise grid.source.error([*key, "tune"], "all seeds share a winner: drop `when.seed`")
    if given and not any(tune.space for _, tune in given):
        first_key, _ = given[0]
        raise grid.source.error([*first_key, "tune"], "no model has a `space` to search")
    if not given and "tune" not in grid.source.command_line:
        return []
    tunings = []
    for model in grid.models_to_tune():
        cells = _cells_by_env(grid, model)
        groups: dict[tuple[str, str], list[GridCell]] = defaultdict(list)
        for env, cell in cells.items():
            if cell.space:
                tune = cell.settings["tune"]
                groups[repr(tune), env if tune.get("per_env") else ""].append(cell)
        for group in groups.values():
            if any(cell.env in grid.selection.envs for cell in group):
                tunings.append(_tuning(grid, group, cells, is_only_tuning=len(groups) == 1))
    if sum(MAX_TRIALS_PER_RUN * t.budget * len(t.templates) for t in tunings) > MAX_RUNS:
        raise grid.source.error([], f"its tuning could take over {MAX_RUNS:,} runs, the limit")
    return tunings


def _cells_by_env(grid: Grid, model: str) -> dict[str, GridCell]:
    """Return the model's cell on each env of the file, from the first seed that is not skipped."""
    seeds = grid.selection.seeds_of_file or grid.selection.seeds
    cells = {}
    for env in grid.selection.suite_of:
        for index, seed in enumerate(seeds):
            settings = grid.layers.resolve(env, model, seed)
            if not settings.get("skip"):
                cells[env] = GridCell(env, model, seeds[index:], settings)
                break
    return cells


def _tuning(
    grid: Grid, group: list[GridCell], cells: dict[str, GridCell], is_only_tuning: bool
) -> Tuning:
    """Return the tuning whose winner the cells in `group` share. `cells` are all of the model's."""
    model, space = group[0].model, group[0].space
    envs = [cell.env for cell in group]
    key: Key = ["models", model, "tune"] if grid.file.models[model].tune else ["tune"]
    tune = _merged_tune(grid, group, key)
    assert tune.budget

    trial_envs = envs
    if tune.envs is not None:
        grid.selection.check([*key, "envs"], "env", tune.envs, grid.selection.env_and_suite_names())
        named = [env for env in cells if grid.selection.env_matches(tune.envs, env)]
        if tune.per_env and envs[0] not in named:
            problem = f"with `per_env`, {envs[0]} is tuned too. Drop one of the two keys."
            raise grid.source.error([*key, "envs"], problem)
        trial_envs = envs if tune.per_env else named
    templates = [run for env in trial_envs if (run := grid.trial_template(cells[env]))]
    if not templates:
        raise grid.source.error([*key, "envs"], f"{model} has no run on any of them")
    extremes = {  # each param's choices, or the ends of its range
        name: values if isinstance(values, list) else next(iter(values.values()))
        for name, values in space.items()
    }
    example = {name: values[0] for name, values in extremes.items()}
    for run in templates:
        if not run.steps:
            problem = f"poor trials are stopped early, so {model} needs `steps` on {run.env}"
            raise grid.source.error(key, problem)
        params = assign_all(run.params, example)
        check_run(grid.source, replace(run, params=params))
        for name, values in extremes.items():
            for value in values:
                check_products(grid.source, replace(run, params=assign(params, name, value)))

    label = templates[0].label
    name = label if is_only_tuning else f"{label} on {listed(envs, most=1)}"
    seeds = frozenset([*grid.selection.seeds_of_file, *grid.selection.seeds])
    own = _own_params(grid, [*group, *(cells[run.env] for run in templates)], templates)
    return Tuning(model, envs, name, space, tune.budget, templates, seeds, own)


def _merged_tune(grid: Grid, group: list[GridCell], key: Key) -> Tune:
    """Return the cells' `tune`, checked for the mistakes that show only once layers are merged."""
    model, space = group[0].model, group[0].space
    try:
        tune = Tune.model_validate(group[0].settings["tune"])
    except ValidationError:
        problem = f"two layers give {model} different kinds of range for one param: {FORMS}"
        raise grid.source.error([*key, "space"], problem) from None
    if not tune.budget:
        raise grid.source.error(key, f"add a `budget` for {model}, in full runs, such as 20")
    for cell in group:
        if cell.run_count > len(cell.seeds):
            problem = f"{model} has several variants too, by `sweep` or `init_from`."
            advice = "Move a sweep's values into the space, or make a model of each variant."
            raise grid.source.error(key, f"{problem} {advice}")
        for first, second in combinations([*swept_names(cell.settings["sweep"]), *space], 2):
            if second in space and overlap(first, second):
                raise grid.source.error([*key, "space", second], f"{first} is varied already")
    return tune


def _own_params(grid: Grid, cells: list[GridCell], templates: list[Run]) -> Params | None:
    """Return the model's own values for the space's params, where all these cells agree.

    Return None if the trainer's command needs a param that only the space gives.
    """
    try:
        for run in templates:
            check_run(grid.source, run)
    except UserError:
        return None
    first, *others = (param_values(cell.settings["params"]) for cell in cells)
    own = {}
    for name in cells[0].space:
        key = f"params.{name}"
        if key in first and all(key in other and other[key] == first[key] for other in others):
            own[name] = first[key]
    return own
