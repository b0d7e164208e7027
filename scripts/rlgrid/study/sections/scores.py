from typing import Annotated, Any, Self

from pydantic import BeforeValidator, StrictBool, model_validator

from rlgrid.runs.curve_scores import Score
from rlgrid.runs.scale import RETURN
from rlgrid.study.sections.values import Count, Finite, Name, Section

PLAIN = ("area", "best")
FORMS = (
    "expected area, best, {at: STEP} or {steps_to: VALUE}; for another metric than the return, "
    "{area: true, of: METRIC} and so on"
)


class CurveScore(Section):
    """A score of each run's curve. Give one of `area`, `best`, `at` and `steps_to`."""

    area: StrictBool = False
    """The curve's mean over the budget."""
    best: StrictBool = False
    """The curve's best smoothed point, which overrates noisy runs."""
    at: Count | None = None
    """The score that the run had at this step."""
    steps_to: Finite | None = None
    """The steps until it first has this value. A run that never does counts as its budget."""
    of: Name = RETURN
    """The return, or a metric of `metrics.also`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.area + self.best + (self.at is not None) + (self.steps_to is not None) != 1:
            raise ValueError(f"a score is of exactly one kind: {FORMS}")
        return self

    def spec(self, sign: int = 1) -> Score:
        """Return this score as `score_curve` takes it. `sign` is -1 where less is better."""
        if self.steps_to is not None:
            return Score("steps_to", self.of, self.steps_to, sign)
        if self.at:
            return Score("at", self.of, self.at, sign)
        return Score("area" if self.area else "best", self.of, sign=sign)


def _spelled_out(value: Any) -> Any:
    """Expand the short forms `area` and `{area, of: cost}` to a mapping with `area: true`."""
    value = {value: True} if value in PLAIN else value
    if not isinstance(value, dict) or any(isinstance(value.get(key), str) for key in PLAIN):
        raise ValueError(f"{FORMS}, not {value!r:.80}")
    return value | {key: True for key in PLAIN if value.get(key, False) is None}


Scores = dict[
    Name,
    Annotated[CurveScore, BeforeValidator(_spelled_out, json_schema_input_type=str | CurveScore)],
]
