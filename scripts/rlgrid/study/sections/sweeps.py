"""`sweep` and `tune`. A sweep refuses other tools' ranges, which would train as one value."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    StrictBool,
    Tag,
    WithJsonSchema,
)

from rlgrid.study.reading.limits import MAX_DEPTH
from rlgrid.study.sections.values import Name, Names, Section, as_list, distinct

NO_RANGES = (
    "a sweep takes a list of the values to try, such as [1e-4, 1e-3, 1e-2], and no range or "
    "distribution, which go in `tune`"
)

_NUMBER = r"[-+]?\.?\d[\d_]*(\.\d+)?(e[-+]?\d+)?"
# In [range(1,5)], YAML ends the first item at the comma.
_RANGE = re.compile(
    rf"(\w+\.)?(a?range|interval|choice|(lin|log|geom)space)\(.*|{_NUMBER} *\.\.+ *{_NUMBER}|\.\.\."
)
# These may be true values in a list, but alone they are meant as several.
_SEVERAL = re.compile(rf".*,.*|[\w.]+\(.*|{_NUMBER}( *(:|-|to| ) *{_NUMBER}){{1,20}}")


def is_schedule(value: Any) -> bool:
    """Return whether the value is the built-in trainer's `{linear: [START, END]}`."""
    return isinstance(value, dict) and list(value) == ["linear"]


def is_range(value: Any) -> bool:
    """Return whether the value is a range as other tools write it, such as `range(1,5)`."""
    return isinstance(value, str) and bool(_RANGE.fullmatch(value))


def _axis_values(axis: Any) -> Any:
    if axis is None:
        raise ValueError("it has no values. List them, as in [a, b]; for null itself, [null].")
    if isinstance(axis, dict) and not is_schedule(axis):
        raise ValueError(
            f"{NO_RANGES}. For a nested param, write `outer.inner: [...]`. If this mapping is "
            "one value, put it in a list."
        )
    if isinstance(axis, str) and _SEVERAL.fullmatch(axis):
        raise ValueError(f"{NO_RANGES}. If {axis!r:.80} is one value, put it in a list, in quotes.")
    return list(map(_no_range, as_list(axis)))


def _no_range(value: Any) -> Any:
    if is_range(value):
        raise ValueError(f"{NO_RANGES}, as in {value!r:.80}")
    return value


def _shallow(key: str) -> str:
    if key.count(".") >= MAX_DEPTH:
        raise ValueError(f"it passes the limit of {MAX_DEPTH} levels of nesting")
    return key


Axis = Annotated[
    list[JsonValue], Field(min_length=1), BeforeValidator(_axis_values, json_schema_input_type=Any)
]
DottedName = Annotated[Name, AfterValidator(_shallow)]
SweptParams = dict[DottedName, Annotated[JsonValue, BeforeValidator(_no_range)]]
Sweep = Annotated[
    Annotated[dict[DottedName, Axis], Tag("[axes]")]
    | Annotated[list[SweptParams], Field(min_length=1), Tag("[variants]")],
    Discriminator(lambda value: "[variants]" if isinstance(value, list) else "[axes]"),
]


def variants_of(sweep: Sweep) -> Iterable[SweptParams]:
    """Return the params that each variant sets."""
    if isinstance(sweep, list):
        return sweep
    return (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))


def size_of(sweep: Sweep) -> int:
    return len(sweep) if isinstance(sweep, list) else math.prod(map(len, sweep.values()))


def swept_names(sweep: Sweep) -> list[str]:
    return [name for variant in sweep for name in variant] if isinstance(sweep, list) else [*sweep]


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
_SPAN = {"type": "object", "properties": dict.fromkeys(KINDS, _ENDS), "maxProperties": 1}
_FORMS = [{"type": "array"}, _SPAN | {"additionalProperties": False}, {"type": "null"}]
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
