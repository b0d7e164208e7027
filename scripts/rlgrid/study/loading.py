"""Loading a study: the file, `--config` on top, and every check that needs no training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rlgrid import UserError, suggest
from rlgrid.nested import merge
from rlgrid.study.checks.trainers import check_trainer
from rlgrid.study.measures import check_metrics, check_score_steps
from rlgrid.study.planning.grid import Grid
from rlgrid.study.planning.layers import layers_of
from rlgrid.study.planning.tunings import tunings_of
from rlgrid.study.reading.base_files import read_chain
from rlgrid.study.reading.source import COMMAND_LINE, Key, Source, read_assignments
from rlgrid.study.sections.built_in_suites import BUILT_IN_SUITES
from rlgrid.study.sections.built_in_trainers import BUILT_IN_TRAINERS
from rlgrid.study.sections.study_file import Preset, Settings, StudyFile
from rlgrid.study.sections.values import Section, as_list
from rlgrid.study.study import Study

DEFAULT_FILE = Path("config.yaml")
S = TypeVar("S", bound=Section)

UNION_TAGS = ("[key]", "[fixed]", "[range]", "[axes]", "[variants]")  # pydantic puts them in keys
PLAIN_MESSAGES = {
    "missing": "this key is required",
    "model_type": "expected `key: value` entries",
    "dict_type": "expected `key: value` entries",
    "too_short": "it has too few entries",
}


def load_study(path: Path = DEFAULT_FILE, assignments: Sequence[str] = ()) -> Study:
    """Load a study file. `assignments` are the KEY=VALUE words after `--config`."""
    if path == DEFAULT_FILE and not path.exists():
        raise UserError(
            f"{path}: cannot read the study file, since {Path.cwd()} has none. "
            "Go to the study folder, or name another file with --configfile."
        )
    return study_of(replace(read_chain(path), command_line=read_assignments(assignments)))


def study_of(source: Source) -> Study:
    """Validate the values that have been read, and plan the study's runs and tunings."""
    file, presets = _validate_file(source)
    for name, trainer in file.trainers.items():
        check_trainer(source, name, trainer)
    for key, layer in [*layers_of(file), presets[-1]]:  # the last preset is `--config`
        if layer.trainer not in file.trainers:
            problem = f"unknown trainer {layer.trainer!r}. {suggest(layer.trainer, file.trainers)}"
            raise source.error([*key, "trainer"], problem)
    check_metrics(source, file)

    file.name = file.name or source.path.stem
    grid = Grid(source, file, presets)
    tunings = tunings_of(grid)
    runs = grid.runs(winners={})
    check_score_steps(source, file, runs)
    suites = {name: file.suites[name] for name in file.envs if name in file.suites}
    normalize = merge(*(suite.normalize for suite in suites.values()), file.normalize)
    dumped = file.model_dump(mode="json", by_alias=True)
    config = merge(dumped, *(preset.given(Settings) for _, preset in presets)) | {
        "envs": grid.selection.envs,
        "models": {m: file.models[m].model_dump(exclude_unset=True) for m in grid.selection.models},
        "seeds": grid.selection.seeds,
        "normalize": normalize,
    }
    return Study(
        source,
        file,
        runs,
        parents=dict(grid.parents),
        suites={name: suite.envs for name, suite in suites.items()},
        normalize=normalize,
        config=config,
        grid=grid,
        tunings=tunings,
        least_seeds=grid.selection.least_seeds,
    )


def _validate_file(source: Source) -> tuple[StudyFile, list[tuple[Key, Preset]]]:
    """Return the file, and the presets in use with their keys.

    The keys of `--config` that a preset can have make a last preset. Its others change the file.
    """
    last_preset, file_changes = _split_command_line(source)

    # The file is validated alone first, so that any mistake after that is one of `--config`.
    _validate(source, StudyFile, _with_built_ins(source.values), [])
    changed = _with_built_ins(merge(source.values, file_changes))
    file = _validate(source, StudyFile, changed, [COMMAND_LINE])
    presets: list[tuple[Key, Preset]] = []
    for name in file.use:
        if name not in file.presets:
            key: Key = [COMMAND_LINE, "use"] if "use" in file_changes else ["use"]
            raise source.error(key, f"unknown preset {name!r}. {suggest(name, file.presets)}")
        presets.append((["presets", name], file.presets[name]))
    presets.append(([COMMAND_LINE], _validate(source, Preset, last_preset, [COMMAND_LINE])))
    return file, presets


def _split_command_line(source: Source) -> tuple[dict[str, Any], dict[str, Any]]:
    last_preset = {k: v for k, v in source.command_line.items() if k in Preset.model_fields}
    return last_preset, {k: v for k, v in source.command_line.items() if k not in last_preset}


def as_one_file(source: Source) -> dict[str, Any]:
    """Return the values of a study file that needs neither its bases nor `--config`."""
    last_preset, file_changes = _split_command_line(source)
    values = merge(source.values, file_changes)
    values.pop("extends", None)
    if last_preset:
        use = [*as_list(values.get("use") or []), "command-line"]
        values = merge(values, {"presets": {"command-line": last_preset}, "use": use})
    return values


def _with_built_ins(values: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in values.items() if value is not None}
    return merge({"trainers": BUILT_IN_TRAINERS, "suites": BUILT_IN_SUITES}, given)


def _validate(source: Source, section: type[S], values: dict[str, Any], prefix: Key) -> S:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = (_key_and_problem(details) for details in error.errors()[:10])
        lines = (source.describe([*prefix, *key], problem) for key, problem in problems)
        raise UserError("\n".join(lines)) from None


def _key_and_problem(details: ErrorDetails) -> tuple[Key, str]:
    key = [part for part in details["loc"] if part not in UNION_TAGS]
    context = details.get("ctx", {})
    if details["type"] == "unknown_key":
        return [*key, context["key"]], details["msg"]
    if details["type"] == "value_error":
        return key, str(context["error"])
    if details["type"] in PLAIN_MESSAGES:
        return key, PLAIN_MESSAGES[details["type"]]
    expected = details["msg"].replace("Input should be", "expected")
    return key, f"{expected}, not {details['input']!r:.80}"
