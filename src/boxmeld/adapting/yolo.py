"""The candidates in a YOLO head's raw output, for the Ultralytics adapter and for `from_yolo`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from msgspec.structs import replace

from boxmeld.adapting import candidates
from boxmeld.core import arrays
from boxmeld.core.arrays import FLOAT32
from boxmeld.core.columns import Columns
from boxmeld.core.detections import Detections, table_of
from boxmeld.core.eager import eager
from boxmeld.core.errors import InputError
from boxmeld.core.geometry import ROTATED, UPRIGHT, from_format
from boxmeld.core.settings import as_choice, as_count, as_share
from boxmeld.core.types import Array, ArrayLike, Integers
from boxmeld.kernels.cpu import picking

if TYPE_CHECKING:
    from torch import Tensor

MAX_CANDIDATES = 30_000  # per image, as in Ultralytics, so that NMS() gives its results

Picked = tuple[Array, Array, Integers, Integers, Integers | None]  # ..., anchors, image ids


@eager
def from_yolo(
    raw: ArrayLike,
    conf: float = 0.25,
    *,
    multi_label: bool = False,
    class_count: int | None = None,
    box_format: Literal["xyxy", "rotated"] = "xyxy",
) -> Detections:
    """The candidates in the output of a YOLO head (v8 and later), for any method to merge.

    Args:
        raw: (images, 4 + classes + extra, anchors), an array or a tensor. Boxes are cx, cy, w, h.
        conf: Candidates need a score above it. Each image keeps its best 30,000.
        multi_label: Take every class of an anchor that is above `conf`, not just its best.
        class_count: The number of classes, for a segment or pose head, which has extra channels.
        box_format: "rotated" for an OBB head, whose last channel is the angle.

    Returns:
        A float32 table in the network's pixels, with image ids from 0. The field "anchor" has
        each box's place in the head, and "extra" its extra channels, if there are any.

    Raises:
        InputError: If `raw` is transposed, holds finished boxes, or has scores above 1.

    Example:
        >>> raw = np.array([[[5, 50], [5, 50], [4, 4], [4, 4], [0.9, 0.1]]], np.float32)
        >>> from_yolo(raw).boxes
        array([[3., 3., 7., 7.]], dtype=float32)
    """
    is_rotated = as_choice(Literal["xyxy", "rotated"])("box_format", box_format) == "rotated"
    head = raw if arrays.is_tensor(raw) else arrays.as_array("raw", raw)
    if head.ndim != 3 or head.shape[1] < 5 + is_rotated:
        shape = tuple(head.shape)
        raise InputError(f"raw must be (images, 4 + classes, anchors), but its shape is {shape}")
    most = head.shape[1] - 4 - is_rotated
    classes = most if class_count is None else as_count("class_count", class_count)
    if classes > most:
        raise InputError(f"class_count is {classes}, but raw has room for {most} classes")
    if len(head) == 0:
        head = arrays.library_of(head).zeros((1, head.shape[1], 0))

    rows = pick(head, classes, as_share("conf", conf), multi_label, is_rotated)
    if len(rows) and (highest := float(rows.scores.max())) > 1:
        raise InputError(
            f"raw of shape {tuple(head.shape)} has a score of {highest:g} in its channels 4 to "
            f"{3 + classes}. For a segment, pose or OBB head pass class_count or box_format; if "
            "anchors come before channels, transpose it; finished boxes go into Detections"
        )
    fields = dict(rows.fields)
    if classes < most:
        extra = channels_at(head[:, 4 + classes : 4 + most], rows)
        fields["extra"] = arrays.cast("raw", extra, FLOAT32, extra)
    fields = {name: rows.public(column) for name, column in fields.items()}
    return table_of(replace(rows, image_ids=rows.or_zeros(rows.image_ids), fields=fields))


def pick(
    head: Any,
    classes: int,
    threshold: float,
    multi_label: bool,
    is_rotated: bool = False,
    only: Sequence[int] | int | None = None,
    limit: int = MAX_CANDIDATES,
) -> Columns:
    """The scores > `threshold`: by image, anchor and class, with the field "anchor".

    Each image keeps its best `limit` among the classes in `only`. One image has no image ids.
    """
    is_tensor = not isinstance(head, np.ndarray)
    settings = classes, float(threshold), bool(multi_label), not is_rotated
    if not is_tensor:
        picked = _pick_with_kernel(arrays.cast("raw", head, FLOAT32, head), *settings)
    elif candidates.suits_kernel(head) and (multi_label or head.stride(2) == 1):
        picked = _pick_with_kernel(arrays.as_array("raw", head.contiguous()), *settings)
    else:  # which also spares the copy of an export that comes transposed
        picked = _pick_with_torch(head.detach(), *settings)
    boxes, scores, labels, anchors, image_ids = picked
    rows = Columns(boxes, scores, labels, image_ids, UPRIGHT, is_tensor, {"anchor": anchors})
    if only is not None:
        wanted = arrays.cast("classes", np.ravel(only), arrays.INT64, labels)
        rows = rows.take((labels[:, None] == wanted).any(1))
    if len(rows) > limit:
        rows = rows.take(candidates.strongest(rows.scores, limit, rows.image_ids))
    if is_rotated:
        boxes = arrays.side_by_side(rows.boxes, channels_at(head[:, -1:], rows))
        rows = replace(rows, boxes=boxes, geometry=ROTATED)
    return rows


def channels_at(channels: Array, rows: Columns) -> Array:
    """(N, k): what (images, k, anchors) of a head holds at each row's anchor."""
    channels, anchors = arrays.as_array("raw", channels), rows.fields["anchor"]
    if rows.image_ids is None:  # NumPy and torch order the axes of [0, :, anchors] differently
        return channels[0].T[anchors]
    return channels[rows.image_ids, :, anchors]


def _pick_with_kernel(
    head: Array, classes: int, threshold: float, multi_label: bool, to_corners: bool
) -> Picked:
    if len(head) == 1:
        return *picking.pick(head[0], classes, threshold, multi_label, to_corners), None
    images = range(len(head))
    parts = [picking.pick(head[n], classes, threshold, multi_label, to_corners) for n in images]
    boxes, scores, labels, anchors = map(arrays.join, zip(*parts, strict=True))
    return boxes, scores, labels, anchors, arrays.part_numbers([len(p[1]) for p in parts], scores)


def _pick_with_torch(
    head: "Tensor", classes: int, threshold: float, multi_label: bool, to_corners: bool
) -> Picked:
    dense = head[:, 4 : 4 + classes]
    if multi_label:
        image_ids, anchors, labels = (~(dense.mT <= threshold)).nonzero(as_tuple=True)
    else:
        image_ids, anchors = (~(dense.amax(1) <= threshold)).nonzero(as_tuple=True)
        labels = dense[image_ids, :, anchors].argmax(1)
    boxes, scores = head[image_ids, :4, anchors], dense[image_ids, labels, anchors]
    if to_corners:  # in the head's precision, so that half boxes round as in the framework
        boxes = arrays.as_tensor(from_format(boxes, "cxcywh"))
    tensors = boxes.float(), scores.float(), labels, anchors, image_ids
    a, b, c, d, ids = (arrays.as_array("raw", column.contiguous()) for column in tensors)
    return a, b, c, d, ids if len(head) > 1 else None
