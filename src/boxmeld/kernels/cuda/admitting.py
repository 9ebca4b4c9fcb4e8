"""The first kernel of every method: checks rows, weighs their scores and makes their shapes."""

import triton
import triton.language as tl

from boxmeld.kernels import plan
from boxmeld.kernels.cuda.arithmetic import Tensor, formulas
from boxmeld.kernels.cuda.memory import (
    DROPPED,
    MIN_SCORE,
    NOT_FINITE,
    REACH,
    WEIGHTS,
    load_checked,
    report,
    store_tuple,
)

NEGATIVE_SCORE = tl.constexpr(plan.NEGATIVE_SCORE)


@triton.jit(do_not_specialize=["boxes", "scores", "sources", "n"])
def admit(
    boxes: Tensor,
    scores: Tensor,
    sources: Tensor,
    settings: Tensor,
    table: Tensor,
    faults: Tensor,
    n: Tensor,
    COLUMNS: tl.constexpr,
    LARGEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Fills `table` with each row's weighted score, or DROPPED, and then its shape."""
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = rows < n
    box, is_usable = load_checked(boxes, rows, inside, faults, COLUMNS, LARGEST)
    score = tl.load(scores + rows, inside, other=0.0)
    is_finite = tl.abs(score) < float("inf")
    report(faults, NOT_FINITE, ~is_finite)
    is_usable = is_usable & is_finite
    report(faults, NEGATIVE_SCORE, is_usable & (score < 0))

    source = tl.zeros_like(rows) if sources is None else tl.load(sources + rows, inside, other=0)
    weight = tl.load(settings + WEIGHTS + source)
    score = tl.where(is_usable, score, 0.0) * weight + 0.0  # the sum turns -0 into 0
    is_in_play = is_usable & (weight > 0) & (score >= tl.load(settings + MIN_SCORE))
    shape = formulas.shape_of(box, tl.load(settings + REACH))
    store_tuple(table + rows, n, inside, (tl.where(is_in_play, score, DROPPED),) + shape)
