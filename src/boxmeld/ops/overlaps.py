"""Overlaps of all pairs, or row by row."""

import math
from typing import Any, Literal, get_args

import numpy as np
import psutil
import torch

from boxmeld import columns
from boxmeld.columns import BoxFormat
from boxmeld.eager import eager
from boxmeld.faults import refuse_bad_boxes
from boxmeld.kernels import dispatch, formulas
from boxmeld.kernels.plan import LARGEST_COORDINATE, Array

AnyOverlap = Literal["iou", "ios", "giou", "diou", "ciou", "probiou"]

_KINDS = {name: getattr(formulas, name.upper()) for name in get_args(AnyOverlap)}
_ALWAYS_FITS = 2**26  # numbers; under this, asking how much memory there is costs too much


@eager
def box_iou(
    boxes1: Any, boxes2: Any, overlap: AnyOverlap = "iou", *, box_format: BoxFormat = "xyxy"
) -> Array:
    """The overlap of every pair: (..., N, 4) and (..., M, 4) give (..., N, M).

    Leading dimensions broadcast, and rotated boxes have 5 columns. An empty union has overlap 0.
    Gradients flow if an input requires them. A result that cannot fit raises MemoryError.
    """
    kind, a, b = _prepare(boxes1, boxes2, overlap, box_format)
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError("boxes1 and boxes2 must be tables of boxes; write one box as [box]")
    batch = _broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-2])
    _check_fits(shape, a)
    if _is_differentiable(a):
        return _with_gradients(kind, a, b, a[..., :, None, :], b[..., None, :, :])
    result = _run(kind, a, b, _flatten(a, batch, kept=2), _flatten(b, batch, kept=2))
    return _like(boxes1, boxes2, result.reshape(shape))


@eager
def paired_iou(
    boxes1: Any, boxes2: Any, overlap: AnyOverlap = "iou", *, box_format: BoxFormat = "xyxy"
) -> Array:
    """As `box_iou`, row by row: (..., 4) and (..., 4) broadcast, and give (...)."""
    kind, a, b = _prepare(boxes1, boxes2, overlap, box_format)
    shape = _broadcast(a.shape[:-1], b.shape[:-1])
    _check_fits((*shape, 2 * a.shape[-1] + 1), a)  # broadcast inputs are written out
    if _is_differentiable(a):
        return _with_gradients(kind, a, b, a, b)
    result = _run(kind, a, b, _flatten(a, shape, kept=1), _flatten(b, shape, kept=1))
    return _like(boxes1, boxes2, result.reshape(shape))


def _prepare(boxes1: Any, boxes2: Any, overlap: str, box_format: str) -> tuple[int, Array, Array]:
    if overlap not in _KINDS:
        raise ValueError(f"overlap must be one of {tuple(_KINDS)}, not {overlap!r}")
    dtype = columns.real_type(boxes1, boxes2)
    a, b = columns.as_array("boxes1", boxes1), columns.as_array("boxes2", boxes2)
    beside = b if isinstance(a, np.ndarray) else a
    a, b = columns.cast("boxes1", a, dtype, beside), columns.cast("boxes2", b, dtype, beside)
    if (_is_differentiable(boxes1) or _is_differentiable(boxes2)) and torch.is_grad_enabled():
        a, b = _tracked(boxes1, a), _tracked(boxes2, b)
    a, b = columns.as_corners("boxes1", a, box_format), columns.as_corners("boxes2", b, box_format)
    return _KINDS[overlap], a, b


def _is_differentiable(boxes: Any) -> bool:
    return getattr(boxes, "requires_grad", False)


def _tracked(given: Any, column: Array) -> torch.Tensor:
    tensor = columns.as_tensor(column)
    return given.to(tensor) if _is_differentiable(given) else tensor.detach().requires_grad_()


def _broadcast(shape1: tuple[int, ...], shape2: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return tuple(shape1) if shape1 == shape2 else np.broadcast_shapes(shape1, shape2)
    except ValueError as error:
        shapes = f"{tuple(shape1)} and {tuple(shape2)}"
        raise ValueError(f"the leading sizes of boxes1 and boxes2, {shapes}, differ") from error


def _check_fits(shape: tuple[int, ...], boxes: Array) -> None:
    """Linux grants almost any allocation and then kills the process; a GPU refuses by itself."""
    if math.prod(shape) > _ALWAYS_FITS and (isinstance(boxes, np.ndarray) or boxes.is_cpu):
        needed, free = math.prod(shape) * boxes.itemsize, psutil.virtual_memory().available
        if needed > free:
            raise MemoryError(
                f"these overlaps need {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB "
                "is available: pass boxes1 in slices"
            )


def _flatten(boxes: Array, leading: tuple[int, ...], kept: int) -> Array:
    """Broadcasts all but the last `kept` dimensions to `leading`, and makes them one."""
    last = boxes.shape[-kept:]
    if boxes.shape[:-kept] != leading:
        repeated = columns.as_tensor(boxes).expand(*leading, *last).contiguous()
        boxes = columns.as_array("boxes", repeated)
    return boxes.reshape(math.prod(leading), *last)


def _run(kind: int, a: Array, b: Array, flat_a: Array, flat_b: Array) -> Array:
    result, faults = dispatch.overlap(kind, flat_a, flat_b)
    if faults:
        _refuse(a, b)
    return result


def _with_gradients(
    kind: int, a: torch.Tensor, b: torch.Tensor, spread_a: torch.Tensor, spread_b: torch.Tensor
) -> torch.Tensor:
    dispatch.check_geometry(kind, a)
    if not (_is_sound(a) & _is_sound(b)):
        _refuse(a.detach(), b.detach())
    dtype = torch.float64 if a.shape[-1] == 5 else a.dtype
    shape_a, shape_b = (
        formulas.shape_of(x.to(dtype).unbind(-1), 1.0) for x in (spread_a, spread_b)
    )
    gap = formulas.slant(shape_a) - formulas.slant(shape_b) if kind == formulas.CIOU else None
    return formulas.any_overlap(kind, shape_a, shape_b, gap).to(a.dtype)


def _is_sound(boxes: torch.Tensor) -> torch.Tensor:
    box = boxes.detach().unbind(-1)
    is_usable = formulas.is_usable(box, LARGEST_COORDINATE[boxes.itemsize])
    return (is_usable & ~formulas.is_swapped(box)).all()


def _refuse(a: Array, b: Array) -> None:
    refuse_bad_boxes("boxes1", a if a.ndim > 1 else a[None])
    refuse_bad_boxes("boxes2", b if b.ndim > 1 else b[None])


def _like(boxes1: Any, boxes2: Any, result: Array) -> Array:
    wants_tensor = isinstance(boxes1, torch.Tensor) or isinstance(boxes2, torch.Tensor)
    return columns.as_tensor(result) if wants_tensor else result
