"""Brings tables to one list of images, one list of classes and one unit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxmeld import ops
from boxmeld.files.matching import are_named, complete, match_classes, match_images, with_ids
from boxmeld.files.table import BoxTable, Entry

_FEW = 10  # so few images or classes may have none in common by chance
_NUMBERING_ADVICE = (
    "name the classes of each file with --classes (a names file, coco80 or coco91), "
    "or give --classes same if the numbers do agree"
)


def align(tables: Sequence[BoxTable]) -> list[BoxTable]:
    """The first table's spelling wins, and its images and classes keep their positions."""
    filled = [table for table in tables if len(table)]
    if len({table.is_rotated for table in filled}) > 1:
        upright, rotated = (next(t for t in filled if t.is_rotated == r) for r in (False, True))
        raise ValueError(f"{rotated.origin} has rotated boxes, but {upright.origin} upright ones")
    images, image_places = unite_images(tables)
    classes: list[Entry] = []
    numbered = []
    for table, places in zip(tables, image_places, strict=True):
        matches = match_classes(classes, table.classes)
        _check_classes_meet(tables[0], table, classes, matches)
        numbered.append(_renumbered(table, places, _add(classes, table.classes, matches)))
    aligned = _in_one_unit([replace(table, images=images, classes=classes) for table in numbered])
    _check_numbering(tables, aligned)
    columns = filled[0].boxes.shape[1] if filled else 4
    return [replace(table, boxes=table.boxes.reshape(-1, columns)) for table in aligned]


def unite_images(tables: Sequence[BoxTable]) -> tuple[list[Entry], list[np.ndarray]]:
    """The images of all tables, and for each table the positions of its own among them."""
    images: list[Entry] = []
    places = []
    for table in tables:
        matches = match_images(images, table.images)
        _check_images_meet(tables[0], table, images, matches)
        places.append(_add(images, table.images, matches))
    return images, places


def _add(known: list[Entry], new: Sequence[Entry], matches: list[int | None]) -> np.ndarray:
    """Extends `known`, and returns where in it each new entry is."""
    places = []
    for entry, place in zip(new, matches, strict=True):
        if place is None:
            place = len(known)
            known.append(entry)
        known[place] = complete(known[place], entry)
        places.append(place)
    known[:] = with_ids(known, first=None)
    return np.array(places, np.int64)


def _renumbered(table: BoxTable, image_places: np.ndarray, class_places: np.ndarray) -> BoxTable:
    voters = table.voters
    if voters is not None:
        ballots = np.stack([image_places[voters.ballots[:, 0]], voters.ballots[:, 1]], 1)
        voters = replace(voters, ballots=ballots)
    return replace(
        table,
        image_numbers=image_places[table.image_numbers],
        class_numbers=class_places[table.class_numbers],
        voters=voters,
    )


def _in_one_unit(tables: list[BoxTable]) -> list[BoxTable]:
    in_pixels = next((table for table in tables if len(table) and not table.normalised), None)
    if in_pixels is None:
        return [replace(table, normalised=True) for table in tables]
    reason = f"its boxes are normalised, those of {in_pixels.origin} are in pixels"
    return [table.in_units(False, reason) for table in tables]


def _are_strangers(known: Sequence[Entry], new: Sequence[Entry], matches: list[int | None]) -> bool:
    """Whether the two have nothing in common, and that is hardly chance."""
    if not known or not new or matches.count(None) < len(matches):
        return False
    numeric = [all(entry.name_or_id.isdecimal() for entry in side) for side in (known, new)]
    return min(len(known), len(new)) >= _FEW or numeric[0] != numeric[1]


def _check_images_meet(
    first: BoxTable, table: BoxTable, known: Sequence[Entry], matches: list[int | None]
) -> None:
    if table.voters is None and _are_strangers(known, table.images, matches):
        raise ValueError(
            f"{table.origin}: none of its images, such as {table.images[0].name_or_id!r}, is in "
            f"{first.origin}, which has {known[0].name_or_id!r}; --images with a COCO data set "
            "file links ids to file names"
        )


def _check_classes_meet(
    first: BoxTable, table: BoxTable, known: Sequence[Entry], matches: list[int | None]
) -> None:
    if len(table) and table.class_list != "same" and _are_strangers(known, table.classes, matches):
        raise ValueError(
            f"{table.origin}: none of its classes, such as {table.classes[0].name_or_id!r}, is in "
            f"{first.origin}, which has {known[0].name_or_id!r}; {_NUMBERING_ADVICE}"
        )


def _check_numbering(originals: Sequence[BoxTable], aligned: Sequence[BoxTable]) -> None:
    """Where classes were matched by number alone, looks for signs that the numbers differ."""
    pairs = [pair for pair in zip(originals, aligned, strict=True) if len(pair[0])]
    for other, other_aligned in pairs[1:]:
        first, first_aligned = pairs[0]
        is_one_list = first.class_list is not None and first.class_list == other.class_list
        by_name = are_named(first.classes) and are_named(other.classes) and not is_one_list
        if by_name or "same" in (first.class_list, other.class_list):
            continue
        if sign := _shifted_range(first, other) or _disagreement(first_aligned, other_aligned):
            raise ValueError(
                f"{first.origin} and {other.origin} seem to number classes differently: "
                f"{sign}; {_NUMBERING_ADVICE}"
            )


def _shifted_range(first: BoxTable, second: BoxTable) -> str | None:
    texts = [[str(kind.id) for kind in table.classes] for table in (first, second)]
    ids = [[int(id) for id in side if id.isdecimal() and len(id) < 19] for side in texts]
    if not all(ids):
        return None
    ranges = [(min(side), max(side)) for side in ids]
    (low, high), (other_low, other_high) = sorted(ranges)
    from_one = first if ranges[0][0] else second
    lists_all = from_one.layout.format == "coco-dataset"
    is_coco = high <= 79 < other_high <= 90
    is_telling = lists_all or is_coco or min(len(first), len(second)) >= 5 * _FEW
    if low == 0 < other_low and (high < other_high or lists_all) and is_telling:
        return " against ".join(f"{start}..{end}" for start, end in ranges)
    return None


def _disagreement(first: BoxTable, second: BoxTable) -> str | None:
    """Compares the classes on images where both tables' best box is the same object."""
    if first.is_rotated:
        first, second = (replace(t, boxes=_envelopes(t.boxes)) for t in (first, second))
    rows = np.stack([_best_rows(first), _best_rows(second)])
    rows = rows[:, (rows >= 0).all(0)]
    rows = rows[:, ops.paired_iou(first.boxes[rows[0]], second.boxes[rows[1]]) > 0.7]
    agreed = (first.class_numbers[rows[0]] == second.class_numbers[rows[1]]).sum()
    if (shared := rows.shape[1]) >= _FEW and agreed < shared / 4:
        return f"they give the same class to only {agreed} of {shared} objects that both found"
    return None


def _envelopes(corners: np.ndarray) -> np.ndarray:
    points = corners.reshape(-1, 4, 2)
    return np.hstack([points.min(1), points.max(1)])


def _best_rows(table: BoxTable) -> np.ndarray:
    """For each image the row of a box with its highest score, or -1."""
    highest = np.zeros(len(table.images))
    np.maximum.at(highest, table.image_numbers, table.scores)
    winners = np.flatnonzero(table.scores == highest[table.image_numbers])
    rows = np.full(len(table.images), -1)
    rows[table.image_numbers[winners]] = winners
    return rows
