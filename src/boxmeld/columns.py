"""Turns tensors, arrays and lists into the columns that kernels take, and checks their shapes.

A column on the host is a NumPy array, whose operations cost a fraction of torch's. On any other
device it is a tensor.
"""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch

from boxmeld.kernels.plan import NO_LIMIT, Array

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "rotated"]

_FLOAT32, _FLOAT64, _INT64 = np.dtype("float32"), np.dtype("float64"), np.dtype("int64")
_TORCH_TYPES = {_FLOAT32: torch.float32, _FLOAT64: torch.float64, _INT64: torch.int64}


def as_array(name: str, values: Any) -> Array:
    """`values` in their own type, sharing memory where possible."""
    if type(values) is np.ndarray:
        return values
    if isinstance(values, torch.Tensor):
        if not values.is_cpu:
            return values.detach()
        try:
            return values.numpy()
        except (RuntimeError, TypeError):  # it has gradients, or a type that NumPy lacks
            return (values.float() if values.dtype is torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of unequal length") from error


def as_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def on_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def library_of(array: Array) -> Any:
    """`numpy` or `torch`, for the functions that the two spell alike."""
    return np if isinstance(array, np.ndarray) else torch


def cast(name: str, array: Array, dtype: np.dtype, beside: Array) -> Array:
    """`array` as a contiguous column of `dtype`, on the device of `beside`."""
    if not isinstance(array, np.ndarray):
        if not isinstance(beside, np.ndarray):
            return array.to(beside.device, _TORCH_TYPES[dtype]).contiguous()
        array = as_array(name, array.cpu())
    if array.dtype is not dtype or not array.flags.carray:
        if array.dtype.kind not in "fiub":
            raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
        array = array.astype(dtype, order="C")
    return array if isinstance(beside, np.ndarray) else torch.from_numpy(array).to(beside.device)


def real_type(first: Any, second: Any) -> np.dtype:
    """float64 if either is an array or a tensor of float64, else float32."""
    for values in (first, second):
        dtype = getattr(values, "dtype", None)
        if dtype is torch.float64 or (isinstance(dtype, np.dtype) and dtype.char == "d"):
            return _FLOAT64
    return _FLOAT32


def as_corners(name: str, boxes: Array, box_format: str) -> Array:
    """Checks the last axis of floating-point boxes, and converts upright formats to xyxy."""
    columns = 5 if box_format == "rotated" else 4
    if boxes.ndim == 0 or boxes.shape[-1] != columns:
        if boxes.shape != (0,):
            raise ValueError(_shape_advice(name, tuple(boxes.shape), columns))
        boxes = boxes.reshape(0, columns)
    if box_format in ("xyxy", "rotated"):
        return boxes
    place, size = boxes[..., :2], boxes[..., 2:]
    if box_format == "xywh":
        return library_of(boxes).concatenate((place, place + size), -1)
    if box_format == "cxcywh":
        return library_of(boxes).concatenate((place - size / 2, place + size / 2), -1)
    raise ValueError(f"box_format must be one of {get_args(BoxFormat)}, not {box_format!r}")


def _shape_advice(name: str, shape: tuple[int, ...], columns: int) -> str:
    problem = f"{name} must have {columns} columns, but its shape is {shape}"
    if shape[-1:] != (5,):
        return problem
    return (
        f"{problem}. For a rotated box (cx, cy, w, h, angle) pass box_format='rotated'; "
        f"for a trailing score pass {name}[:, :4] and {name}[:, 4] apart"
    )


def boxes_and_scores(boxes: Any, scores: Any, box_format: str) -> tuple[Array, Array]:
    """(N, 4) or (N, 5) boxes and (N,) scores, in one floating-point type on the boxes' device."""
    given = boxes, scores
    boxes, scores = as_array("boxes", boxes), as_array("scores", scores)
    if (
        boxes.dtype is scores.dtype is _FLOAT32
        and box_format == "xyxy"
        and scores.ndim == 1
        and boxes.shape == (scores.size, 4)
        and scores.size <= NO_LIMIT
        and boxes.flags.carray
        and scores.flags.carray
    ):
        return boxes, scores  # the usual case, in a third of the time
    dtype = real_type(*given)
    boxes = as_corners("boxes", cast("boxes", boxes, dtype, boxes), box_format)
    if boxes.ndim != 2 or boxes.shape[0] > NO_LIMIT:
        raise ValueError(
            f"boxes must be a table of at most {NO_LIMIT:,} rows, not of shape {tuple(boxes.shape)}"
        )
    return boxes, cast("scores", _one_per_box("scores", scores, boxes), dtype, boxes)


def integers(name: str, values: Any, boxes: Array) -> Array:
    """One int64 per box, or None for None."""
    if values is None:
        return None
    values = _one_per_box(name, as_array(name, values), boxes)
    if values.dtype is _INT64 and values.flags.carray and isinstance(boxes, np.ndarray):
        return values
    if _may_not_fit(values):
        is_whole = (values % 1 == 0) & (abs(values / 2.0**15) < 2.0**48)
        if not is_whole.all():
            refuse_rows(name, "must be whole numbers that fit int64", values, ~is_whole)
    return cast(name, values, _INT64, boxes)


def _may_not_fit(values: Array) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype.kind == "f" or values.dtype == np.uint64
    return values.is_floating_point()


def _one_per_box(name: str, values: Array, boxes: Array) -> Array:
    if values.ndim != 1 or len(values) != len(boxes):
        raise ValueError(
            f"{name} must have one value for each of the {len(boxes)} boxes, "
            f"but its shape is {tuple(values.shape)}"
        )
    return values


def refuse_rows(name: str, demand: str, values: Array, is_bad: Array) -> None:
    """Raises a ValueError that shows the first bad row and lists the next, if there is any."""
    rows = np.argwhere(on_host(is_bad))
    if len(rows) == 0:
        return
    shown = [str(row[0] if len(row) == 1 else tuple(row)) for row in rows[:6].tolist()]
    message = f"{name} {demand}, but row {shown[0]} is {on_host(values)[tuple(rows[0])]}"
    if len(rows) > 1:
        message += f" (also row {', '.join(shown[1:])}; {len(rows)} in all)"
    raise ValueError(message)


def join(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else library_of(arrays[0]).concatenate(arrays)


def row_numbers(beside: Array) -> Array:
    if isinstance(beside, np.ndarray):
        return np.arange(len(beside), dtype=_INT64)
    return torch.arange(len(beside), device=beside.device)


def part_numbers(lengths: Sequence[int], beside: Array) -> Array:
    """For each row of joined parts of these lengths, the number of the part it came from."""
    if isinstance(beside, np.ndarray):
        return np.arange(len(lengths), dtype=_INT64).repeat(lengths)
    device = beside.device
    return torch.cat([torch.full((n,), part, device=device) for part, n in enumerate(lengths)])


def extremes(values: Array) -> tuple[int, int]:
    """The lowest and the highest of some integers, or zeros if there are none."""
    if len(values) == 0:
        return 0, 0
    if isinstance(values, np.ndarray):
        return int(values.min()), int(values.max())
    low, high = torch.stack(values.aminmax()).tolist()
    return low, high
