"""From the text or the dict that describes a method to its class and fields."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from boxmeld.core.errors import BoxmeldError, InputError, InputTypeError

VERSION = 2  # of the format. Version 1, which says none, has no tuned_on and no fitted method.

_KINDS: dict[str, Any] = {}  # by `_plain` name


def type_name(class_name: str) -> str:
    """The class SoftNMS is "soft_nms" in a config."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", class_name.rpartition(".")[2]).lower()


def _plain(name: object) -> str:
    return re.sub(r"[_-]", "", str(name).lower().removeprefix("boxmeld."))


def register(kind: type) -> None:
    """A class may be defined anew, as in a notebook, but takes no other package's name."""
    first = _KINDS.setdefault(_plain(kind.__name__), kind)
    if first.__module__ != kind.__module__:
        raise InputTypeError(
            f"configs already know a method {first.__name__}, from {first.__module__}: "
            "give your class another name"
        )
    _KINDS[_plain(kind.__name__)] = kind


def kind_named(name: object) -> Any:
    """Imports the method if a package lists it in the entry-point group "boxmeld.methods"."""
    if _plain(name) not in _KINDS:
        from importlib.metadata import entry_points  # slow to import, and seldom needed

        offers = entry_points(group="boxmeld.methods")
        for offer in offers:
            if _plain(offer.name) == _plain(name):
                return offer.load()
        names = {*(type_name(kind.__name__) for kind in _KINDS.values()), *offers.names}
        raise InputError(f"type must be one of {tuple(sorted(names))}, not {name!r}")
    return _KINDS[_plain(name)]


def build(config: Mapping[str, Any]) -> Any:
    if not isinstance(config, Mapping):
        raise InputError(f"a method config maps names to values, but this is {config!r}")
    fields = dict(config)
    if str(version := fields.pop("version", 1)) not in map(str, range(1, VERSION + 1)):
        raise InputError(f"this config has version {version}, which needs a newer boxmeld")
    kind = kind_named(fields.pop("type", None))
    if unknown := [key for key in fields if key not in kind.__struct_fields__]:
        known = ", ".join(kind.__struct_fields__)
        raise InputError(f"{kind.__name__} has no field {unknown[0]!r}; it has {known}")
    try:  # not strictly: people quote numbers, and YAML 1.1 reads 1e-3 as text
        return msgspec.convert(msgspec.to_builtins(fields, enc_hook=_listed), kind, strict=False)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, BoxmeldError):
            raise error.__cause__ from None
        if field := re.search(r"at `\$\.(\w+)(\[\d+\])?`", str(error)):
            check = kind._checks.get(field[1], lambda *_: None)  # it has plainer words
            check(field[1], fields[field[1]])
        raise InputError(f"{kind.__name__}: {error}") from error


def _listed(value: object) -> object:
    """NumPy's and torch's numbers and arrays."""
    if not hasattr(value, "tolist"):
        raise InputTypeError(f"a method config cannot hold {value!r}")
    return value.tolist()


def as_yaml(config: Mapping[str, Any]) -> str:
    import yaml

    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=10**6)


def load(path: str | os.PathLike[str]) -> Any:
    try:
        return build(msgspec.yaml.decode(Path(path).read_bytes()))
    except (msgspec.DecodeError, BoxmeldError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
