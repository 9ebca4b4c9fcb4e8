"""Polygons and keypoints as lists of numbers, in the unit of their table's boxes."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from boxmeld.core.errors import InputError
from boxmeld.core.fields import as_objects
from boxmeld.core.masks import Mask, library

POINTS, OUTLINES = "keypoints", "segmentation"  # fields of JSON text, as in COCO

_STARTS = {POINTS: r"\[\s*[-\d\]]", OUTLINES: r'\[\s*[\[\]]|\{\s*"'}
_READ: dict[str, msgspec.json.Decoder[Any]] = {
    POINTS: msgspec.json.Decoder(list[float | list[float]]),
    OUTLINES: msgspec.json.Decoder(list[float | list[float]] | dict[str, Any]),
}
_TRIED = 100  # points of each ring, in the search for the shortest bridge


def as_text(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def plain_numbers(values: np.ndarray) -> list[float]:
    """Flat, and whole ones without a point, as flags of visibility must be."""
    return [value if value % 1 else int(value) for value in values.ravel().tolist()]


def is_json(key: str, value: object) -> bool:
    """A CSV column of that name may hold anything."""
    if isinstance(value, str):
        return re.match(_STARTS[key], value) is not None
    return isinstance(value, msgspec.Raw)


def decoded(key: str, text: Any) -> Any:
    """Flat keypoints, an RLE, or a list of polygons. Tools differ in how deeply they nest them."""
    values = _READ[key].decode(text)
    if not isinstance(values, list) or not values:
        return values
    rows = [own for own in values if isinstance(own, list)]
    if 0 < len(rows) < len(values):
        raise msgspec.DecodeError("it mixes numbers and lists")
    if key == POINTS:
        return [value for own in rows for value in own] if rows else values
    return rows or [values]


def scaled(fields: Mapping[str, np.ndarray], factors: np.ndarray) -> dict[str, np.ndarray]:
    """`factors` has an x and a y for each row. An RLE has its own size, and stays."""
    own = dict(fields)
    for key in own.keys() & {POINTS, OUTLINES}:
        try:
            rows = zip(own[key], factors.tolist(), strict=True)
            own[key] = as_objects([_scaled(key, text, pair) for text, pair in rows])
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(f"the {key} of a box is not in COCO's form: {error}") from error
    return own


def _scaled(key: str, text: Any, pair: list[float]) -> Any:
    if not is_json(key, text) or isinstance(given := decoded(key, text), dict):
        return text

    def times(values: list[float], factors: list[float]) -> list[float]:
        return plain_numbers((np.reshape(values, (-1, len(factors))) * factors).round(10))

    if key == POINTS:
        return as_text(times(given, [*pair, 1]))
    return as_text([times(own, pair) for own in given])


def box_around(record: Mapping[str, Any]) -> tuple[float, ...]:
    """x, y, w, h of its mask, or else of its keypoints. Nothing if it has neither."""
    if is_json(OUTLINES, text := record.get(OUTLINES, "")):
        given = decoded(OUTLINES, text)
        if isinstance(given, dict):
            return tuple(map(float, library().toBbox(Mask.of_coco(given).to_coco())))
        points = np.reshape([value for ring in given for value in ring], (-1, 2))
    elif is_json(POINTS, text := record.get(POINTS, "")):
        points = np.array(decoded(POINTS, text)).reshape(-1, 3)
        points = points[points.any(1), :2]
    else:
        return ()
    return (*points.min(0), *np.ptp(points, axis=0)) if len(points) else (0, 0, 0, 0)


def rings_of(mask: Mask) -> list[np.ndarray]:
    """The outlines of its parts and holes, each (K, 2), in shares of the image."""
    from contourpy import contour_generator

    patch = mask.patch()
    lines: Any = contour_generator(z=np.pad(patch.values, 1).astype(float)).lines(0.5)
    rings = [line[:-1] + np.array([patch.left, patch.top]) - 0.5 for line in lines]
    return [_corners(ring) / mask.size[::-1] for ring in rings]


def _corners(ring: np.ndarray) -> np.ndarray:
    steps = np.roll(ring, -1, 0) - ring
    return ring[(steps != np.roll(steps, 1, 0)).any(1)]


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """One polygon, in which a bridge without width leads to each further ring and back."""
    whole, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        steps = [len(own) // _TRIED + 1 for own in (whole, ring)]
        gaps = ((whole[:: steps[0], None] - ring[:: steps[1]]) ** 2).sum(2)
        here, there = np.multiply(np.unravel_index(gaps.argmin(), gaps.shape), steps)
        whole = np.concatenate([whole[: here + 1], ring[there:], ring[: there + 1], whole[here:]])
    return whole
