"""Flat functions on tensors or arrays. Tensors give tensors on their device; all else, arrays."""

from boxmeld.ops.merging import (
    Fused,
    batched_nms,
    nms,
    non_maximum_weighted,
    soft_nms,
    weighted_boxes_fusion,
)
from boxmeld.ops.overlaps import box_iou, paired_iou

__all__ = [
    "Fused",
    "batched_nms",
    "box_iou",
    "nms",
    "non_maximum_weighted",
    "paired_iou",
    "soft_nms",
    "weighted_boxes_fusion",
]
