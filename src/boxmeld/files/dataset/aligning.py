"""Brings tables to one list of images, one list of classes and one unit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boxmeld.core.errors import InputError, option
from boxmeld.files.dataset import details, evidence
from boxmeld.files.dataset.entries import complete, with_ids
from boxmeld.files.dataset.matching import (
    are_named,
    check_names,
    match_classes,
    match_images,
    names_of,
)
from boxmeld.files.dataset.outlines import OUTLINES, POINTS
from boxmeld.files.dataset.table import BoxTable, Entry, with_columns

_FEW = 10  # so few images may have none in common by chance


def align(tables: Sequence[BoxTable], first_is_labels: bool = False) -> list[BoxTable]:
    """The first table's spelling wins, and its images and classes keep their positions."""
    return _in_one_unit(_match(tables, first_is_labels))


def align_on_image(
    tables: Sequence[BoxTable], number: int, size: tuple[float, float]
) -> list[BoxTable]:
    """As `align`, for one of the images of `unite_images`, which has this size."""
    parts = []
    for table in _match(tables, False):
        table, annotators = table.take(table.image_numbers == number), table.annotators
        if annotators is not None:
            shown = annotators.shown[annotators.shown[:, 0] == number] * [0, 1]
            annotators = annotators._replace(shown=shown)
        table = with_columns(table, image_numbers=table.image_numbers * 0)
        parts.append(replace(table, images=[Entry(0, size=size)], annotators=annotators))
    return _in_one_unit(parts)


def _match(tables: Sequence[BoxTable], first_is_labels: bool) -> list[BoxTable]:
    filled = [table for table in tables if len(table)]
    if len({table.geometry for table in filled}) > 1:
        upright, rotated = (next(t for t in filled if t.is_rotated == r) for r in (False, True))
        raise InputError(f"{rotated.origin} has rotated boxes, but {upright.origin} upright ones")
    images, places = unite_images(tables)
    tables = [_on_images(table, images, own) for table, own in zip(tables, places, strict=True)]
    check_names(tables)
    tables = _unite_classes(evidence.check_together(tables, first_is_labels))
    columns = (filled or tables)[0].geometry.columns
    return [t if len(t) else with_columns(t, boxes=np.empty((0, columns))) for t in tables]


def unite_images(tables: Sequence[BoxTable]) -> tuple[list[Entry], list[np.ndarray]]:
    """The images of all tables, and for each table the positions of its own among them."""
    images: list[Entry] = []
    places = []
    for table in tables:
        # A list of results has its ids from elsewhere, but two data sets may give one id twice.
        shares_ids = "coco-results" in (table.layout.format, tables[0].layout.format)
        matches = match_images(images, table.images, shares_ids)
        is_excused = table.annotators is not None or table.reading.is_trusted
        if not is_excused and _are_strangers(images, table.images, matches):
            raise InputError(
                f"{table.origin}: none of its images, such as {table.images[0].name_or_id!r}, is "
                f"in {tables[0].origin}, which has {images[0].name_or_id!r}; {option('images')} "
                f"with a COCO data set file links ids to file names, and {option('trust', True)} "
                "goes on with them apart"
            )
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


def _renumbered(numbers: np.ndarray, places: np.ndarray) -> np.ndarray:
    return numbers if (places == np.arange(len(places))).all() else places[numbers]


def _on_images(table: BoxTable, images: list[Entry], places: np.ndarray) -> BoxTable:
    """Where a source saw an image at another size, its pixels are scaled to the first one's."""
    annotators, own_sizes = table.annotators, table.image_sizes()
    if annotators is not None:
        shown = np.stack([places[annotators.shown[:, 0]], annotators.shown[:, 1]], 1)
        annotators = annotators._replace(shown=shown)
    moved = replace(table, images=images, annotators=annotators, own_images=places.tolist())
    boxes, sizes = table.boxes, moved.image_sizes()[places]
    factors = np.nan_to_num(sizes / own_sizes, nan=1)
    if not table.normalised and (factors != 1).any():
        is_turned = (sizes == own_sizes[:, ::-1]).all(1) & (factors != 1).any(1)
        if is_turned.any():
            image = table.images[is_turned.argmax()]
            raise InputError(
                f"{table.origin}: image {image.name_or_id!r} has its width and height the other "
                "way round in an earlier file; one of them did not turn it as its EXIF data says"
            )
        if details.has(table, POINTS) or details.has(table, OUTLINES):
            image = table.images[(factors != 1).any(1).argmax()]
            raise InputError(
                f"{table.origin}: image {image.name_or_id!r} has another size in an earlier file, "
                "and masks and keypoints are not rescaled: predict on images of one size"
            )
        boxes = np.asarray(table.geometry.scaled(boxes, factors[table.image_numbers]))
    return with_columns(moved, boxes=boxes, image_numbers=_renumbered(table.image_numbers, places))


def _unite_classes(tables: Sequence[BoxTable]) -> list[BoxTable]:
    classes: list[Entry] = []
    used: set[int] = set()
    numbered = []
    for table in tables:
        known = names_of(tables[0])._replace(unused=set(range(len(classes))) - used)
        matches = match_classes(classes, table.classes, known, names_of(table))
        cannot_meet = are_named(classes) != are_named(table.classes) and len(table) and used
        is_excused = table.reading.are_classes_confirmed or table.reading.is_trusted
        if cannot_meet and not is_excused and _are_strangers(classes, table.classes, matches):
            raise InputError(
                f"{table.origin}: none of its classes, such as {table.classes[0].name_or_id!r}, is "
                f"in {tables[0].origin}, which has {classes[0].name_or_id!r}; name the numbers "
                f"with {option('classes')} (a names file, data.yaml, coco80 or coco91)"
            )
        places = _add(classes, table.classes, matches)
        table = with_columns(table, class_numbers=_renumbered(table.class_numbers, places))
        used.update(np.flatnonzero(np.bincount(table.class_numbers)).tolist())
        declared = None if table.declared is None else places[list(table.declared)].tolist()
        numbered.append(replace(table, declared=declared))
    return [replace(table, classes=classes) for table in numbered]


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
