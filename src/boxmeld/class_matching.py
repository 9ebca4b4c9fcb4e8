"""Finds which of several models' labels mean the same class."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import count, permutations
from numbers import Integral

import numpy as np

from boxmeld import columns
from boxmeld.kernels.plan import Array

Names = Mapping[int, str | None]  # by label; None leaves a class out
GivenNames = Names | Sequence[str | None]

_LEFT_OUT, _UNNAMED = -1, -2  # in place of an output label
_NO_CLASS = {"", "n/a", "__background__"}
_COCO_SPELLINGS = {  # from PASCAL VOC and Darknet
    "aeroplane": "airplane",
    "hairdryer": "hairdrier",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
_ADVICE = "Pass class_names, with an entry per model (None keeps a model's own)"


class Relabelling:
    """From one model's labels to the output's. Without names it leaves them as they are."""

    def __init__(self, model: int, names: Names | None, outputs: dict[int, int]) -> None:
        self._model, self._lookup = model, None
        self.known = set(outputs.values())
        if names is not None:
            labels = range(max(names, default=-1) + 2)  # the last stands for all out of range
            lookup = [outputs.get(n, _LEFT_OUT if n in names else _UNNAMED) for n in labels]
            self._lookup = np.array(lookup, np.int64)

    def __call__(self, labels: Array) -> tuple[Array, Array]:
        """The output labels, and which rows are of a class that is not left out."""
        if self._lookup is None:
            return labels, True
        lookup = columns.cast("labels", self._lookup, self._lookup.dtype, labels)
        outputs = lookup[labels.clip(-1, len(lookup) - 1)]
        if (is_unnamed := outputs == _UNNAMED).any():
            label = int(labels[is_unnamed][0])
            raise ValueError(f"model {self._model} found class {label}, which its names lack")
        return outputs, outputs != _LEFT_OUT


def match_classes(
    own: Sequence[GivenNames | None], given: Sequence[GivenNames | None] | None = None
) -> tuple[dict[int, str], list[Relabelling]]:
    """The name of each output label, and how each model's labels get there.

    The first model keeps its labels and spellings, and other classes are numbered after them.
    Names that the user has `given` replace a model's `own`, and raise no suspicion.
    """
    models, vouched = _choose_names(own, given)
    known = [_real_classes(names or {}) for names in models]
    names = dict(known[0])
    if all(other == models[0] for other in models):
        outputs = [{label: label for label in names}] * len(models)
    else:
        _check_named(models, known, vouched)
        keyed = [_by_key(number, classes) for number, classes in enumerate(known)]
        _check_related(known, keyed, vouched)
        output_of, spare = dict(keyed[0]), count(max(models[0] or [-1]) + 1)
        for classes, labels in zip(known, keyed, strict=True):
            for key in [key for key in labels if key not in output_of]:
                output_of[key] = next(spare)
                names[output_of[key]] = classes[labels[key]]
        outputs = [{label: output_of[key] for key, label in labels.items()} for labels in keyed]
    return names, list(map(Relabelling, count(), models, outputs))


def _choose_names(
    own: Sequence[GivenNames | None], given: Sequence[GivenNames | None] | None
) -> tuple[list[Names | None], set[int]]:
    models = [None if names is None else _by_label(names) for names in own]
    if given is None:
        return models, set()
    if not isinstance(given, list | tuple) or len(given) != len(own):
        raise ValueError(f"class_names needs an entry for each of the {len(own)} model(s)")
    vouched = {number: _by_label(names) for number, names in enumerate(given) if names is not None}
    for number, names in vouched.items():
        if (labels := models[number]) is not None and labels.keys() != names.keys():
            raise ValueError(
                f"model {number} has {len(labels)} labels from {min(labels, default=0)}, but "
                f"class_names gives it {len(names)} from {min(names, default=0)}: name each one, "
                "with None for a background or an unused label"
            )
        models[number] = names
    return models, set(vouched)


def _by_label(names: GivenNames) -> Names:
    table = dict(enumerate(names)) if isinstance(names, list | tuple) else names
    if not isinstance(table, Mapping) or not all(
        isinstance(label, Integral) and label >= 0 and isinstance(name, str | None)
        for label, name in table.items()
    ):
        raise TypeError(
            f"a model's class_names must be a list of names or a dict by label, not {names!r}"
        )
    return {int(label): name for label, name in table.items()}


def _real_classes(names: Names) -> dict[int, str]:
    return {
        label: name
        for label, name in names.items()
        if name is not None and name.strip().casefold() not in _NO_CLASS
    }


def class_key(name: str) -> str:
    """A form of a class's name in which case, separators and COCO's variants are gone."""
    key = re.sub(r"[\s_-]", "", name.casefold())
    return _COCO_SPELLINGS.get(key, key)


def _by_key(model: int, names: dict[int, str]) -> dict[str, int]:
    """Labels by `class_key`."""
    labels: dict[str, int] = {}
    for label, name in names.items():
        first = labels.setdefault(class_key(name), label)
        if first != label:
            raise ValueError(
                f"cannot tell two classes of model {model} apart by name: {first} is "
                f"{names[first]!r} and {label} is {name!r}. {_ADVICE}"
            )
    return labels


def _check_named(
    models: Sequence[Names | None], known: list[dict[int, str]], vouched: Collection[int]
) -> None:
    for number, names in enumerate(models):
        are_numbers = all(name in (f"{n}", f"class{n}") for n, name in (names or {}).items())
        if are_numbers and number not in vouched:
            raise ValueError(
                f"model {number} has no class names, so its classes cannot be matched "
                f"({_listing(known)}). {_ADVICE}; torchvision's are in weights.meta['categories']"
            )


def _check_related(
    known: list[dict[int, str]], keyed: list[dict[str, int]], vouched: Collection[int]
) -> None:
    """Names that were meant to match but do not would quietly leave their boxes unfused."""
    for one, other in permutations(range(len(keyed)), 2):
        if one in vouched and other in vouched:
            continue
        theirs = keyed[other].keys() - keyed[one].keys()
        for key in sorted(keyed[one].keys() - keyed[other].keys()):
            if plurals := {f"{key}s", f"{key}es"} & theirs:
                ours, twin = known[one][keyed[one][key]], known[other][keyed[other][min(plurals)]]
                raise ValueError(
                    f"is model {one}'s {ours!r} the same class as model {other}'s {twin!r}? "
                    f"{_ADVICE}: alike to join them, or as they are for both to keep them apart"
                )
    for number, own in enumerate(keyed):
        others = {key for labels in keyed if labels is not own for key in labels}
        if others.isdisjoint(own) and number not in vouched:
            raise ValueError(
                f"model {number} shares no class name with the others ({_listing(known)}). "
                f"{_ADVICE}, to rename its classes or to confirm them"
            )


def _listing(known: list[dict[int, str]], most: int = 8) -> str:
    def shown(names: dict[int, str]) -> str:
        rest = f" and {len(names) - most} more" if len(names) > most else ""
        return ", ".join(map(repr, list(names.values())[:most])) + rest or "none"

    return "; ".join(f"model {number} has {shown(names)}" for number, names in enumerate(known))
