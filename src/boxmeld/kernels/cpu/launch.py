"""Runs the CPU kernels on NumPy arrays, which must be contiguous, aligned and writable."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any

import numpy as np

from boxmeld.core.arrays import INT64, thread_count
from boxmeld.core.geometry import Geometry
from boxmeld.core.limits import LARGEST_COORDINATE
from boxmeld.core.types import Boxes
from boxmeld.kernels.cpu import images, overlaps
from boxmeld.kernels.cpu.jit import compiled
from boxmeld.kernels.cpu.lanes import WIDTH
from boxmeld.kernels.formulas import Box
from boxmeld.kernels.plan import Candidates, Merged, Plan, matching_for

_ABSENT = np.empty(0, INT64)
_FIRST_ROWS = np.arange(1024, dtype=np.uint32)
_ROWS_PER_THREAD = 8_000  # fewer are done before a thread has started


@cache
def box_like(dtype: np.dtype, geometry: Geometry) -> Box:
    """A tuple of a box's type, from which kernels take their geometry as they compile."""
    return (dtype.type(0),) * geometry.columns


@lru_cache(maxsize=1024)
def _prepare(plan: Plan, dtype: np.dtype, geometry: Geometry) -> tuple[Callable[..., Any], Any]:
    geometry.check_overlap(plan.overlap)
    decay, fusion = plan.decay and tuple(plan.decay), plan.fusion and tuple(plan.fusion)
    algorithm = None if decay or fusion else True, decay, fusion
    kernel = compiled(images.merge_images, dtype, geometry.name, decay is None, fusion is None)
    matching = tuple(matching_for(plan, dtype.itemsize))
    return kernel, (box_like(dtype, geometry), matching, *algorithm)


def merge(plan: Plan, candidates: Candidates, limit: int) -> Merged:
    boxes, image_ids, voters = candidates.boxes, candidates.image_ids, candidates.voters
    (size, width), dtype = boxes.shape, boxes.dtype
    kernel, settings = _prepare(plan, dtype, candidates.geometry)
    if dtype not in voters.prepared:
        voters.prepared[dtype] = voters.table(dtype.itemsize)
    given = (
        boxes,
        candidates.scores,
        _ABSENT if candidates.labels is None else candidates.labels,
        _ABSENT if image_ids is None else image_ids,
        _ABSENT if candidates.voter_numbers is None else candidates.voter_numbers,
        voters.prepared[dtype],
    )
    leaders = np.empty(size, INT64) if plan.fusion else _ABSENT

    def merge_rows(rows: np.ndarray) -> Merged:
        most = limit if image_ids is None and limit < size else len(rows)
        out = np.empty(most, INT64), np.empty(most, dtype), np.empty((most, width), dtype), leaders
        count, faults = kernel(given, rows, out, *settings, limit)
        wanted = leaders if plan.fusion else None
        return Merged(out[0][:count], out[1][:count], out[2][:count], faults, wanted)

    if image_ids is None:  # nothing to sort, so small calls share their row numbers
        is_small = size <= len(_FIRST_ROWS)
        return merge_rows(_FIRST_ROWS[:size] if is_small else np.arange(size, dtype=np.uint32))
    rows = np.arange(size, dtype=np.uint32)
    compiled(images.order_by_image)(image_ids, rows)
    if size < 2 * _ROWS_PER_THREAD or (threads := thread_count()) < 2:
        return merge_rows(rows)
    return _on_threads(merge_rows, rows, image_ids[rows], min(threads, size // _ROWS_PER_THREAD))


def _on_threads(
    merge_rows: Callable[[np.ndarray], Merged], rows: np.ndarray, ids: np.ndarray, threads: int
) -> Merged:
    cuts = np.unique(ids.searchsorted(ids[:: len(rows) // (4 * threads)]))
    with ThreadPoolExecutor(threads) as pool:  # one per call, as a pool does not survive a fork
        parts = list(pool.map(merge_rows, np.split(rows, cuts[1:])))
    return Merged(
        np.concatenate([part.indices for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.boxes for part in parts]),
        int(np.bitwise_or.reduce([part.faults for part in parts])),
        parts[0].leaders,
    )


def overlap(
    kind: int, boxes1: Boxes, boxes2: Boxes, geometry: Geometry, out_type: np.dtype
) -> tuple[np.ndarray, int]:
    is_matrix, dtype = boxes1.ndim == 3, boxes1.dtype
    size = len(boxes1) * (boxes1.shape[1] * boxes2.shape[1] if is_matrix else 1)
    out = np.empty(size + WIDTH, out_type)
    function = overlaps.overlap_matrix if is_matrix else overlaps.overlap_pairs
    faults = compiled(function, dtype, geometry.name, out_type)(
        boxes1, boxes2, out, box_like(dtype, geometry), kind, LARGEST_COORDINATE[dtype.itemsize]
    )
    return out[:size], faults
