"""The base of every section, and the kinds of value, each read in all the ways people write it."""

import math
import re
import shlex
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, Any, ClassVar, TypeVar

import humanfriendly
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from rlgrid import suggest
from rlgrid.runs.products import TIMES

MAX_RUNS = 200_000
T = TypeVar("T")


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def distinct(values: list[T]) -> list[T]:
    """Refuse a list that holds a value twice, and return any other."""
    for value, count in Counter(map(repr, values)).items():
        if count > 1:
            raise ValueError(f"{value} is listed {count} times")
    return values


def _name(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f"YAML reads this as the value {value!r}; put quotes around a name")
    if isinstance(value, str) and (not value.strip() or "\0" in value):
        raise ValueError("a name cannot be blank")
    return value


def _whole(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"\d[\d_]*(\.\d+)?(e\+?\d\d?)?", value):
        value = Fraction(value.replace("_", ""))  # a number in quotes
    if isinstance(value, float | Fraction) and math.isfinite(value) and value == int(value):
        return int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError(f"expected a whole number such as 50000, 50_000 or 5e4, not {value!r}")
    return value


def check_seed_count(count: int) -> None:
    if count > MAX_RUNS:
        raise ValueError(f"{count:,} seeds are more than the limit of {MAX_RUNS:,} runs")


def _seeds(value: Any) -> Any:
    if isinstance(value, list):
        return value
    count = _whole(value)
    if count < 1:
        advice = f"for the seed {count} alone, write [{count}]"
        raise ValueError(f"this is the number of seeds; {advice}")
    check_seed_count(count)
    return list(range(count))


def _seconds(value: Any) -> float:
    text = str(value).strip()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):  # as Slurm writes it
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    part = r"\d+(?:\.\d+)? *[a-zA-Z]+"
    with suppress(humanfriendly.InvalidTimespan):
        if re.fullmatch(rf"(?:{part} *)+", text):
            return math.fsum(map(humanfriendly.parse_timespan, re.findall(part, text)))
    raise ValueError(f"expected a time with its unit, such as 30s, 5min, 1h30m or 2d, not {text}")


def _mebibytes(value: Any) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"\d+(\.\d+)? *[MGT](i?B)?", text, flags=re.IGNORECASE):
        raise ValueError(f"expected a size with its unit, such as 500MB or 8GB, not {text}")
    # Slurm and Batch count in powers of two, and a job must never get less than it asked for.
    return math.ceil(int(humanfriendly.parse_size(text, binary=True)) / 2**20)


def _word(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _label(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else _word(value)


def _command(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _product(value: Any) -> float | str:
    """Return a product of numbers as its value, and one with params in one fixed spelling."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        value = f"{{{next(iter(value))}}}"  # YAML has read a bare {params.KEY} as a mapping
    factors = [factor.strip() for factor in str(value).split("*")]
    params = sorted(factor for factor in factors if re.fullmatch(r"\{params\.[\w.-]+\}", factor))
    with suppress(ValueError):
        numbers = [float(factor) for factor in factors if factor not in params]
        number = float(math.prod(numbers))
        if 0 < number < math.inf and min(numbers, default=1) > 0:
            constant = [] if number == 1 else [f"{number:.15g}"]
            return TIMES.join(constant + params) if params else number
    raise ValueError(
        "expected a positive number, or a product of numbers and params such as "
        f"24 * {{params.num_envs}}, not {value}"
    )


Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[
    list[Name],
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    AfterValidator(distinct),
]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
EpisodeCount = Annotated[Count, Field(le=100_000)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Product = Annotated[float | str, BeforeValidator(_product, json_schema_input_type=float | str)]
Seeds = Annotated[
    list[Whole],
    BeforeValidator(_seeds, json_schema_input_type=int | list[int]),
    AfterValidator(distinct),
]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds, json_schema_input_type=str)]
Mebibytes = Annotated[int, Field(gt=0), BeforeValidator(_mebibytes, json_schema_input_type=str)]
# A word is text that may be typed as a number, and a label also as true or false.
Word = Annotated[str, BeforeValidator(_word, json_schema_input_type=str | float)]
Label = Annotated[str, BeforeValidator(_label, json_schema_input_type=str | float | bool)]
Command = Annotated[
    list[Word],
    Field(min_length=1),
    BeforeValidator(_command, json_schema_input_type=str | list[str | float]),
]
OneOrMany = Annotated[list[T], BeforeValidator(as_list, json_schema_input_type=Any)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
    nullable: ClassVar[set[str]] = set()  # the keys for which null is a value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return {} if values is None else values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in known:
                context = {"key": str(key), "hint": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        # A key with nothing after it, as when its entries are commented out, is not set.
        return {k: v for k, v in values.items() if v is not None or k in cls.nullable}

    def given(self, part: type["Section"]) -> dict[str, Any]:
        """Return the values that the file sets in this section, for the keys that `part` has."""
        return self.model_dump(include=set(part.model_fields), exclude_unset=True)
