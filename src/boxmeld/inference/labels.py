"""From each model's own labels to those of an ensemble's output."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count
from numbers import Integral

import numpy as np

from boxmeld.core import arrays
from boxmeld.core.errors import InputError, InputTypeError, is_on_command_line
from boxmeld.core.types import Integers, Mask
from boxmeld.fusion.classes import ClassNames, check_related, is_class, listing, match_names

Names = Mapping[int, str | None]  # by label; None leaves a class out
GivenNames = Names | Sequence[str | None]

_LEFT_OUT, _UNNAMED = -1, -2  # in place of an output label


class Relabelling:
    """From one model's labels to the output's. Without names it leaves them as they are."""

    def __init__(self, model: int, names: Names | None, outputs: dict[int, int]) -> None:
        self._model, self._lookup = model, None
        self._outputs = outputs
        if names is not None:
            labels = range(max(names, default=-1) + 2)  # the last stands for all out of range
            lookup = [outputs.get(n, _LEFT_OUT if n in names else _UNNAMED) for n in labels]
            self._lookup = np.array(lookup, np.int64)

    def declared(self, only: Collection[int] | None) -> set[int] | None:
        """The output labels that the model can find, or None for all. It looks for `only` these."""
        if self._lookup is None:
            return None if only is None else set(only)
        return {to for label, to in self._outputs.items() if only is None or label in only}

    def __call__(self, labels: Integers) -> tuple[Integers, Mask | bool]:
        """The output labels, and which rows are of a class that is not left out."""
        if self._lookup is None:
            return labels, True
        outputs = arrays.placed(self._lookup, labels)[labels.clip(-1, len(self._lookup) - 1)]
        if (is_unnamed := outputs == _UNNAMED).any():
            label = int(labels[is_unnamed][0])
            raise InputError(f"model {self._model} found class {label}, which its names lack")
        return outputs, outputs != _LEFT_OUT


def unite_labels(
    own: Sequence[GivenNames | None], given: Sequence[GivenNames | None] | None = None
) -> tuple[dict[int, str], list[Relabelling]]:
    """The name of each output label, and how each model's labels get there.

    The first model keeps its labels and spellings, and other classes are numbered after them.
    Names that the user has `given` replace a model's `own`, and raise no suspicion.
    """
    models, confirmed = _choose_names(own, given)
    sources = [
        ClassNames(f"model {number}", _real_classes(names or {}), True, number in confirmed)
        for number, names in enumerate(models)
    ]
    united = dict(sources[0].names)
    outputs = [{label: label for label in united}] * len(models)
    if any(other != models[0] for other in models):
        advice = _advice()
        _check_named(models, sources, advice)
        check_related(sources, advice)
        spare = count(max(models[0] or [-1]) + 1)
        for number, source in enumerate(sources[1:], start=1):
            owner = "model 0" if number == 1 else f"the models before {source.owner}"
            matches = match_names(ClassNames(owner, united), source, advice)
            outputs[number] = {n: matches[n] if n in matches else next(spare) for n in source.names}
            united = {to: source.names[n] for n, to in outputs[number].items()} | united
    return dict(sorted(united.items())), list(map(Relabelling, count(), models, outputs))


def _advice() -> str:
    if is_on_command_line():
        return "To do so, predict with each model alone, and fuse those files with --classes"
    return (
        "Pass class_names, with an entry per model (None keeps a model's own; torchvision's are "
        "in weights.meta['categories'])"
    )


def _choose_names(
    own: Sequence[GivenNames | None], given: Sequence[GivenNames | None] | None
) -> tuple[list[Names | None], set[int]]:
    models = [None if names is None else _by_label(names) for names in own]
    if given is None:
        return models, set()
    if not isinstance(given, list | tuple) or len(given) != len(own):
        raise InputError(f"class_names needs an entry for each of the {len(own)} model(s)")
    named = {number: _by_label(names) for number, names in enumerate(given) if names is not None}
    for number, names in named.items():
        if (labels := models[number]) is not None and labels.keys() != names.keys():
            raise InputError(
                f"model {number} has {len(labels)} labels from {min(labels, default=0)}, but "
                f"class_names gives it {len(names)} from {min(names, default=0)}: name each one, "
                "with None for a background or an unused label"
            )
        models[number] = names
    return models, set(named)


def _by_label(names: GivenNames) -> Names:
    table = dict(enumerate(names)) if isinstance(names, list | tuple) else names
    if not isinstance(table, Mapping) or not all(
        isinstance(label, Integral) and label >= 0 and isinstance(name, str | None)
        for label, name in table.items()
    ):
        raise InputTypeError(
            f"a model's class_names must be a list of names or a dict by label, not {names!r}"
        )
    return {int(label): name for label, name in table.items()}


def _real_classes(names: Names) -> dict[int, str]:
    return {label: name for label, name in names.items() if name and is_class(name)}


def _check_named(models: Sequence[Names | None], sources: list[ClassNames], advice: str) -> None:
    for names, source in zip(models, sources, strict=True):
        are_numbers = all(name in (f"{n}", f"class{n}") for n, name in (names or {}).items())
        if are_numbers and not source.is_confirmed:
            raise InputError(
                f"{source.owner} has no class names, so its classes cannot be matched "
                f"({listing(sources)}). Name them. {advice}"
            )
