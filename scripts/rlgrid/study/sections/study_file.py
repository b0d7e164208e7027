"""The study file's top level and run settings. Validation and the JSON Schema come from here."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    StrictBool,
    Tag,
    model_validator,
)

from rlgrid.study.sections.baselines import Baseline
from rlgrid.study.sections.publish import Publish
from rlgrid.study.sections.report import Report
from rlgrid.study.sections.resources import Resources
from rlgrid.study.sections.scores import Scores
from rlgrid.study.sections.sweeps import Sweep, Tune
from rlgrid.study.sections.tracking import Tracking
from rlgrid.study.sections.trainer import Supervision, Trainer
from rlgrid.study.sections.values import (
    Count,
    EpisodeCount,
    Finite,
    Name,
    Names,
    OneOrMany,
    Seconds,
    Section,
    Seeds,
    Whole,
    Word,
    as_list,
    check_seed_count,
)


class Settings(Supervision):
    """Run settings. They may stand at the top, or in a suite, model, override or preset."""

    nullable = {"steps", "extend_from", "keep_checkpoint", "init_from", "tune"}

    trainer: Name = "sb3"
    """`sb3`, or a key of `trainers`."""
    steps: Count | None = None
    """Env steps to train for. Optional for a trainer that sets its own budget."""
    extend_from: Count | None = None
    """Go on from the run that is the same but for having so many `steps`."""
    params: dict[Name, JsonValue] = {}
    """Handed to the trainer."""
    sweep: Sweep = {}
    """More axes of the grid: for each param, the values to try. Or a list of the variants."""
    tune: Tune | None = None
    """A space of params to search, and a budget."""
    init_from: Annotated[
        list["InitFrom | None"] | None,
        BeforeValidator(lambda v: None if v is None else as_list(v), json_schema_input_type=Any),
    ] = None
    """What a run starts from. A list is one more axis, in which null means from scratch."""
    resources: Resources = Resources()
    version: Count = 1
    """Raise it to train these runs again, as after a change of their data."""
    checkpoint_every: Seconds = 300.0
    """How often the built-in trainer saves. Other trainers can take it as a placeholder."""
    keep_checkpoint: StrictBool | None = None
    """Whether the built-in trainer keeps its last one, for `extend_from`. By default, if small."""
    tags: Names = []
    """For trackers, and for choosing what to publish."""


class InitFrom(Settings):
    """A parent run, with its own settings, or existing files."""

    env: Name | None = None
    """The parent is the same model and seed on this env."""
    path: str | None = None
    """A file or folder, or a glob for one, which may use {env}, {model}, {algo} and {seed}."""
    missing: Literal["error", "skip"] = "error"
    """What to do with a run whose `path` does not exist."""


class Model(Settings):
    algo: Name | None = None
    """What the trainer is told. It defaults to the model's name."""
    like: Name | None = None
    """Another model, whose settings and tuned params this one takes and may change."""


class Evaluation(Section):
    """Episodes that each finished run plays, by its trainer's `evaluate`, for a mean return."""

    episodes: EpisodeCount = 10
    env: Name = "{env}"
    """The env to play on. It may use {env}."""
    params: dict[Name, JsonValue] = {}
    """Merged over the run's own, for the evaluation alone."""
    resources: Resources = Resources()


def _distinct_ends(scores: tuple[float, float]) -> tuple[float, float]:
    if scores[0] == scores[1]:
        raise ValueError("the scores that map to 0 and to 1 must differ")
    return scores


References = dict[Name, Annotated[tuple[Finite, Finite], AfterValidator(_distinct_ends)]]


class Suite(Settings):
    envs: Names = []
    normalize: References = {}
    """For each env, the scores that map to 0 and 1."""


class When(Section):
    """Shell-style patterns. A run must match each key that is given."""

    env: Names = ["*"]
    model: Names = ["*"]
    seed: OneOrMany[Whole] | None = None


class Override(Settings):
    when: When
    skip: StrictBool | None = None
    """Leave the matching runs out."""


class SeedRange(Section):
    """Seeds are added in rounds, until the comparison is decided."""

    min: Count
    max: Count

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min < 2:
            raise ValueError("`min` must be 2 or more, as one seed can decide nothing")
        if self.max < self.min:
            raise ValueError(f"`max` is {self.max}, which is less than `min`")
        check_seed_count(self.max)
        return self


# An error's key leaves out tags in brackets.
AnySeeds = Annotated[
    Annotated[Seeds, Tag("[fixed]")] | Annotated[SeedRange, Tag("[range]")],
    Discriminator(lambda value: "[range]" if isinstance(value, dict | SeedRange) else "[fixed]"),
]


class Preset(Settings):
    """Applied after all else in the file. `--config` is one more, applied last."""

    envs: Names | None = None
    """Keep only these envs or suites; patterns are allowed."""
    models: Names | None = None
    """Keep only these models, or variants such as ppo[lr=0.001]; patterns are allowed."""
    seeds: AnySeeds | None = None


def models_by_name(value: Any) -> Any:
    """Return `models` as a mapping. A list of names, or one name, gives models without settings."""
    if isinstance(value, dict):
        return value
    names = as_list(value)
    for name in names:
        if not isinstance(name, str):
            raise ValueError("a list holds plain names; for settings, write `name: {...}` lines")
        if names.count(name) > 1:
            raise ValueError(f"{name!r} is listed {names.count(name)} times")
    return {name: {} for name in names}


def _require_unless_extending(schema: dict[str, Any]) -> None:
    """Let the schema accept a file without the required keys if it has a base to give them."""
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extends"]}]


class StudyFile(Settings):
    """A reinforcement-learning study: envs × models × seeds."""

    model_config = ConfigDict(json_schema_extra=_require_unless_extending)

    extends: str | None = None
    """A study file that this one is merged over. The path starts in this file's folder."""
    name: Annotated[Word, Field(min_length=1)] | None = None
    """Names the report. It defaults to the name of the file."""
    envs: Names
    """Whatever names the trainer knows, or suites."""
    models: Annotated[
        dict[Name, Model],
        BeforeValidator(
            models_by_name, json_schema_input_type=str | list[str] | dict[str, Model | None]
        ),
    ]
    seeds: AnySeeds = [0]
    """A count (3 means 0, 1 and 2), a list, or {min: 5, max: 30} for as many as it takes."""
    overrides: OneOrMany[Override] = []
    """Settings for some runs. Later entries win."""
    on_code_change: Literal["ask", "retrain", "keep"] = "ask"
    """For runs whose code has changed. ask: train them again if that takes under ten minutes."""
    presets: dict[Name, Preset] = {}
    use: Names = []
    """The presets to apply, in order."""
    suites: dict[Name, Suite] = {}
    normalize: References = {}
    """For each env, the scores that map to 0 and 1."""
    baselines: OneOrMany[Baseline] = []
    """Published scores to show beside the study."""
    scores: Scores = {}
    """More scores of the stored curves, each a metric of that name. They change no run."""
    evaluations: dict[Name, Evaluation] = {}
    """Episodes that each finished run plays, each a metric of that name. They change no run."""
    report: Report = Report()
    """How the tables and the report are made. It changes no run."""
    trainers: dict[Name, Trainer] = {}
    extra: dict[Name, JsonValue] = {}
    """Your own keys, for your own rules: `config["extra"]`. They change no run."""
    tracking: Tracking = Tracking()
    """Experiment trackers to copy each run to. Off unless set."""
    publish: Publish = Publish()
    """What `snakemake publish_all` builds and uploads."""
