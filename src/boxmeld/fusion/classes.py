"""The one class matcher, for ensembles and for files: which names mean the same class."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from boxmeld.core.errors import InputError

_NO_CLASS = {"", "n/a", "__background__"}
_COCO_SPELLINGS = {  # from PASCAL VOC and Darknet
    "aeroplane": "airplane",
    "hairdryer": "hairdrier",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class ClassNames(NamedTuple):
    """One source's names, by its own labels."""

    owner: str  # for messages
    names: Mapping[int, str]
    is_declared: bool = True  # it lists all that the source knows, not just what it found
    is_confirmed: bool = False  # the user gave these names, so they raise no suspicion
    unused: Collection[int] = ()  # labels that are known to have no box


def is_class(name: str | None) -> bool:
    """False for the names that fill a background's or an unused label's place."""
    return name is not None and name.strip().casefold() not in _NO_CLASS


def class_key(name: str) -> str:
    """A name without its case, separators and COCO's variants.

    Case counts in a single letter, which is a class of its own in reading text.
    """
    name = unicodedata.normalize("NFC", name).strip()
    if len(name) == 1:
        return name
    key = re.sub(r"(?<=.)-|[\s_]", "", name.casefold())  # a minus in front is a number's
    return _COCO_SPELLINGS.get(key, key)


def match_names(known: ClassNames, new: ClassNames, advice: str) -> dict[int, int]:
    """For each label of `new` that has a match, that label of `known`."""
    candidates, matches = _by_key(known), dict[int, int]()
    for key, labels in _by_key(new).items():
        if key in candidates:
            matches |= _match_namesakes(known, candidates[key], new, labels, advice)
    return matches


def _by_key(source: ClassNames) -> dict[str, list[int]]:
    labels = defaultdict(list)
    for label, name in source.names.items():
        labels[class_key(name)].append(label)
    return labels


def _match_namesakes(
    known: ClassNames, ours: list[int], new: ClassNames, theirs: list[int], advice: str
) -> dict[int, int]:
    """Exporters list a name twice, as when an unused parent has its only child's name."""
    if [known.names[n] for n in ours] == [new.names[n] for n in theirs]:
        return dict(zip(theirs, ours, strict=True))
    ours = [label for label in ours if label not in known.unused] or ours[-1:]
    theirs = [label for label in theirs if label not in new.unused] or theirs[-1:]
    if len(ours) == len(theirs) == 1:
        return {theirs[0]: ours[0]}
    pairs = [(b, a) for a in ours for b in theirs if known.names[a] == new.names[b]]
    if len(pairs) == len(dict(pairs)) == len({a for _, a in pairs}) == min(len(ours), len(theirs)):
        return dict(pairs)
    source, (first, second, *_) = (known, ours) if len(ours) > 1 else (new, theirs)
    raise InputError(
        f"cannot tell two classes of {source.owner} apart by name: {first} is "
        f"{source.names[first]!r} and {second} is {source.names[second]!r}. {advice}"
    )


def check_related(sources: Sequence[ClassNames], advice: str) -> None:
    """Names that were meant to match but do not would quietly leave their boxes unfused."""
    keyed = [{class_key(name): name for name in source.names.values()} for source in sources]
    for (one, ours), (other, theirs) in permutations(zip(sources, keyed, strict=True), 2):
        if one.is_confirmed and other.is_confirmed:
            continue
        only_theirs = theirs.keys() - ours.keys()
        for key in sorted(ours.keys() - theirs.keys()):
            other_case = [key.swapcase()] if one.is_declared and other.is_declared else []
            if near := only_theirs & {f"{key}s", f"{key}es", *other_case}:
                raise InputError(
                    f"is {one.owner}'s {ours[key]!r} the same class as {other.owner}'s "
                    f"{theirs[min(near)]!r}? Spell them alike to join them, or confirm both "
                    f"lists to keep them apart. {advice}"
                )
    if len(sources) < 2 or not all(source.is_declared for source in sources):
        return
    for source, own in zip(sources, keyed, strict=True):
        others = {key for keys in keyed if keys is not own for key in keys}
        if others.isdisjoint(own) and not source.is_confirmed:
            raise InputError(
                f"{source.owner} shares no class name with the others ({listing(sources)}). "
                f"Rename its classes, or confirm them. {advice}"
            )


def listing(sources: Sequence[ClassNames], most: int = 8) -> str:
    def shown(names: list[str]) -> str:
        rest = f" and {len(names) - most} more" if len(names) > most else ""
        return ", ".join(map(repr, names[:most])) + rest or "none"

    return "; ".join(f"{s.owner} has {shown(list(s.names.values()))}" for s in sources)
