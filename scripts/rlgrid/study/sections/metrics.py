"""A trainer's `metrics`: where it logs, and what to score."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rlgrid.metrics import FORMATS
from rlgrid.study.sections.values import Label, Name, OneOrMany, Product, Section


def _in_work(path: str) -> str:
    if path.startswith(("/", "~")) or ".." in path.split("/") or "{" in path:
        raise ValueError(
            "expected a glob inside the run's work/ folder, without placeholders, such as "
            "`logs/*/progress.csv`. Give the trainer {work_dir} as its output folder."
        )
    return path


def _by_name(value: Any) -> Any:
    """Return `also` as a mapping, in which a plain name maps to itself."""
    names = [value] if isinstance(value, str) else value
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return {name: name for name in names} if is_list else value


class Metrics(Section):
    format: Literal[*FORMATS] = "jsonl"  # type: ignore[valid-type]
    """monitor and evaluations are Stable-Baselines3's. Each format has its own defaults."""
    path: Annotated[Name, AfterValidator(_in_work)] = "metrics.jsonl"
    """A glob, relative to the run's work/ folder. A folder is searched for the format's files."""
    return_: Name = Field(default="return", alias="return")
    """The metric that is plotted and scored."""
    also: Annotated[
        dict[Name, Name],
        BeforeValidator(_by_name, json_schema_input_type=str | list[str] | dict[str, str]),
    ] = {}
    """Extra metrics for the report: a list of logged names, or `name: logged name`."""
    step: Name = "step"
    """The column or metric that counts the steps."""
    scale: Product = 1.0
    """Env steps per unit of `step`: a number, or a product such as 24 * {params.num_envs}."""
    pattern: OneOrMany[Name] = []
    """For text: a regular expression with named groups, or one for each line of a row."""
    kind: Literal["train", "eval"] = "train"
    """train: the score is the mean over the last tenth of the steps. eval: the last value."""
    gaps: Literal["check", "ignore"] = "check"
    """ignore: score a run on its last numbers, even if its returns then turn NaN or cease."""
    columns: list[Name] = []
    """The names of the columns of a CSV file that has no header line."""
    where: dict[Name, Label] = {}
    """Only rows with these values hold the returns, such as {mode: eval}."""
    phases: Literal["one", "add"] = "one"
    """add: where the trainer's count begins again, it goes on from the steps before."""
    resumed_count: Literal["check", "from_zero", "as_logged"] = "check"
    """For a resumed trainer whose count begins again. check: it is stopped and begun clean.
    from_zero: its steps add to the earlier ones. as_logged: it has really started over."""
    merge: Literal["check", "all"] = "check"
    """all: make one curve even of several seeds or counts, or of training and evaluation."""

    @model_validator(mode="after")
    def _format_defaults(self) -> Self:
        for name, value in FORMATS[self.format].defaults.items():
            key = "return_" if name == "return" else name
            if key not in self.model_fields_set:
                setattr(self, key, value)
        if self.columns and self.format != "csv":
            raise ValueError("`columns` is only for `format: csv`")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("`columns` holds a name twice")
        for name in (self.step, self.return_):
            if self.columns and name not in self.columns:
                raise ValueError(f"`columns` lacks {name!r}, which `step` or `return` names")
        if self.pattern and self.format != "text":
            raise ValueError("`pattern` is only for `format: text`")
        if self.format == "text":
            _check_groups(self.pattern, [self.step, self.return_, *self.also.values()])
        return self


def _check_groups(patterns: list[str], names: list[str]) -> None:
    import regex  # few studies need it

    groups: set[str] = set()
    for pattern in patterns:
        try:
            groups.update(regex.compile(pattern).groupindex)
        except regex.error as error:
            raise ValueError(f"`pattern` is no regular expression: {error}") from None
    for name in names:
        if name not in groups:
            raise ValueError(
                f"`pattern` needs a group called {name!r}, as in "
                r"'step (?P<step>\d+).*reward (?P<return>\S+)'"
            )
