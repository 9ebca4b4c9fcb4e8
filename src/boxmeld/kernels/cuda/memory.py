"""How kernels read and write boxes, shapes and settings.

A *table* is (columns, n), so that a block of rows loads column by column. Masked rows read as
boxes without area, which overlap nothing.
"""

import triton.language as tl

from boxmeld.core import faults, limits
from boxmeld.kernels.cuda.arithmetic import Block, Int, Pointer, device_function, formulas

# Places in the tensor of settings, which keeps them in the boxes' precision.
THRESHOLD, REACH, STEEPNESS, MIN_SCORE, MAX_SCORE = map(tl.constexpr, range(5))
VOTER = tl.constexpr(4)  # the columns of `Voters.table`

DROPPED = tl.constexpr(float("-inf"))  # as a score
NO_SLOT = tl.constexpr(limits.NO_LIMIT)
NOT_FINITE, SWAPPED = tl.constexpr(faults.NOT_FINITE), tl.constexpr(faults.SWAPPED)
NEGATIVE_SCORE = tl.constexpr(faults.NEGATIVE_SCORE)


@device_function
def load_tuple(first_ptr: Pointer, step: Int, mask: Block, LENGTH: tl.constexpr) -> Block:
    values: Block = ()
    for _ in tl.static_range(LENGTH):
        values = values + (tl.load(first_ptr, mask, other=0.0),)
        first_ptr += step
    return values


@device_function
def store_tuple(first_ptr: Pointer, step: Int, mask: Block, values: Block) -> None:
    for column in tl.static_range(len(values)):
        tl.store(first_ptr, values[column], mask)
        first_ptr += step


@device_function
def load_checked(
    boxes_ptr: Pointer,
    rows: Block,
    mask: Block,
    faults_ptr: Pointer,
    COLUMNS: tl.constexpr,
    LARGEST: tl.constexpr,
) -> Block:
    """Rows of (n, COLUMNS) boxes, with the unusable ones blank, and which are usable."""
    first_ptr = boxes_ptr + rows.to(tl.int64) * COLUMNS
    is_usable = formulas.is_usable(load_tuple(first_ptr, 1, mask, COLUMNS), LARGEST)
    box = load_tuple(first_ptr, 1, mask & is_usable, COLUMNS)
    report(faults_ptr, NOT_FINITE, ~is_usable)
    report(faults_ptr, SWAPPED, formulas.is_swapped(box))
    return box, is_usable


@device_function
def report(faults_ptr: Pointer, fault: tl.constexpr, is_bad: Block) -> None:
    if tl.max(is_bad.to(tl.int32)) > 0:
        tl.atomic_or(faults_ptr, fault)


@device_function
def bounds_of(starts_ptr: Pointer, group: Int, n: Int, most: Int) -> Block:
    """Where a group starts and stops. Past the last group both are n; one over `most` is empty."""
    start = tl.load(starts_ptr + tl.minimum(group, n))
    stop = tl.load(starts_ptr + tl.minimum(group + 1, n))
    return start, tl.where(stop - start > most, start, stop)


@device_function
def first_best(values: Block, slots: Block) -> Block:
    """The highest of `values`, and the lowest of the slots that have it."""
    best = tl.max(values)
    return best, tl.min(tl.where(values == best, slots, NO_SLOT))
