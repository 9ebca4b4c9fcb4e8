"""The per-box columns that boxmeld only carries: any array or tensor with a row for each box."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from boxmeld.core import arrays
from boxmeld.core.errors import InputError, InputTypeError
from boxmeld.core.types import Array, ArrayLike, Boxes, Integers

Fields = Mapping[str, Array]

# The two that methods fuse. Where a source lacks one, its rows are zeros or None.
DETAILS = KEYPOINTS, MASKS = "boxmeld.keypoints", "boxmeld.masks"
DECODER = "boxmeld.decoder"  # stands for them until they are needed: see adapting/decoding.py


def checked(fields: Mapping[str, ArrayLike], boxes: Boxes, as_tensors: bool) -> Fields:
    """Arrays and tensors stay as they are. A list of numbers becomes what the boxes are."""
    if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in fields):
        raise InputTypeError("fields must be a dict from names to columns")
    columns = {}
    for name, values in fields.items():
        if isinstance(values, np.ndarray) or arrays.is_tensor(values):
            column: Array = values
        else:
            column = _from_list(values)
            if as_tensors and is_numeric(column):
                column = arrays.as_tensor(arrays.placed(column, boxes))
        if column.shape[:1] != boxes.shape[:1]:
            raise InputError(
                f"{_title(name)} must have a row for each of the {len(boxes)} boxes, "
                f"but its shape is {tuple(column.shape)}"
            )
        columns[name] = column
    return columns


def as_keypoints(given: ArrayLike, boxes: Boxes) -> Array:
    dtype = arrays.FLOAT64 if boxes.itemsize == 8 else arrays.FLOAT32
    points = arrays.cast("keypoints", arrays.as_array("keypoints", given), dtype, boxes)
    points = points.reshape(0, 0, 3) if points.shape == (0,) else points
    if points.ndim != 3 or points.shape[2] != 3:
        raise InputError(
            f"keypoints must be (N, K, 3): x, y and confidence, not {tuple(points.shape)}"
        )
    if not arrays.library_of(points).isfinite(points).all() or (points[..., 2] < 0).any():
        raise InputError("keypoints must be finite, with a confidence of 0 for one that is missing")
    return points


def _from_list(values: Any) -> np.ndarray:
    """Numbers if all rows are numbers of one shape. Anything else is kept, object for object."""
    try:
        if is_numeric(column := np.asarray(values)) or column.ndim == 0:
            return column
    except (ValueError, TypeError, RuntimeError):  # ragged rows, or tensors off the host
        pass
    return as_objects(values)


def _title(name: str) -> str:
    return name.removeprefix("boxmeld.") if name in DETAILS else f"field {name!r}"


def as_objects(values: Sequence[object]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def is_numeric(column: Array) -> bool:
    return not isinstance(column, np.ndarray) or column.dtype.kind in "fiub"


def take(fields: Fields, rows: Integers | slice) -> Fields:
    if isinstance(rows, slice):
        return {name: column[rows] for name, column in fields.items()}
    return {name: column[arrays.placed(rows, column)] for name, column in fields.items()}


def join(parts: Sequence[Fields], lengths: Sequence[int]) -> Fields:
    names = dict.fromkeys(name for part in parts for name in part)
    for name in names.keys() & {*DETAILS, DECODER}:
        like = next(part[name] for part in parts if name in part)
        parts = [{name: _absent(like, n), **own} for own, n in zip(parts, lengths, strict=True)]
    for name in names:
        if not all(name in part for part in parts):
            raise InputError(
                f"only some sources have {name!r}, so some boxes would lack it: "
                "sources with boxes need the same fields"
            )
    return {name: _join(name, [part[name] for part in parts]) for name in names}


def _absent(like: Array, length: int) -> Array:
    if not is_numeric(like):
        return np.full(length, None)
    return np.zeros((length, *like.shape[1:]), np.float32)


def _join(name: str, columns: list[Array]) -> Array:
    kinds = {(is_numeric(column), tuple(column.shape[1:])) for column in columns}
    if len(kinds) > 1:
        shown = " and ".join(dict.fromkeys(f"{c.dtype} {tuple(c.shape[1:])}" for c in columns))
        raise InputError(f"cannot join the rows of {_title(name)}, which are {shown}")
    first = next(filter(arrays.is_tensor, columns), columns[0])
    return arrays.join([arrays.placed(column, first) for column in columns])


def moved(fields: Fields, move: Callable[[Array], Array]) -> Fields:
    """Text and other objects stay on the host."""
    return {name: move(column) if is_numeric(column) else column for name, column in fields.items()}
