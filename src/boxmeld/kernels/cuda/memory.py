"""How kernels read and write boxes, shapes and settings.

A *table* is (columns, n), so that a block of rows loads column by column. Masked rows read as
boxes without area, which overlap nothing.
"""

import triton.language as tl

from boxmeld.kernels import plan
from boxmeld.kernels.cuda.arithmetic import Tensor, device_function, formulas

# Places in the tensor of settings, which keeps them in the boxes' precision. Weights come last.
THRESHOLD, REACH, STEEPNESS, MIN_SCORE, MAX_SCORE, WEIGHTS = map(tl.constexpr, range(6))

DROPPED = tl.constexpr(float("-inf"))  # as a score
NO_SLOT = tl.constexpr(plan.NO_LIMIT)
NOT_FINITE, SWAPPED = tl.constexpr(plan.NOT_FINITE), tl.constexpr(plan.SWAPPED)


@device_function
def load_tuple(first: Tensor, step: Tensor, mask: Tensor, LENGTH: tl.constexpr) -> Tensor:
    values: Tensor = ()
    for _ in tl.static_range(LENGTH):
        values = values + (tl.load(first, mask, other=0.0),)
        first += step
    return values


@device_function
def store_tuple(first: Tensor, step: Tensor, mask: Tensor, values: Tensor) -> None:
    for column in tl.static_range(len(values)):
        tl.store(first, values[column], mask)
        first += step


@device_function
def load_checked(
    boxes: Tensor,
    rows: Tensor,
    mask: Tensor,
    faults: Tensor,
    COLUMNS: tl.constexpr,
    LARGEST: tl.constexpr,
) -> Tensor:
    """Rows of (n, COLUMNS) boxes, with the unusable ones blank, and which are usable."""
    first = boxes + rows.to(tl.int64) * COLUMNS
    is_usable = formulas.is_usable(load_tuple(first, 1, mask, COLUMNS), LARGEST)
    box = load_tuple(first, 1, mask & is_usable, COLUMNS)
    report(faults, NOT_FINITE, ~is_usable)
    report(faults, SWAPPED, formulas.is_swapped(box))
    return box, is_usable


@device_function
def report(faults: Tensor, fault: tl.constexpr, is_bad: Tensor) -> None:
    if tl.max(is_bad.to(tl.int32)) > 0:
        tl.atomic_or(faults, fault)


@device_function
def bounds_of(starts: Tensor, group: Tensor, n: Tensor, most: Tensor) -> Tensor:
    """Where a group starts and stops. Past the last group both are n; one over `most` is empty."""
    start = tl.load(starts + tl.minimum(group, n))
    stop = tl.load(starts + tl.minimum(group + 1, n))
    return start, tl.where(stop - start > most, start, stop)


@device_function
def first_best(values: Tensor, slots: Tensor) -> Tensor:
    """The highest of `values`, and the lowest of the slots that have it."""
    best = tl.max(values)
    return best, tl.min(tl.where(values == best, slots, NO_SLOT))
