"""WBF and NMW: one box at a time, against all of its group's clusters at once."""

import triton
import triton.language as tl

from boxmeld.kernels.cuda.arithmetic import Block, Int, Pointer, device_function, formulas
from boxmeld.kernels.cuda.memory import (
    DROPPED,
    MAX_SCORE,
    NO_SLOT,
    REACH,
    THRESHOLD,
    VOTER,
    bounds_of,
    first_best,
    load_tuple,
    store_tuple,
)

TALLY = tl.constexpr(6)  # see `formulas.tally_of`
STATE = tl.constexpr(8)  # a cluster's tally, its total pull and its best score
VOTES = tl.constexpr(3)


@triton.jit(do_not_specialize=["shapes_ptr", "n", "most", "words", "min_votes"])
def fuse(
    scores_ptr: Pointer,
    shapes_ptr: Pointer,
    starts_ptr: Pointer,
    settings_ptr: Pointer,
    final_scores_ptr: Pointer,
    boxes_ptr: Pointer,
    numbers_ptr: Pointer,
    leaders_ptr: Pointer,
    cluster_shapes_ptr: Pointer,
    cluster_leaders_ptr: Pointer,
    states_ptr: Pointer,
    voted_ptr: Pointer,
    voters_ptr: Pointer,
    n: Int,
    most: Int,
    words: Int,
    min_votes: Int,
    OVERLAP: tl.constexpr,
    RULE: tl.constexpr,
    COLUMNS: tl.constexpr,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each group is by descending score, and keeps its clusters in the slots of its own rows.

    A cluster's box and score go to its leader's row of `boxes` and `final_scores`. `states` and
    `voted` (a bit for each seat of the panel) start as zeros.
    """
    threshold, reach = tl.load(settings_ptr + THRESHOLD), tl.load(settings_ptr + REACH)
    lanes = tl.arange(0, BLOCK)
    group = tl.program_id(0)
    start, stop = bounds_of(starts_ptr, group, n, most)
    while start < n:
        row, opened = start, start
        score = tl.load(scores_ptr + row, row < stop, other=DROPPED)
        while score > DROPPED:
            shape = load_tuple(shapes_ptr + row, n, row < stop, SHAPE)
            best = tl.zeros((BLOCK,), threshold.dtype) + threshold
            best_slots = tl.full((BLOCK,), NO_SLOT, tl.int32)
            for chunk in range(start, opened, BLOCK):
                slots = chunk + lanes
                clusters = load_tuple(cluster_shapes_ptr + slots, n, slots < opened, SHAPE)
                overlaps = formulas.overlap(OVERLAP, clusters, shape)
                best_slots = tl.where(overlaps > best, slots, best_slots)
                best = tl.maximum(overlaps, best)
            overlap, slot = first_best(best, best_slots)
            joins = overlap > threshold
            slot = tl.where(joins, slot, opened)
            leader = tl.where(joins, tl.load(cluster_leaders_ptr + slot, joins, other=0), row)

            voter = 0 if numbers_ptr is None else tl.load(numbers_ptr + row)
            weight = tl.load(voters_ptr + voter * VOTER)
            seat = tl.load(voters_ptr + voter * VOTER + 1).to(tl.int32)
            word = voted_ptr + slot.to(tl.int64) * words + seat // 32
            bit = tl.full((), 1, tl.int64) << seat % 32
            ballots = tl.load(word)
            state_ptr = states_ptr + slot.to(tl.int64) * STATE
            entry, share = _enrol(
                state_ptr, score, weight, overlap, joins, (ballots & bit) != 0, RULE
            )
            place = boxes_ptr + leader.to(tl.int64) * COLUMNS
            box = load_tuple(boxes_ptr + row.to(tl.int64) * COLUMNS, 1, row < stop, COLUMNS)
            fused = formulas.blend(load_tuple(place, 1, row < stop, COLUMNS), box, share)
            if RULE != formulas.NMW:
                shape = formulas.shape_of(fused, reach)

            tl.debug_barrier()  # every thread has read the cluster before one thread writes it
            tl.store(word, ballots | bit)
            store_tuple(state_ptr, 1, row < stop, entry)
            store_tuple(place, 1, joins, fused)
            store_tuple(cluster_shapes_ptr + slot, n, ~joins | (RULE != formulas.NMW), shape)
            tl.store(cluster_leaders_ptr + slot, leader)
            tl.store(leaders_ptr + row, leader)
            tl.debug_barrier()  # and the next box sees what it wrote

            row, opened = row + 1, tl.where(joins, opened, opened + 1)
            score = tl.load(scores_ptr + row, row < stop, other=DROPPED)

        panel = (
            voters_ptr + (0 if numbers_ptr is None else tl.load(numbers_ptr + start)) * VOTER + 2
        )
        panel_size, panel_weight = tl.load(panel), tl.load(panel + 1)
        for chunk in range(start, opened, BLOCK):
            slots = chunk + lanes
            inside = slots < opened
            sums = states_ptr + tl.minimum(slots, opened - 1).to(tl.int64) * STATE
            tally = load_tuple(sums, 1, slots >= start, TALLY)
            top = tl.load(sums + TALLY + 1)
            fused_score = formulas.fused_score(RULE, top, tally, panel_size, panel_weight)
            fused_score = formulas.capped(fused_score, top, tl.load(settings_ptr + MAX_SCORE))
            rows = tl.load(cluster_leaders_ptr + slots, inside, other=0)
            tl.store(final_scores_ptr + rows, fused_score, inside & (tally[VOTES] >= min_votes))
        group += tl.num_programs(0)
        start, stop = bounds_of(starts_ptr, group, n, most)


@device_function
def _enrol(
    state_ptr: Pointer,
    score: Block,
    weight: Block,
    overlap: Block,
    joins: Block,
    is_repeat: Block,
    RULE: tl.constexpr,
) -> Block:
    """A cluster's state with one more member, and that member's share of the box."""
    wide, one = score.to(tl.float64), tl.full((), 1.0, tl.float64)
    old = load_tuple(state_ptr, 1, joins, STATE)
    best = tl.maximum(old[TALLY + 1], wide)
    pull = formulas.pull(RULE, formulas.ratio(wide, best), overlap.to(tl.float64), is_repeat)
    pull = tl.where(joins, pull, one)
    added = formulas.tally_of(wide, weight, one, tl.where(is_repeat, 0.0, one))
    entry: Block = ()
    for column in tl.static_range(TALLY):
        entry = entry + (old[column] + added[column],)
    return entry + (old[TALLY] + pull, best), (pull / (old[TALLY] + pull)).to(score.dtype)
