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
        if "torch._dynamo" in sys.modules:  # without which nothing is being compiled
            compiler = sys.modules["torch"].compiler
            is_new = hasattr(compiler, "is_compiling")
            if (compiler if is_new else sys.modules["torch._dynamo"]).is_compiling():
                return compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return call
