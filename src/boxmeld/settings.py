"""Checks the numbers that users pass as settings."""

import math
import operator
from numbers import Real
from typing import Any

from boxmeld.kernels.plan import NO_LIMIT


def as_number(name: str, value: Any, most: float) -> float:
    if type(value) is float and 0 <= value < most:
        return value
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and 0 <= float(value) <= most):
        span = "finite and at least 0" if most == math.inf else f"from 0 to {most}"
        raise ValueError(f"{name} must be {span}, not {value}")
    return float(value)


def as_count(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(operator.index(value), NO_LIMIT)
