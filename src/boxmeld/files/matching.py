"""Finds the same image, or the same class, in files that spell it differently."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count

from msgspec.structs import replace

from boxmeld.class_matching import class_key
from boxmeld.files.table import Entry

IMAGE_EXTENSIONS = ("jpg", "jpeg", "png", "bmp", "tif", "tiff", "webp", "avif", "heic", "jp2")

_EXTENSION = re.compile(rf"\.({'|'.join(IMAGE_EXTENSIONS)}|dcm|dicom)$", re.IGNORECASE)
_Keys = Sequence[str | None]
_Spelling = Callable[[str], str]


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name)


def without_folders(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _without_zeros(name: str) -> str:
    """COCO's image 139 is in the file 000000000139.jpg, and pandas may write it 139.0."""
    number = re.fullmatch(r"0*([0-9]+?)(\.0)?", name[:300])
    return number[1] if number else name


def composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def as_words(name: str) -> str:
    """Letter case counts only in a single letter, which is a class in reading text."""
    words = " ".join(composed(name).replace("_", " ").split())
    return words.casefold() if len(words) > 1 else words


def match_images(known: Sequence[Entry], new: Sequence[Entry]) -> list[int | None]:
    """For each new image, its position among the known. File names count for more than ids."""
    ids, names = (_ids(known), _ids(new)), (_names(known), _names(new))

    def best_of(*pairs: tuple[_Keys, _Keys]) -> list[int | None]:
        attempts = (_loosened(*pair, _image_spellings(*pair)) for pair in pairs)
        return _best(chain.from_iterable(attempts), len(new))

    by_name = best_of(names)
    # Two data sets may well give one id to different images.
    are_complete = all(None not in side for side in (*ids, *names))
    if are_complete or by_name.count(None) < len(new):
        return by_name
    return best_of(ids, (names[0], ids[1]), (ids[0], names[1]))


def _image_spellings(known: _Keys, new: _Keys) -> list[_Spelling]:
    """Folders tell images apart if both sides have them."""
    both = all(any(key and without_folders(key) != key for key in side) for side in (known, new))
    return [composed, without_extension, *([] if both else [without_folders]), _without_zeros]


def match_classes(known: Sequence[Entry], new: Sequence[Entry]) -> list[int | None]:
    """For each new class, its position among the known: by name if both have names, else by id."""
    if are_named(known) and are_named(new):
        spellings = [composed, as_words, lambda name: class_key(name) if len(name) > 1 else name]
        return _best(_loosened(_names(known), _names(new), spellings), len(new))
    return _best(_loosened(_ids(known), _ids(new), [str, _without_zeros]), len(new))


def are_named(entries: Sequence[Entry]) -> bool:
    return any(entry.name is not None for entry in entries)


def _ids(entries: Sequence[Entry]) -> _Keys:
    return [None if entry.id is None else str(entry.id) for entry in entries]


def _names(entries: Sequence[Entry]) -> _Keys:
    return [entry.name for entry in entries]


def _loosened(known: _Keys, new: _Keys, spellings: list[_Spelling]) -> Iterator[list[int | None]]:
    """The matches under ever looser spellings, short of one that confuses two of a file's own."""
    if not (any(known) and any(new)):
        return
    if known == new and None not in new:
        yield list(range(len(new)))
    known, new = _tell_repeats_apart(known), _tell_repeats_apart(new)
    for spelling in spellings:
        known, new = ([key and spelling(key) for key in side] for side in (known, new))
        if any(len({*side} - {None}) < len(side) - side.count(None) for side in (known, new)):
            return
        positions = {key: at for at, key in enumerate(known) if key is not None}
        yield [None if key is None else positions.get(key) for key in new]


def _tell_repeats_apart(keys: _Keys) -> _Keys:
    """Some exporters list a name twice. The second then matches the other file's second."""
    seen = Counter[str | None]()
    distinct = []
    for key in keys:
        distinct.append(key and (f"{key}\0{seen[key]}" if seen[key] else key))
        seen[key] += 1
    return distinct


def _best(attempts: Iterator[list[int | None]], length: int) -> list[int | None]:
    best: list[int | None] = [None] * length
    for found in attempts:
        best = min(best, found, key=lambda positions: positions.count(None))
        if None not in best:
            break
    return best


def complete(entry: Entry, other: Entry) -> Entry:
    """`entry`, with what only `other` knows."""
    if entry == other:
        return entry
    return Entry(
        other.id if entry.id is None else entry.id,
        other.name if entry.name is None else entry.name,
        entry.size or other.size,
        entry.details or other.details,
    )


def with_ids(entries: Sequence[Entry], first: int | None) -> list[Entry]:
    """Gives a new id to each entry that repeats one, and from `first` to each that has none."""
    numbers = [entry.id for entry in entries if isinstance(entry.id, int)]
    taken = {str(entry.id) for entry in entries}
    free = (id for id in count(max(numbers) + 1 if numbers else first or 0) if str(id) not in taken)
    seen, result = set(), []
    for entry in entries:
        needs_id = first is not None if entry.id is None else str(entry.id) in seen
        result.append(replace(entry, id=next(free)) if needs_id else entry)
        seen.add(str(entry.id))
    return result
