"""Checks the values that users pass as settings, and gives them plain types."""

import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, get_args

from boxmeld.core.errors import InputError, InputTypeError
from boxmeld.core.limits import NO_LIMIT


def as_number(name: str, value: Any, most: float = math.inf) -> float:
    if type(value) is float and 0 <= value < most:
        return value
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, Real) or isinstance(value, bool):
        raise InputTypeError(f"{name} must be a number, not {value!r}")
    if not (math.isfinite(value) and 0 <= float(value) <= most):
        span = "finite and at least 0" if most == math.inf else f"from 0 to {most}"
        raise InputError(f"{name} must be {span}, not {value}")
    return float(value)


def as_share(name: str, value: object) -> float:
    return as_number(name, value, 1)


def as_positive(name: str, value: object) -> float:
    if (number := as_number(name, value)) == 0:
        raise InputError(f"{name} must be above 0")
    return number


def as_count(name: str, value: Any, least: int = 1) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool):
        raise InputTypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise InputError(f"{name} must be at least {least}, not {value}")
    return min(operator.index(value), NO_LIMIT)


def as_flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise InputTypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_weights(name: str, value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    given = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(given, list | tuple):
        raise InputTypeError(f"{name} must be a list with a number per source, not {given!r}")
    weights = tuple(as_number(name, weight) for weight in given)
    if not any(weights):
        raise InputError(f"{name} needs a weight above 0, but is {weights}")
    return weights


def as_choice(literal: object) -> Callable[[str, Any], Any]:
    """The check for one of the values of a `Literal`."""

    def check(name: str, value: Any) -> Any:
        if value not in get_args(literal):
            raise InputError(f"{name} must be one of {get_args(literal)}, not {value!r}")
        return value

    return check
