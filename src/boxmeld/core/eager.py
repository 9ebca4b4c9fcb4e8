"""Keeps `torch.compile` from tracing into the kernels."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def eager(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """As `torch.compiler.disable`, which takes a second to import and slows every call."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if "torch._dynamo" in sys.modules and _is_compiling():
            return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return call


def _is_compiling() -> bool:
    torch = sys.modules["torch"]
    return getattr(torch.compiler, "is_compiling", torch._dynamo.is_compiling)()
