"""Checks of a trainer's `files`, `evaluate` and `video`, and of the study's `evaluations`."""

from pathlib import PurePath
from typing import Literal

from rlgrid import suggest
from rlgrid.runs.command import PLACEHOLDERS, param_values, placeholders
from rlgrid.runs.evaluations import HELD_OUT_SEED
from rlgrid.runs.run import Run
from rlgrid.study import evaluations
from rlgrid.study.checks.trainers import unused_params
from rlgrid.study.reading.source import Source
from rlgrid.study.sections.built_in_trainers import BUILT_IN_TRAINERS
from rlgrid.study.sections.study_file import Evaluation
from rlgrid.study.study import Study

EVALUATION_PLACEHOLDERS = ("model_dir", "first_seed", "episodes", "output")
# The built-in trainer's other params are those of its training, or are part of the saved model.
EVALUATION_PARAMS = ("env_kwargs", "wrappers", "eval_deterministic", "eval_max_steps")


def check_published(source: Source, run: Run) -> None:
    """Refuse to publish a run whose trainer has no `files`, or a faulty command for them."""
    if not run.trainer["files"]:
        where = ["trainers", run.trainer["name"], "files"]
        raise source.error(where, "it is empty, so there is nothing to publish")
    _check_files(source, run)
    _check_command(source, run, "evaluate")
    _check_command(source, run, "video")


def check_evaluations(study: Study) -> None:
    """Refuse `evaluations` that the trainers cannot run as they are written."""
    if not study.file.evaluations:
        return
    source = study.source
    able = [run for run in study.runs if run.trainer["evaluate"]]
    unable = next((run for run in study.runs if not run.trainer["evaluate"]), None)
    # A run without `evaluate` is refused if an evaluation ranks the models. It is also refused if
    # no run has that command, unless this call's selection may have left out those that do.
    if unable and (study.ranking_evaluation or (not able and not study.is_selection)):
        key = ["report", "rank_by"] if study.ranking_evaluation else ["evaluations"]
        reason = f"trainers.{unable.trainer['name']} has no `evaluate` command"
        raise source.error(key, f"{unable.label} cannot be evaluated: {reason}")
    distinct = {(run.trainer["name"], run.env, repr(run.params)): run for run in able}.values()
    for name, evaluation in study.file.evaluations.items():
        _check_settings(source, name, evaluation, able)
        for run in distinct:
            _check_files(source, run)
            _check_command(source, evaluations.as_evaluated(run, evaluation), "evaluate")
            _check_settings_are_used(source, name, evaluation, run)


def _check_settings(source: Source, name: str, evaluation: Evaluation, runs: list[Run]) -> None:
    where = ["evaluations", name]
    if unknown := set(placeholders(evaluation.env)) - {"env"}:
        problem = f"unknown placeholder {{{min(unknown)}}}. The only one here is {{env}}."
        raise source.error([*where, "env"], problem)
    if (evaluation.resources.nodes or 1) > 1:
        raise source.error([*where, "resources", "nodes"], "an evaluation has one node")
    seeds = range(HELD_OUT_SEED, HELD_OUT_SEED + evaluation.episodes)
    for run in runs:
        if run.seed in seeds:
            problem = f"its seeds must be held out, but {run} trains with one of them"
            raise source.error(where, problem)


def _check_settings_are_used(source: Source, name: str, evaluation: Evaluation, run: Run) -> None:
    """Refuse an evaluation's `env` or `params` if they would make no difference to its command."""
    where = ["evaluations", name]
    trainer = run.trainer
    texts = [*(trainer["evaluate"] or []), *trainer["environ"].values(), trainer["cwd"] or ""]
    used = {used for text in texts for used in placeholders(text)}
    never = f"never reaches trainers.{trainer['name']}.evaluate"
    if evaluations.env_of(run, evaluation) != run.env and not used & {"env", "run_json"}:
        raise source.error([*where, "env"], f"it {never}. Add {{env}} or {{run_json}} there.")
    if unused := unused_params(evaluation.params, used):
        advice = f"Add {{params}}, {{params.{unused[0]}}} or {{run_json}} there."
        raise source.error([*where, "params"], f"{unused[0]!r} {never}. {advice}")
    built_in = BUILT_IN_TRAINERS.get(trainer["name"])
    if built_in and " ".join(trainer["evaluate"] or []) == built_in["evaluate"]:
        for key in evaluation.params:
            if key not in EVALUATION_PARAMS:
                problem = f"it has no effect on a trained model. {suggest(key, EVALUATION_PARAMS)}"
                raise source.error([*where, "params", key], problem)


def _check_files(source: Source, run: Run) -> None:
    where = ["trainers", run.trainer["name"], "files"]
    for pattern in run.trainer["files"]:
        path = PurePath(pattern)
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise source.error(where, f"{pattern!r} is not inside the run's work/")
        if any("**" in part and part != "**" for part in path.parts):
            raise source.error(where, f"in {pattern!r}, ** must stand alone: **/*.pt")


def _check_command(source: Source, run: Run, key: Literal["evaluate", "video"]) -> None:
    if not (command := run.trainer[key]):
        return
    where = ["trainers", run.trainer["name"], key]
    known = [*PLACEHOLDERS, *EVALUATION_PLACEHOLDERS, *param_values(run.params)]
    used = [name for word in command for name in placeholders(word)]
    for name in used:
        if name not in known:
            raise source.error(where, f"unknown placeholder {{{name}}}. {suggest(name, known)}")
    for name in ["output", "episodes"] if key == "evaluate" else ["output"]:
        if name not in used:
            raise source.error(where, f"the command needs {{{name}}}")
