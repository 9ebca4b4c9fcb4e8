"""Turns the one text of the formulas into a back end's compiled functions."""

import importlib.util
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from boxmeld.kernels import formulas


def bind_formulas(
    primitives: Mapping[str, Any],
    jit: Callable[[Any], Any],
    constant: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """A private copy of `formulas` that calls `primitives`, with each function under `jit`."""
    spec = formulas.__spec__
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    scope = vars(module)
    scope.update(primitives)
    for name, value in list(scope.items()):
        if inspect.isfunction(value) and value.__globals__ is scope:
            scope[name] = jit(value)
        elif name.isupper():
            scope[name] = constant(value)
    return module
