"""Overlap kernels. Each returns the faults it saw, and may write `WIDTH` numbers past its end."""

from typing import Any

import numpy as np

from boxmeld.kernels.cpu.arithmetic import box_faults, formulas
from boxmeld.kernels.cpu.index import is_out_of_reach
from boxmeld.kernels.cpu.lanes import WIDTH, spread
from boxmeld.kernels.cpu.memory import (
    aligned,
    as_item,
    load,
    load_block,
    load_row,
    load_slot,
    store,
    store_slot,
)
from boxmeld.kernels.cpu.subroutines import helper

_CHUNK = 256


def overlap_matrix(
    boxes1: np.ndarray, boxes2: np.ndarray, out: np.ndarray, like: Any, kind: int, largest: float
) -> int:
    """(B, N, k) with (B, M, k), into the flat `out`."""
    batch, n, m = len(boxes1), boxes1.shape[1], boxes2.shape[1]
    shape = formulas.shape_of(like, 1.0)
    table1, slants1 = aligned((n + WIDTH) * len(shape), boxes1), aligned(n + WIDTH, boxes1)
    table2, slants2 = aligned((m + WIDTH) * len(shape), boxes1), aligned(m + WIDTH, boxes1)
    needs_contact = (kind == formulas.IOU) | (kind == formulas.IOS)
    faults = 0
    for item in range(batch):
        faults |= _tabulate(boxes1[item], like, kind, largest, table1, slants1)
        faults |= _tabulate(boxes2[item], like, kind, largest, table2, slants2)
        for i in range(n):
            a, slant, start = load_slot(table1, i, shape), slants1[i], (item * n + i) * m
            for j in range(0, m, WIDTH):
                b = load_block(table2, j >> 4, shape)
                if needs_contact and is_out_of_reach(b, a, 0.0):
                    store(out, start + j, spread(as_item(out, 0)))
                else:
                    gap = load(slants2, j) - slant
                    store(out, start + j, formulas.any_overlap(kind, b, a, gap))
    return faults


def overlap_pairs(
    boxes1: np.ndarray, boxes2: np.ndarray, out: np.ndarray, like: Any, kind: int, largest: float
) -> int:
    """(N, k) with (N, k), into `out`."""
    shape = formulas.shape_of(like, 1.0)
    table1, slants1 = aligned(_CHUNK * len(shape), boxes1), aligned(_CHUNK, boxes1)
    table2, slants2 = aligned(_CHUNK * len(shape), boxes1), aligned(_CHUNK, boxes1)
    faults = 0
    for start in range(0, len(boxes1), _CHUNK):
        chunk1, chunk2 = boxes1[start : start + _CHUNK], boxes2[start : start + _CHUNK]
        faults |= _tabulate(chunk1, like, kind, largest, table1, slants1)
        faults |= _tabulate(chunk2, like, kind, largest, table2, slants2)
        for j in range(0, len(chunk1), WIDTH):
            a, b = load_block(table1, j >> 4, shape), load_block(table2, j >> 4, shape)
            gap = load(slants2, j) - load(slants1, j)
            store(out, start + j, formulas.any_overlap(kind, b, a, gap))
    return faults


@helper
def _tabulate(
    boxes: np.ndarray, like: Any, kind: int, largest: float, table: np.ndarray, slants: np.ndarray
) -> int:
    faults = 0
    for slot in range((len(boxes) + WIDTH - 1) & -WIDTH):  # the last box pads its block
        box = load_row(boxes, slot if slot < len(boxes) else len(boxes) - 1, like)
        shape = formulas.shape_of(box, 1.0)
        store_slot(table, slot, shape)
        slants[slot] = formulas.slant(shape) if kind == formulas.CIOU else 0.0
        faults |= box_faults(box, largest)
    return faults
