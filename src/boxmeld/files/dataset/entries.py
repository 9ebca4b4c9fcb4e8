"""Completes the entries of images and classes from each other, and gives them ids."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace

from boxmeld.files.dataset.table import Entry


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
