"""`tune` in a study file: a space of params, and what may be spent on searching it."""

import math
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, JsonValue, StrictBool, WithJsonSchema

from rlgrid.study.sections.section import Section
from rlgrid.study.sections.sweeps import DottedName, is_range
from rlgrid.study.sections.values import Names, distinct

KINDS = ("log", "uniform", "int", "log_int")
FORMS = (
    "expected {log: [LOW, HIGH]}, {uniform: [LOW, HIGH]}, {int: [LOW, HIGH]}, "
    "{log_int: [LOW, HIGH]} or a list of the values to choose from"
)
MAX_BUDGET = 1000


def _dimension(value: Any) -> Any:
    """Validate one param of a space: a list of choices, or `{KIND: [LOW, HIGH]}`."""
    if value is None:  # takes back what an earlier layer gave
        return None
    if isinstance(value, list) and value and not any(map(is_range, value)):
        return distinct(value)
    if not isinstance(value, dict) or len(value) != 1 or next(iter(value)) not in KINDS:
        nested = " For a nested param, write `outer.inner: ...`." if isinstance(value, dict) else ""
        raise ValueError(f"{FORMS}, not {value!r:.80}.{nested}")
    [(kind, ends)] = value.items()
    if not isinstance(ends, list) or len(ends) != 2:
        raise ValueError(f"`{kind}` takes its two ends, as in [LOW, HIGH], not {ends!r:.80}")
    low, high = map(_number, ends)
    if math.isnan(low + high):
        raise ValueError(f"expected a number as each end, not {ends!r:.80}")
    if low >= high:
        raise ValueError(f"the low end comes first, and must be below the high end: {ends}")
    if kind == "log" and low <= 0:
        raise ValueError(f"`log` takes the values themselves, above 0, as in [1e-5, 1e-2]: {ends}")
    if kind == "log_int" and low < 1:
        raise ValueError(f"`log_int` takes the values themselves, from 1, as in [16, 512]: {ends}")
    is_whole = kind.endswith("int")
    if is_whole and (low % 1 or high % 1):
        raise ValueError(f"`{kind}` takes whole numbers: {ends}")
    return {kind: [int(low), int(high)] if is_whole else [low, high]}


def _number(value: Any) -> float:
    """Return the value as a finite float, also if it is in quotes, or else NaN."""
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    return math.nan


def _budget(value: Any) -> float:
    if not 1 <= (budget := _number(value)) <= MAX_BUDGET:
        raise ValueError(f"it counts full runs, from 1 to {MAX_BUDGET:,}, not {value!r:.80}")
    return budget


_ENDS = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
_RANGE = {"type": "object", "properties": dict.fromkeys(KINDS, _ENDS), "maxProperties": 1}
_FORMS = [{"type": "array"}, _RANGE | {"additionalProperties": False}, {"type": "null"}]
Dimension = Annotated[JsonValue, BeforeValidator(_dimension), WithJsonSchema({"anyOf": _FORMS})]


class Tune(Section):
    """Search for params on seeds of their own. The winner then trains on the study's."""

    space: dict[DottedName, Dimension] = {}
    """For each param, {log: [LOW, HIGH]}, the same with uniform, int or log_int, or choices."""
    budget: Annotated[float, BeforeValidator(_budget)] | None = None
    """In full runs, for each env that it is tuned on."""
    envs: Names | None = None
    """The envs or suites to tune on; patterns are allowed. It defaults to all."""
    per_env: StrictBool = False
    """A winner for each env, in place of one for all."""
