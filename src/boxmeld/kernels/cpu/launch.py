"""Runs the CPU kernels on NumPy arrays, which must be contiguous, aligned and writable."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from boxmeld.kernels.cpu import images, overlaps
from boxmeld.kernels.cpu.jit import compiled
from boxmeld.kernels.cpu.lanes import WIDTH
from boxmeld.kernels.plan import LARGEST_COORDINATE, Candidates, Merged, Plan, matching_for

_ABSENT = np.empty(0, np.int64)
_FIRST_ROWS = np.arange(1024, dtype=np.uint32)
_ROWS_PER_THREAD = 8_000  # fewer are done before a thread has started


@cache
def _box_like(dtype: np.dtype, columns: int) -> tuple[Any, ...]:
    """A tuple of a box's type, from which kernels take their geometry as they compile."""
    return (dtype.type(0),) * columns


@lru_cache(maxsize=1024)
def _prepare(plan: Plan, weights: tuple[float, ...], dtype: np.dtype, columns: int) -> Any:
    decay, fusion = plan.decay and tuple(plan.decay), plan.fusion and tuple(plan.fusion)
    algorithm = None if decay or fusion else True, decay, fusion
    kernel = compiled(images.merge_images, dtype, columns, decay is None, fusion is None)
    settings = _box_like(dtype, columns), tuple(matching_for(plan, dtype.itemsize)), *algorithm
    return kernel, np.array(weights, dtype), settings


def merge(plan: Plan, candidates: Candidates, limit: int, with_leaders: bool = False) -> Merged:
    boxes, scores, labels, image_ids, sources, weights = candidates
    size, width = boxes.shape
    kernel, weights, settings = _prepare(plan, weights, boxes.dtype, width)
    columns = (
        boxes,
        scores,
        _ABSENT if labels is None else labels,
        _ABSENT if image_ids is None else image_ids,
        _ABSENT if sources is None else sources,
        weights,
    )
    can_share = image_ids is None and size <= len(_FIRST_ROWS)  # only images need sorting
    rows = _FIRST_ROWS[:size] if can_share else np.arange(size, dtype=np.uint32)
    leaders = np.empty(size, np.int64) if with_leaders else _ABSENT
    threads = 1
    if image_ids is not None:
        compiled(images.order_by_image)(image_ids, rows)
        threads = min(torch.get_num_threads(), size // _ROWS_PER_THREAD)
    if threads < 2:
        indices, scores, boxes, faults = kernel(columns, rows, leaders, *settings, limit)
        return Merged(indices, scores, boxes, faults, leaders)

    sorted_ids = image_ids[rows]
    cuts = np.unique(sorted_ids.searchsorted(sorted_ids[:: size // (4 * threads)]))
    with ThreadPoolExecutor(threads) as pool:  # one per call, as a pool does not survive a fork
        shares = np.split(rows, cuts[1:])
        parts = pool.map(lambda share: kernel(columns, share, leaders, *settings, limit), shares)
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
