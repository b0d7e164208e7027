"""Products of numbers and params, such as `24 * {params.num_envs}`."""

import math
from collections.abc import Mapping
from typing import Any

from rlgrid import UserError
from rlgrid.runs.command import as_text, param_values

TIMES = " * "  # between the factors of a product that has been validated


def multiply(product: float | str, params: Mapping[str, Any]) -> float:
    """Return the product's value for a run's params."""
    if not isinstance(product, str):
        return product
    values = param_values(params)
    return math.prod(_value(factor, values) for factor in product.split(TIMES))


def _value(factor: str, values: Mapping[str, Any]) -> float:
    if not factor.startswith("{"):
        return float(factor)
    if (name := factor.strip("{}")) not in values:
        raise UserError(f"it has no {factor}. Set it in `params`, even to the trainer's default")
    value = values[name]
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise UserError(f"{factor} must be a positive number, not {as_text(value)}")
    return float(value)
