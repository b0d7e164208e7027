"""The `baselines` section: published scores to show beside the study."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rlgrid.metrics.formats import PRINTED
from rlgrid.study.sections.metrics import Metrics
from rlgrid.study.sections.values import Count, Label, Name, Names, Positive, Section


class Columns(Section):
    """What the file calls each column. All but `score` may be absent unless set."""

    env: Name = "env"
    model: Name = "model"
    seed: Name = "seed"
    step: Name = "step"
    score: Annotated[Names, Field(min_length=1)] = ["score"]
    """One column, or a list with one column for each model."""

    @property
    def required(self) -> list[str]:
        """The columns that the file must have: the scores, and each that the study names."""
        named = [key for key in ("env", "model", "seed", "step") if key in self.model_fields_set]
        return [*self.score, *(getattr(self, key) for key in named)]

    @property
    def names(self) -> list[str]:
        return [self.env, self.model, self.seed, self.step, *self.score]


class Baseline(Section):
    """CSV or JSON files of final scores or of curves; or with `metrics`, folders of old runs."""

    path: Name
    """Relative to the study folder. A glob, in which {env}, {model} and {seed} may stand."""
    name: Name | None = None
    """The model's name. If the file names its models, it is added to each: `SAC (name)`."""
    metrics: Metrics | None = None
    """As for a trainer. Each match of `path` is then one run's folder, or its only log."""
    columns: Columns = Columns()
    where: dict[Name, Label] = {}
    """Keep only the rows that have these values in these columns."""
    envs: Names = ["*"]
    """Keep only these envs or suites of the study; patterns are allowed."""
    rename: dict[Name, Name] = {}
    """From the file's name for an env or model to the study's."""
    step: Count | None = None
    """Score the curves at this step, and not at their end."""
    scale: Positive = 1.0
    """Env steps per unit of the step column."""
    kind: Literal["train", "eval"] = "eval"
    """train: the score is the mean over the last tenth of the steps. eval: the last value."""
    decimal: Literal[".", ","] | None = None
    """The sign before the decimals. Once it is set, the other may group thousands."""
    conflicts: Literal["refuse", "mean"] = "refuse"
    """What to do with rows that give different scores for one env, model, seed and step."""

    @model_validator(mode="after")
    def _keys_fit_metrics(self) -> Self:
        if not self.metrics:
            return self
        for key in sorted(self.model_fields_set & {"columns", "where", "scale", "kind"}):
            raise ValueError(f"with `metrics`, put `{key}` there")
        for key in sorted(self.model_fields_set & {"decimal", "conflicts"}):
            raise ValueError(f"`{key}` is for tables of scores, and not for `metrics`")
        if isinstance(self.metrics.scale, str):
            raise ValueError("old runs have no params, so `metrics.scale` must be a number")
        if self.metrics.path == PRINTED:
            raise ValueError("name the file with the runs' output in `metrics.path`")
        return self
