"""The first kernel of every method: checks rows, weighs their scores and makes their shapes."""

import triton
import triton.language as tl

from boxmeld.kernels.cuda.arithmetic import Int, Pointer, formulas
from boxmeld.kernels.cuda.memory import (
    DROPPED,
    MIN_SCORE,
    NEGATIVE_SCORE,
    NOT_FINITE,
    REACH,
    VOTER,
    load_checked,
    report,
    store_tuple,
)


@triton.jit(do_not_specialize=["boxes_ptr", "scores_ptr", "numbers_ptr", "n"])
def admit(
    boxes_ptr: Pointer,
    scores_ptr: Pointer,
    numbers_ptr: Pointer,
    voters_ptr: Pointer,
    settings_ptr: Pointer,
    table_ptr: Pointer,
    faults_ptr: Pointer,
    n: Int,
    COLUMNS: tl.constexpr,
    LARGEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Fills `table` with each row's weighted score, or DROPPED, and then its shape.

    `numbers` holds each row's voter, or is None where all have the first.
    """
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = rows < n
    box, is_usable = load_checked(boxes_ptr, rows, inside, faults_ptr, COLUMNS, LARGEST)
    score = tl.load(scores_ptr + rows, inside, other=0.0)
    is_finite = tl.abs(score) < float("inf")
    report(faults_ptr, NOT_FINITE, ~is_finite)
    is_usable = is_usable & is_finite
    report(faults_ptr, NEGATIVE_SCORE, is_usable & (score < 0))

    voter = (
        tl.zeros_like(rows) if numbers_ptr is None else tl.load(numbers_ptr + rows, inside, other=0)
    )
    weight = tl.load(voters_ptr + voter * VOTER).to(score.dtype)
    score = tl.where(is_usable, score, 0.0) * weight + 0.0  # the sum turns -0 into 0
    is_in_play = is_usable & (weight > 0) & (score >= tl.load(settings_ptr + MIN_SCORE))
    shape = formulas.shape_of(box, tl.load(settings_ptr + REACH))
    store_tuple(table_ptr + rows, n, inside, (tl.where(is_in_play, score, DROPPED),) + shape)
