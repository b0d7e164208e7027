import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from rlgrid.runs.scale import RETURN
from rlgrid.study.sections.values import Name, Names, Section, Word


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
    intervals: Literal["calibrated", "percentile"] = "calibrated"
    """percentile: rliable's, for matching papers. They are too narrow with few seeds."""

    def label(self, name: str, family: str) -> str:
        """Return how a name is shown. The `family` of `ppo[lr=0.1]` is `ppo`."""
        return self.labels.get(name) or self.labels.get(family, family) + name.removeprefix(family)
