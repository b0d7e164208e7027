import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_serializer, model_validator

from rlgrid.runs.scale import RETURN
from rlgrid.study.sections.values import Name, Names, Section, Word

PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # LaTeX's points
INCHES_PER_POINT = 0.3  # the least width of a figure, for each point of its type


def _hex_colour(text: str | None) -> str:
    if text is None:
        raise ValueError('YAML takes # for a comment. Put the colour in quotes, as in "#0072b2"')
    if re.fullmatch(r"#([0-9a-fA-F]{3}){1,2}", text):
        return text.lower()
    from matplotlib.colors import CSS4_COLORS, TABLEAU_COLORS, to_hex  # slow, and seldom needed

    if text.lower() not in {*CSS4_COLORS, *TABLEAU_COLORS}:
        raise ValueError(f'expected a colour such as "#0072b2" or teal, not {text!r}')
    return to_hex(text.lower())


def _visible(label: str) -> str:
    if not label.strip():
        raise ValueError("a label cannot be blank")
    return label


def _inches(value: object) -> float:
    if found := re.fullmatch(r"(\d*\.?\d+) *(in|cm|mm|pt)", str(value).strip()):
        return float(found[1]) / PER_INCH[found[2]]
    raise ValueError(f"expected a width with its unit, such as 3.25in, 8.4cm or 240pt, not {value}")


def _points(value: object) -> object:
    return value.removesuffix("pt") if isinstance(value, str) else value


class Figures(Section):
    width: Annotated[float, BeforeValidator(_inches, json_schema_input_type=str)] | None = None
    """Of every figure, such as 3.25in. By default, each takes what it needs of 6.75in."""
    font: Name = "serif"
    """serif, sans-serif, or the name of an installed font."""
    size: Annotated[float, Field(ge=5, le=24), BeforeValidator(_points)] = 9
    """Of titles and legends, in points. Ticks are a sixth smaller."""

    @field_serializer("width")
    def _with_unit(self, width: float | None) -> str | None:
        return f"{width}in" if width else None

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        least = self.size * INCHES_PER_POINT
        if not least <= (self.width or 6.75) <= 24:
            raise ValueError(
                f"with type of {self.size:g} pt, `width` must be {least:.3g}in to 24in"
            )
        return self


class Report(Section):
    rank_by: Name = RETURN
    """The metric, score or evaluation that ranks the models, and chooses the seed to publish."""
    lower_is_better: Names = []
    """The metrics and evaluations that are costs."""
    reference: Name | None = None
    """A model or published baseline. Adds a table of each model's difference from it."""
    labels: dict[Name, Annotated[Word, AfterValidator(_visible)]] = {}
    """How models, envs and metrics are shown in figures and tables."""
    colors: dict[Name, Annotated[Word | None, AfterValidator(_hex_colour)]] = {}
    """For each model, a colour such as "#0072b2" or teal."""
    figures: Figures = Figures()
    intervals: Literal["calibrated", "percentile"] = "calibrated"
    """percentile: rliable's, for matching papers. They are too narrow with few seeds."""

    def label(self, name: str, family: str) -> str:
        """Return how a name is shown. The `family` of `ppo[lr=0.1]` is `ppo`."""
        return self.labels.get(name) or self.labels.get(family, family) + name.removeprefix(family)
