"""`sweep` in a study file. It refuses other tools' ranges, which would train as one value."""

import math
import re
from collections.abc import Iterable
from itertools import product
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, JsonValue, Tag

from rlgrid.study.reading.limits import MAX_DEPTH
from rlgrid.study.sections.values import Name, as_list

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
    """Return the number of variants."""
    return len(sweep) if isinstance(sweep, list) else math.prod(map(len, sweep.values()))


def swept_names(sweep: Sweep) -> list[str]:
    return [name for variant in sweep for name in variant] if isinstance(sweep, list) else [*sweep]
