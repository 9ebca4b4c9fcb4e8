"""How adapters pick candidates from a detector's dense scores, on any device.

NaN counts as over every threshold, so that `Postprocessor` sees it, drops it and warns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from boxmeld import columns
from boxmeld.kernels.cpu import scanning
from boxmeld.kernels.cpu.jit import compiled
from boxmeld.kernels.plan import Array


class Picked(NamedTuple):
    """Columns (see `boxmeld.columns`), by image, then by anchor, then by class."""

    boxes: Array  # the head's first four channels
    scores: Array
    labels: Array
    image_ids: Array  # None for a single image
    anchors: Array

    def take(self, rows: Array) -> "Picked":
        return Picked(*(None if column is None else column[rows] for column in self))


def positions_over(scores: torch.Tensor, threshold: float) -> torch.Tensor:
    """The ascending positions in the flattened `scores` that are > `threshold`."""
    scores = scores.detach()
    if not _suits_kernel(scores):
        return (scores.reshape(-1) <= threshold).logical_not_().nonzero()[:, 0]
    # One pyramid level of a batch is contiguous image by image, and too large to copy.
    blocks = scores if scores.ndim > 2 and len(scores) > 1 else [scores]
    kernel, parts = compiled(scanning.scan), []
    for number, block in enumerate(blocks):
        flat = block.contiguous().numpy().reshape(-1)
        parts.append(kernel(flat, float(threshold)) + number * len(flat))
    return torch.from_numpy(columns.join(parts))


def pick_from_head(
    head: torch.Tensor,
    classes: int,
    threshold: float,
    multi_label: bool,
    limit: int,
    *,
    to_corners: bool = False,
    only: Sequence[int] | int | None = None,
) -> Picked:
    """The scores > `threshold` in a (images, 4 + classes + extra, anchors) head.

    Without `multi_label`, an anchor gives its best class only. Each image keeps its best `limit`
    among the classes in `only`. With `to_corners`, boxes go from cxcywh to xyxy.
    """
    is_worth_a_copy = multi_label or head.stride(2) == 1  # some exports come transposed
    pick = _pick_with_kernel if _suits_kernel(head) and is_worth_a_copy else _pick_with_torch
    picked = pick(head.detach(), classes, float(threshold), bool(multi_label), to_corners)
    if only is not None:
        wanted = columns.cast("classes", np.ravel(only), np.dtype("int64"), picked.labels)
        picked = picked.take((picked.labels[:, None] == wanted).any(1))
    if len(picked.scores) > limit:
        picked = picked.take(strongest(picked.scores, limit, picked.image_ids))
    return picked


def _pick_with_kernel(
    head: torch.Tensor, classes: int, threshold: float, multi_label: bool, to_corners: bool
) -> Picked:
    kernel, images = compiled(scanning.scan_head), head.contiguous().numpy()
    settings = classes, threshold, multi_label, to_corners
    if len(images) == 1:
        boxes, scores, labels, anchors = kernel(images[0], *settings)
        return Picked(boxes, scores, labels, None, anchors)
    parts = [kernel(image, *settings) for image in images]
    boxes, scores, labels, anchors = map(columns.join, zip(*parts, strict=True))
    image_ids = columns.part_numbers([len(part[1]) for part in parts], scores)
    return Picked(boxes, scores, labels, image_ids, anchors)


def _pick_with_torch(
    head: torch.Tensor, classes: int, threshold: float, multi_label: bool, to_corners: bool
) -> Picked:
    dense = head[:, 4 : 4 + classes]
    if multi_label:
        image_ids, anchors, labels = (~(dense.mT <= threshold)).nonzero(as_tuple=True)
    else:
        image_ids, anchors = (~(dense.amax(1) <= threshold)).nonzero(as_tuple=True)
        labels = dense[image_ids, :, anchors].argmax(1)
    boxes, scores = head[image_ids, :4, anchors], dense[image_ids, labels, anchors]
    if to_corners:  # in the head's precision, so that half boxes round as in the framework
        boxes = columns.as_corners("head", boxes, "cxcywh")
    boxes, scores, labels, image_ids, anchors = (
        columns.as_array("head", column.contiguous())
        for column in (boxes, scores, labels, image_ids, anchors)
    )
    return Picked(boxes, scores, labels, image_ids if len(head) > 1 else None, anchors)


def strongest(scores: Array, limit: int, groups: Array = None) -> Array:
    """The ascending rows of each group's `limit` best scores. Groups must be in order."""
    if isinstance(scores, np.ndarray):
        return _strongest_by_partition(scores, limit, groups)
    if scores.is_cpu:
        values = columns.on_host(columns.as_array("scores", scores))
        groups = None if groups is None else groups.numpy()
        return torch.from_numpy(_strongest_by_partition(values, limit, groups))
    return best_first(scores, limit, groups).sort().values


def _strongest_by_partition(scores: np.ndarray, limit: int, groups: Array) -> np.ndarray:
    edges = np.array([0, len(scores)])
    if groups is not None:
        edges = np.insert(edges, 1, np.flatnonzero(groups[1:] != groups[:-1]) + 1)
    is_kept = np.full(len(scores), limit > 0)
    for group in np.flatnonzero(np.diff(edges) > limit) if limit else ():
        rows = slice(edges[group], edges[group + 1])
        rivals = np.fmin(scores[rows], np.inf)  # NaN becomes infinity
        lowest = np.partition(rivals, -limit)[-limit]
        wins = rivals > lowest
        wins[np.flatnonzero(rivals == lowest)[: limit - np.count_nonzero(wins)]] = True
        is_kept[rows] = wins
    return np.flatnonzero(is_kept)


def best_first(scores: Array, limit: int, groups: Array) -> Array:
    """The rows of each group's `limit` best scores: by group, then by descending score."""
    if isinstance(scores, np.ndarray):
        order = np.lexsort((-scores,) if groups is None else (-scores, groups))
    else:
        order = scores.argsort(descending=True, stable=True)
        order = order if groups is None else order[groups[order].argsort(stable=True)]
    return order[:limit] if groups is None else order[places_in_group(groups[order]) < limit]


def places_in_group(groups: Array) -> Array:
    """Each row's number within its group. Groups must be in order."""
    return columns.row_numbers(groups) - columns.library_of(groups).searchsorted(groups, groups)


def _suits_kernel(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype is torch.float32
