"""Lets a package load its names on first use, so that a command imports only what it runs."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any


def lazy_names(
    scope: dict[str, Any], names: Mapping[str, Sequence[str]]
) -> tuple[list[str], Callable[[str], object]]:
    """`__all__` and `__getattr__`, from the names in each module. A module may list itself."""
    homes = {name: home for home, own in names.items() for name in own}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {scope['__name__']!r} has no attribute {name!r}")
        module = import_module(f".{homes[name]}", scope["__name__"])
        scope[name] = module if name == homes[name] else getattr(module, name)
        return scope[name]

    scope["__dir__"] = lambda: sorted(homes)
    return sorted(homes), load
