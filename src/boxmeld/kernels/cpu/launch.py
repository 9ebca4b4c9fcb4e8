"""Runs the CPU kernels on NumPy arrays, which must be contiguous, aligned and writable."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch

from boxmeld.kernels.cpu import images, overlaps
from boxmeld.kernels.cpu.jit import compiled
from boxmeld.kernels.cpu.lanes import WIDTH
from boxmeld.kernels.plan import LARGEST_COORDINATE, Candidates, Merged, Plan, matching_for

_ABSENT = np.empty(0, np.int64)
_ROWS_PER_THREAD = 8_000  # fewer are done before a thread has started


@cache
def _box_like(dtype: np.dtype, columns: int) -> tuple[Any, ...]:
    """A tuple of a box's type, from which kernels take their geometry as they compile."""
    return (dtype.type(0),) * columns


@lru_cache(maxsize=1024)
def _prepare(plan: Plan, weights: tuple[float, ...], dtype: np.dtype, columns: int) -> Any:
    variant = (dtype, columns, plan.decay is None, plan.fusion is None)
    settings = (
        _box_like(dtype, columns),
        matching_for(plan, dtype.itemsize),
        plan.decay,
        plan.fusion,
        plan.decay is None or None,
    )
    return compiled(images.merge_images, *variant), np.array(weights, dtype), settings


def merge(plan: Plan, candidates: Candidates, limit: int, with_leaders: bool = False) -> Merged:
    boxes, scores, labels, image_ids, sources, weights = candidates
    kernel, weights, settings = _prepare(plan, weights, boxes.dtype, boxes.shape[1])
    rows = np.arange(len(boxes), dtype=np.uint32)
    leaders = np.full(len(rows), -1, np.int64) if with_leaders else _ABSENT
    labels = _ABSENT if labels is None else labels
    sources = _ABSENT if sources is None else sources
    if image_ids is None:
        columns = boxes, scores, labels, _ABSENT, sources, weights
        return Merged._make((*kernel(*columns, rows, leaders, *settings, limit), leaders))

    compiled(images.order_by_image)(image_ids, rows)
    run = partial(kernel, boxes, scores, labels, image_ids, sources, weights)
    threads = min(torch.get_num_threads(), len(rows) // _ROWS_PER_THREAD)
    if threads < 2:
        return Merged._make((*run(rows, leaders, *settings, limit), leaders))

    sorted_ids = image_ids[rows]
    cuts = np.unique(sorted_ids.searchsorted(sorted_ids[:: len(rows) // (4 * threads)]))
    with ThreadPoolExecutor(threads) as pool:  # one per call, as a pool does not survive a fork
        parts = pool.map(
            lambda part: run(part, leaders, *settings, limit), np.split(rows, cuts[1:])
        )
        indices, scores, boxes, faults = zip(*parts, strict=True)
    joined = np.concatenate(indices), np.concatenate(scores), np.concatenate(boxes)
    return Merged(*joined, int(np.bitwise_or.reduce(faults)), leaders)


def overlap(
    kind: int, boxes1: np.ndarray, boxes2: np.ndarray, out_type: np.dtype
) -> tuple[np.ndarray, int]:
    is_matrix = boxes1.ndim == 3
    size = len(boxes1) * (boxes1.shape[1] * boxes2.shape[1] if is_matrix else 1)
    dtype, columns = boxes1.dtype, boxes1.shape[-1]
    out = np.empty(size + WIDTH, out_type)
    function = overlaps.overlap_matrix if is_matrix else overlaps.overlap_pairs
    faults = compiled(function, dtype, columns, out_type)(
        boxes1, boxes2, out, _box_like(dtype, columns), kind, LARGEST_COORDINATE[dtype.itemsize]
    )
    return out[:size], faults
