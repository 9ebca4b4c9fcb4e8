"""Picks candidates from a detector's dense scores, on any device.

NaN counts as over every threshold, so that a method sees it, and refuses it or warns.
"""

from typing import TYPE_CHECKING

import numpy as np

from boxmeld.core import arrays
from boxmeld.core.types import Integers, SameKind, Scores
from boxmeld.kernels.cpu import picking

if TYPE_CHECKING:
    from torch import Tensor


def positions_over(scores: "Tensor", threshold: float) -> "Tensor":
    """The ascending positions in the flattened `scores` that are > `threshold`."""
    scores = scores.detach()
    if not suits_kernel(scores):
        return (scores.reshape(-1) <= threshold).logical_not_().nonzero()[:, 0]
    # One pyramid level of a batch is contiguous image by image, and too large to copy.
    blocks = scores if scores.ndim > 2 and len(scores) > 1 else [scores]
    parts = []
    for number, block in enumerate(blocks):
        flat = block.contiguous().numpy().reshape(-1)
        parts.append(picking.positions_over(flat, float(threshold)) + number * len(flat))
    return arrays.as_tensor(arrays.join(parts))


def suits_kernel(tensor: "Tensor") -> bool:
    return tensor.is_cpu and tensor.dtype is arrays.import_torch().float32


def strongest(scores: Scores, limit: int, groups: Integers | None = None) -> SameKind:
    """The ascending rows of each group's `limit` best scores. Groups must be in order."""
    if arrays.device_of(scores) != "cpu":
        return arrays.as_tensor(arrays.best_first(scores, limit, groups)).sort().values
    values, edges = arrays.on_host(scores), np.array([0, len(scores)])
    if groups is not None:
        edges = np.insert(edges, 1, np.flatnonzero(np.diff(arrays.on_host(groups))) + 1)
    is_kept = np.full(len(values), limit > 0)
    for group in np.flatnonzero(np.diff(edges) > limit) if limit else ():
        rows = slice(edges[group], edges[group + 1])
        rivals = np.fmin(values[rows], np.inf)  # NaN becomes infinity
        lowest = np.partition(rivals, -limit)[-limit]
        wins = rivals > lowest
        wins[np.flatnonzero(rivals == lowest)[: limit - np.count_nonzero(wins)]] = True
        is_kept[rows] = wins
    return arrays.placed(np.flatnonzero(is_kept), scores)
