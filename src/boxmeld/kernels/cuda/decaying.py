"""Soft-NMS: each pass over a group decays it by the last winner and finds the next."""

import triton
import triton.language as tl

from boxmeld.kernels.cuda.arithmetic import Int, Pointer, formulas
from boxmeld.kernels.cuda.memory import (
    DROPPED,
    MIN_SCORE,
    NO_SLOT,
    STEEPNESS,
    THRESHOLD,
    bounds_of,
    first_best,
    load_tuple,
)


@triton.jit(do_not_specialize=["shapes_ptr", "n", "most", "limit"])
def soften(
    scores_ptr: Pointer,
    shapes_ptr: Pointer,
    starts_ptr: Pointer,
    settings_ptr: Pointer,
    final_scores_ptr: Pointer,
    n: Int,
    most: Int,
    limit: Int,
    OVERLAP: tl.constexpr,
    DECAY: tl.constexpr,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each group is in input order. Winners go to `final_scores`, and `scores` is used up."""
    threshold, steepness = tl.load(settings_ptr + THRESHOLD), tl.load(settings_ptr + STEEPNESS)
    min_score = tl.load(settings_ptr + MIN_SCORE)
    lanes = tl.arange(0, BLOCK)
    group = tl.program_id(0)
    start, stop = bounds_of(starts_ptr, group, n, most)
    while start < n:
        winner, left = start - 1, tl.minimum(limit, stop - start)
        while left > 0:
            shape = load_tuple(shapes_ptr + winner, n, winner >= start, SHAPE)  # blank at first
            best = tl.full((BLOCK,), DROPPED, threshold.dtype)
            best_rows = tl.full((BLOCK,), NO_SLOT, tl.int32)
            for chunk in range(start, stop, BLOCK):
                rows = chunk + lanes
                inside = rows < stop
                score = tl.load(scores_ptr + rows, inside, other=DROPPED)
                is_live = (score > DROPPED) & (rows != winner)
                others = load_tuple(shapes_ptr + rows, n, inside, SHAPE)
                overlaps = formulas.overlap(OVERLAP, others, shape)
                factors = formulas.decay_factor(DECAY, overlaps, threshold, steepness)
                score = tl.where(is_live, score, 0.0) * factors
                score = tl.where(is_live & (score >= min_score), score, DROPPED)
                tl.debug_barrier()  # the thread that stores a score may not be its only reader
                tl.store(scores_ptr + rows, score, inside)
                best_rows = tl.where(score > best, rows, best_rows)
                best = tl.maximum(score, best)
            top_score, winner = first_best(best, best_rows)
            tl.store(final_scores_ptr + winner, top_score, top_score > DROPPED)
            tl.debug_barrier()  # the next pass reads the decayed scores
            left = tl.where(top_score > DROPPED, left - 1, 0)
        group += tl.num_programs(0)
        start, stop = bounds_of(starts_ptr, group, n, most)
