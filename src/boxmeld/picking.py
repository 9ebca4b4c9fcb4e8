"""How adapters pick candidates from a detector's dense scores, on any device.

NaN counts as over every threshold, so that `Postprocessor` sees it, drops it and warns.
"""

from typing import NamedTuple

import numpy as np
import torch

from boxmeld import columns
from boxmeld.kernels.cpu import scanning
from boxmeld.kernels.cpu.jit import compiled
from boxmeld.kernels.plan import Array


class Picked(NamedTuple):
    """Columns (see `boxmeld.columns`), by image, then by anchor, then by class."""

    boxes: Array  # the head's first four channels, as they are
    scores: Array
    labels: Array
    image_ids: Array  # None for a single image
    anchors: Array

    def take(self, rows: Array) -> "Picked":
        return Picked(*(None if column is None else column[rows] for column in self))


def positions_over(scores: torch.Tensor, threshold: float) -> torch.Tensor:
    """The ascending positions in the flattened `scores` that are > `threshold`."""
    flat = scores.detach().reshape(-1)
    if _suits_kernel(flat):
        kernel = compiled(scanning.scan)
        return torch.from_numpy(kernel(flat.contiguous().numpy(), float(threshold)))
    return (flat <= threshold).logical_not_().nonzero()[:, 0]


def pick_from_head(
    head: torch.Tensor, classes: int, threshold: float, multi_label: bool, limit: int
) -> Picked:
    """The scores > `threshold` in a (images, 4 + classes + extra, anchors) head.

    Without `multi_label`, an anchor gives its best class only. Each image keeps its best `limit`.
    """
    head = head.detach()
    if _suits_kernel(head):
        kernel, settings = compiled(scanning.scan_head), (classes, float(threshold), multi_label)
        parts = [kernel(image, *settings) for image in head.contiguous().numpy()]
        boxes, scores, labels, anchors = map(columns.join, zip(*parts, strict=True))
        image_ids = None
        if len(parts) > 1:
            image_ids = columns.part_numbers([len(part[1]) for part in parts], scores)
    else:
        dense = head[:, 4 : 4 + classes]
        if multi_label:
            image_ids, anchors, labels = (~(dense.mT <= threshold)).nonzero(as_tuple=True)
        else:
            best, best_labels = dense.max(1)
            image_ids, anchors = (~(best <= threshold)).nonzero(as_tuple=True)
            labels = best_labels[image_ids, anchors]
        boxes, scores = head[image_ids, :4, anchors], dense[image_ids, labels, anchors]
        boxes, scores, labels, image_ids, anchors = (
            columns.as_array("head", column.contiguous())
            for column in (boxes, scores, labels, image_ids, anchors)
        )
    picked = Picked(boxes, scores, labels, image_ids, anchors)
    return picked if len(scores) <= limit else picked.take(strongest(scores, limit, image_ids))


def strongest(scores: Array, limit: int, groups: Array = None) -> Array:
    """The ascending rows of each group's `limit` best scores. Groups must be in order."""
    is_array = isinstance(scores, np.ndarray)
    scores = columns.as_tensor(scores)
    order = scores.argsort(descending=True, stable=True)
    if groups is None:
        rows = order[:limit]
    else:
        groups = columns.as_tensor(groups)
        ranks = columns.row_numbers(groups) - torch.searchsorted(groups, groups)
        rows = order[groups[order].argsort(stable=True)][ranks < limit]
    rows = rows.sort().values
    return rows.numpy() if is_array else rows


def _suits_kernel(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype is torch.float32
