"""Says which rows are at fault. Kernels only report that some are, which keeps good input fast."""

import numpy as np

from boxmeld.columns import on_host, refuse_rows
from boxmeld.kernels.plan import LARGEST_COORDINATE, NEGATIVE_SCORE, Array


def refuse_bad_boxes(name: str, boxes: Array) -> None:
    boxes = on_host(boxes)
    refuse_rows(name, "must be finite", boxes, ~np.isfinite(boxes).all(-1))
    largest = LARGEST_COORDINATE[boxes.itemsize]
    is_huge = (abs(boxes) >= np.float64(largest)).any(-1)
    refuse_rows(name, f"must stay under {largest:g} in {boxes.dtype}", boxes, is_huge)
    if boxes.shape[-1] == 5:
        refuse_rows(name, "must not have a negative size", boxes, (boxes[..., 2:4] < 0).any(-1))
    else:
        refuse_swapped_corners(name, boxes)


def refuse_swapped_corners(name: str, boxes: Array) -> None:
    is_swapped = (boxes[..., 2:] < boxes[..., :2]).any(-1)
    refuse_rows(name, "must have x1 <= x2 and y1 <= y2 (are these xywh?)", boxes, is_swapped)


def refuse_bad_rows(boxes: Array, scores: Array, faults: int, owner: str = "") -> None:
    """`owner` starts the message, where there are several sources."""
    refuse_bad_boxes(f"{owner}boxes", boxes)
    scores = on_host(scores)
    refuse_rows(f"{owner}scores", "must be finite", scores, ~np.isfinite(scores))
    if faults & NEGATIVE_SCORE:
        demand = "must not be negative for this method (are these logits?)"
        refuse_rows(f"{owner}scores", demand, scores, scores < 0)
