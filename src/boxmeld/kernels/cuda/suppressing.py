"""NMS, a tile of boxes at a time."""

import triton
import triton.language as tl

from boxmeld.kernels.cuda.arithmetic import Int, Pointer, formulas
from boxmeld.kernels.cuda.memory import DROPPED, THRESHOLD, bounds_of, load_tuple, store_tuple


@triton.jit(do_not_specialize=["shapes_ptr", "n", "most", "limit"])
def suppress(
    scores_ptr: Pointer,
    shapes_ptr: Pointer,
    starts_ptr: Pointer,
    settings_ptr: Pointer,
    final_scores_ptr: Pointer,
    kept_shapes_ptr: Pointer,
    n: Int,
    most: Int,
    limit: Int,
    OVERLAP: tl.constexpr,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each group is by descending score. The kept boxes' scores go to `final_scores`."""
    threshold = tl.load(settings_ptr + THRESHOLD)
    lanes = tl.arange(0, BLOCK)
    group = tl.program_id(0)
    start, stop = bounds_of(starts_ptr, group, n, most)
    while start < n:
        tile, kept_stop = start, start
        while (tile < stop) & (kept_stop - start < limit):
            rows = tile + lanes
            inside = rows < stop
            score = tl.load(scores_ptr + rows, inside, other=DROPPED)
            across = load_tuple(shapes_ptr + rows[None, :], n, inside[None, :], SHAPE)

            is_hit = tl.zeros((BLOCK, BLOCK), tl.int1)
            for chunk in range(start, kept_stop, BLOCK):
                slots = (chunk + lanes)[:, None]
                kept = load_tuple(kept_shapes_ptr + slots, n, slots < kept_stop, SHAPE)
                is_hit = is_hit | (formulas.overlap(OVERLAP, kept, across) > threshold)
            is_free = (score > DROPPED) & (tl.max(is_hit.to(tl.int32), 0) == 0)

            # Within the tile, round k settles box k at the latest, and most settle at once.
            down = load_tuple(shapes_ptr + rows[:, None], n, inside[:, None], SHAPE)
            hits = formulas.overlap(OVERLAP, down, across) > threshold
            hits = hits & (lanes[:, None] < lanes[None, :])
            is_kept, changes = is_free, tl.max(is_free.to(tl.int32))
            while changes > 0:
                stays = is_free & (tl.max((hits & is_kept[:, None]).to(tl.int32), 0) == 0)
                is_kept, changes = stays, tl.max((stays != is_kept).to(tl.int32))

            tl.store(final_scores_ptr + rows, score, is_kept)
            places = kept_stop + tl.cumsum(is_kept.to(tl.int32), 0) - 1
            shape = load_tuple(shapes_ptr + rows, n, is_kept, SHAPE)
            store_tuple(kept_shapes_ptr + places, n, is_kept, shape)
            tl.debug_barrier()  # the next tile reads these shapes
            tile, kept_stop = tile + BLOCK, kept_stop + tl.sum(is_kept.to(tl.int32))
        group += tl.num_programs(0)
        start, stop = bounds_of(starts_ptr, group, n, most)
