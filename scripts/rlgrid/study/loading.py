"""Reading a study: the file, `--config` on top, and every check that needs no training."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rlgrid import UserError, suggest
from rlgrid.nested import merge
from rlgrid.runs.curve_scores import Score
from rlgrid.runs.run import Run, folder_name
from rlgrid.runs.scale import RETURN, Scale
from rlgrid.study import patterns
from rlgrid.study.extending import read_chain
from rlgrid.study.grid import Grid
from rlgrid.study.layers import layers_of
from rlgrid.study.measures import check_metrics, check_steps, played_by
from rlgrid.study.model import Preset, Settings, StudyFile
from rlgrid.study.section import Section
from rlgrid.study.seeding import Seeding
from rlgrid.study.selection import Selection
from rlgrid.study.source import COMMAND_LINE, Key, Source, read_assignments
from rlgrid.study.suites import BUILT_IN_SUITES
from rlgrid.study.trainers import BUILT_IN_TRAINERS, check_trainer
from rlgrid.study.tunings import Tuned, Tuning, tunings_of

DEFAULT_FILE = Path("config.yaml")
S = TypeVar("S", bound=Section)

UNION_TAGS = ("[key]", "[fixed]", "[range]", "[axes]", "[variants]")  # pydantic puts them in keys
PLAIN_MESSAGES = {
    "missing": "this key is required",
    "model_type": "expected `key: value` entries",
    "dict_type": "expected `key: value` entries",
    "too_short": "it has too few entries",
}


class Ranking(NamedTuple):
    """What `rank_by` means on one env."""

    score: Score | None  # None unless it is one of `scores`
    source: str  # the metric whose curve is scored, or else `rank_by` itself
    sign: int  # -1 where less is better


@dataclass(frozen=True)
class Study:
    source: Source
    file: StudyFile
    runs: list[Run]  # those that are compared
    parents: dict[str, Run]  # by id
    suites: dict[str, list[str]]  # the envs of each suite that `envs` lists
    normalize: dict[str, tuple[float, float]]
    config: dict[str, Any]  # the file as resolved, for a user's rules
    outdated: dict[str, list[str]] = field(default_factory=dict)  # the changed files, by run
    outdated_evaluations: dict[str, list[str]] = field(default_factory=dict)  # the same
    grid: Grid | None = None  # which made its runs
    tunings: list[Tuning] = field(default_factory=list)
    least_seeds: int | None = None  # of `seeds: {min, max}`; as loaded, it has the runs of `max`
    # These three follow from the results so far; see `rlgrid.adaptive`.
    tuned: list[Tuned] = field(default_factory=list)
    seeding: Seeding | None = None
    spare_seeds: list[Run] = field(default_factory=list)  # the runs of those not asked for

    @cached_property
    def all_runs(self) -> list[Run]:
        """With the trials first, and each parent ahead of its first child."""
        return self.with_parents([*(t.run for tuned in self.tuned for t in tuned.runs), *self.runs])

    def with_parents(self, runs: list[Run]) -> list[Run]:
        ordered: dict[str, Run] = {}

        def add(run: Run) -> None:
            if run.parent_id and run.parent_id not in ordered:
                add(self.parents[run.parent_id])
            ordered[run.id] = run

        for run in runs:
            add(run)
        return list(ordered.values())

    @property
    def is_settled(self) -> bool:
        """Whether all its runs are known."""
        return all(t.has_winner for t in self.tuned) and (not self.seeding or self.seeding.settled)

    @property
    def runs_to_come(self) -> list[Run]:
        """Like those that results may yet call for."""
        stand_ins = [run for run in self.runs if run.purpose == "placeholder"]
        return [] if self.is_settled else stand_ins + self.spare_seeds

    @property
    def name(self) -> str:
        return str(self.file.name)

    @property
    def output_name(self) -> str:
        """A trial with `--config` must not replace the real study's report."""
        changed = self.source.changes
        return f"{self.name}-scratch" if changed and "name" not in changed else self.name

    @property
    def folder_name(self) -> str:
        return folder_name(self.output_name)

    @cached_property
    def metrics(self) -> list[str]:
        """The return, the further metrics of the trainers in use, their scores and the evaluations.

        An evaluation's further lists show only in its results, unless one ranks the models.
        """
        trainers = {run.trainer["name"]: run.trainer for run in self.runs}.values()
        logged = [name for trainer in trainers for name in trainer["metrics"].get("also", {})]
        scores = [name for name, score in self.file.scores.items() if score.of in (RETURN, *logged)]
        return list(dict.fromkeys([RETURN, *logged, *scores, *self.file.evaluations, self.rank_by]))

    @property
    def rank_by(self) -> str:
        return self.file.report.rank_by

    @cached_property
    def ranking_evaluation(self) -> str | None:
        """The evaluation that `rank_by` needs."""
        played = played_by(self.file, self.rank_by)
        return played[0] if played else None

    def ranking(self, env: str) -> Ranking:
        score = self.score(env, self.rank_by)
        source = score.of if score else self.rank_by
        return Ranking(score, source, self.scale(env, self.rank_by).sign)

    def score(self, env: str, metric: str) -> Score | None:
        """What `score_curve` needs for one of `scores`. None for any other metric."""
        if not (score := self.file.scores.get(metric)):
            return None
        return score.spec(self.scale(env, metric if score.steps_to is None else score.of).sign)

    @cached_property
    def budgets(self) -> dict[str, int]:
        """The most `steps` on each env, or 0 if it sets none."""
        return dict(sorted({(run.env, run.steps or 0) for run in self.runs}))

    def scale(self, env: str, metric: str = RETURN) -> Scale:
        """A metric in another's units, as evaluations are, has its references and direction."""
        costs = self.file.report.lower_is_better
        if score := self.file.scores.get(metric):
            if score.steps_to is not None:
                budget = self.budgets.get(env)
                return Scale((budget, 0) if budget else None, -1)
            source = self.scale(env, score.of)
            return Scale.of(source.references, source.sign < 0 or metric in costs)
        if evaluation := self.file.evaluations.get(metric):
            references = self.normalize.get(evaluation.env.replace("{env}", env))
            is_cost = RETURN in costs if references else self.scale(env).sign < 0
            return Scale.of(references, is_cost or metric in costs)
        return Scale.of(self.normalize.get(env) if metric == RETURN else None, metric in costs)

    def expand(self, pattern: str) -> list[str]:
        """The pattern for each run, with its {env}, {model}, {seed} and {hash} filled in."""
        return patterns.expand(pattern, self.runs)

    def results(self, wildcards: Any) -> list[str]:
        """An input function: the result.json of each run that such wildcards stand for."""
        return self._results(dict(wildcards.items()))

    @cached_property
    def _results(self) -> patterns.Results:
        return patterns.Results(self.runs)


def load_study(path: Path = DEFAULT_FILE, assignments: Sequence[str] = ()) -> Study:
    """`assignments` are the KEY=VALUE words after `--config`."""
    return study_of(replace(read_chain(path), command_line=read_assignments(assignments)))


def study_of(source: Source) -> Study:
    last_layer = {k: v for k, v in source.command_line.items() if k in Preset.model_fields}
    file_changes = {k: v for k, v in source.command_line.items() if k not in last_layer}

    _validate(source, StudyFile, _with_built_ins(source.values), [])
    changed = _with_built_ins(merge(source.values, file_changes))
    file = _validate(source, StudyFile, changed, [COMMAND_LINE])
    presets: list[tuple[Key, Preset]] = []
    for name in file.use:
        if name not in file.presets:
            key: Key = [COMMAND_LINE, "use"] if "use" in file_changes else ["use"]
            raise source.error(key, f"unknown preset {name!r}. {suggest(name, file.presets)}")
        presets.append((["presets", name], file.presets[name]))
    presets.append(([COMMAND_LINE], _validate(source, Preset, last_layer, [COMMAND_LINE])))

    for name, trainer in file.trainers.items():
        check_trainer(source, name, trainer)
    for key, layer in [*layers_of(file), presets[-1]]:
        if layer.trainer not in file.trainers:
            problem = f"unknown trainer {layer.trainer!r}. {suggest(layer.trainer, file.trainers)}"
            raise source.error([*key, "trainer"], problem)

    check_metrics(source, file)

    file.name = file.name or source.path.stem
    grid = Grid(source, file, presets)
    tunings, runs = tunings_of(grid), grid.runs(winners={})
    check_steps(source, file, runs)
    suites = {name: file.suites[name] for name in file.envs if name in file.suites}
    normalize = merge(*(suite.normalize for suite in suites.values()), file.normalize)
    return Study(
        source,
        file,
        runs,
        parents=grid.parents,
        suites={name: suite.envs for name, suite in suites.items()},
        normalize=normalize,
        config=_resolved(file, [preset for _, preset in presets], grid.selection, normalize),
        grid=grid,
        tunings=tunings,
        least_seeds=grid.selection.least_seeds,
    )


def _resolved(
    file: StudyFile, presets: list[Preset], selection: Selection, normalize: dict[str, Any]
) -> dict[str, Any]:
    values = file.model_dump(mode="json", by_alias=True)
    return merge(values, *(preset.given(Settings) for preset in presets)) | {
        "envs": selection.envs,
        "models": {
            name: file.models[name].model_dump(exclude_unset=True) for name in selection.models
        },
        "seeds": selection.seeds,
        "normalize": normalize,
    }


def _with_built_ins(values: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in values.items() if value is not None}
    return merge({"trainers": BUILT_IN_TRAINERS, "suites": BUILT_IN_SUITES}, given)


def _validate(source: Source, section: type[S], values: dict[str, Any], prefix: Key) -> S:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        problems = (_explain(details) for details in error.errors()[:10])
        lines = (source.describe([*prefix, *key], problem) for key, problem in problems)
        raise UserError("\n".join(lines)) from None


def _explain(details: ErrorDetails) -> tuple[Key, str]:
    key = [part for part in details["loc"] if part not in UNION_TAGS]
    context = details.get("ctx", {})
    match details["type"]:
        case "unknown_key":
            return [*key, context["key"]], details["msg"]
        case "value_error":
            return key, str(context["error"])
        case kind if kind in PLAIN_MESSAGES:
            return key, PLAIN_MESSAGES[kind]
    expected = details["msg"].replace("Input should be", "expected")
    return key, f"{expected}, not {details['input']!r:.80}"
