"""The operations that formulas are built from, for torch. Each back end supplies its own set."""

from operator import methodcaller, truediv
from typing import TYPE_CHECKING, Any

from boxmeld.core.arrays import import_torch, is_tensor

if TYPE_CHECKING:
    from torch import Tensor

cos, exp, floor, sin = map(methodcaller, ("cos", "exp", "floor", "sin"))
divide = truediv


def atan2(y: "Tensor", x: "Tensor") -> "Tensor":
    return y.atan2(x)


def where(condition: Any, a: "Tensor | float", b: "Tensor | float") -> "Tensor":
    return import_torch().where(condition, a, b)


def minimum(a: "Tensor", b: "Tensor | float") -> "Tensor":
    return a.minimum(b) if is_tensor(b) else a.clamp(max=float(b))


def maximum(a: "Tensor", b: "Tensor | float") -> "Tensor":
    return a.maximum(b) if is_tensor(b) else a.clamp(min=float(b))


def sqrt(a: "Tensor") -> "Tensor":
    """A square root whose gradient at 0 is 0, where torch's is infinite."""
    return where(a > 0, where(a > 0, a, 1.0).sqrt(), 0.0)
