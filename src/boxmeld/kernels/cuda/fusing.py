"""WBF and NMW: one box at a time, against all of its group's clusters at once."""

import triton
import triton.language as tl

from boxmeld.kernels.cuda.arithmetic import Tensor, device_function, formulas
from boxmeld.kernels.cuda.memory import (
    DROPPED,
    MAX_SCORE,
    NO_SLOT,
    REACH,
    THRESHOLD,
    WEIGHTS,
    bounds_of,
    first_best,
    load_tuple,
    store_tuple,
)

TALLY = tl.constexpr(6)  # see `formulas.tally_of`
LEDGER = tl.constexpr(8)  # a cluster's tally, its total pull and its best score
VOTES = tl.constexpr(3)


@triton.jit(do_not_specialize=["shapes", "n", "most", "words", "min_votes"])
def fuse(
    scores: Tensor,
    shapes: Tensor,
    starts: Tensor,
    settings: Tensor,
    final_scores: Tensor,
    boxes: Tensor,
    sources: Tensor,
    leaders: Tensor,
    cluster_shapes: Tensor,
    cluster_leaders: Tensor,
    ledgers: Tensor,
    voted: Tensor,
    electorate: Tensor,
    n: Tensor,
    most: Tensor,
    words: Tensor,
    min_votes: Tensor,
    OVERLAP: tl.constexpr,
    RULE: tl.constexpr,
    COLUMNS: tl.constexpr,
    SHAPE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Each group is by descending score, and keeps its clusters in the slots of its own rows.

    A cluster's box and score go to its leader's row of `boxes` and `final_scores`. `ledgers` and
    `voted` (a bit for each source) start as zeros. `electorate` is the voters and their weight.
    """
    threshold, reach = tl.load(settings + THRESHOLD), tl.load(settings + REACH)
    lanes = tl.arange(0, BLOCK)
    group = tl.program_id(0)
    start, stop = bounds_of(starts, group, n, most)
    while start < n:
        row, opened = start, start
        score = tl.load(scores + row, row < stop, other=DROPPED)
        while score > DROPPED:
            shape = load_tuple(shapes + row, n, row < stop, SHAPE)
            best = tl.zeros((BLOCK,), threshold.dtype) + threshold
            best_slots = tl.full((BLOCK,), NO_SLOT, tl.int32)
            for chunk in range(start, opened, BLOCK):
                slots = chunk + lanes
                clusters = load_tuple(cluster_shapes + slots, n, slots < opened, SHAPE)
                overlaps = formulas.overlap(OVERLAP, clusters, shape)
                best_slots = tl.where(overlaps > best, slots, best_slots)
                best = tl.maximum(overlaps, best)
            overlap, slot = first_best(best, best_slots)
            joins = overlap > threshold
            slot = tl.where(joins, slot, opened)
            leader = tl.where(joins, tl.load(cluster_leaders + slot, joins, other=0), row)

            source = 0 if sources is None else tl.load(sources + row)
            weight = tl.load(settings + WEIGHTS + source)
            word = voted + slot.to(tl.int64) * words + source // 32
            bit = tl.full((), 1, tl.int64) << source % 32
            ballots = tl.load(word)
            ledger = ledgers + slot.to(tl.int64) * LEDGER
            entry, share = _enrol(ledger, score, weight, overlap, joins, (ballots & bit) != 0, RULE)
            place = boxes + leader.to(tl.int64) * COLUMNS
            box = load_tuple(boxes + row.to(tl.int64) * COLUMNS, 1, row < stop, COLUMNS)
            fused = formulas.blend(load_tuple(place, 1, row < stop, COLUMNS), box, share)
            if RULE != formulas.NMW:
                shape = formulas.shape_of(fused, reach)

            tl.debug_barrier()  # every thread has read the cluster before one thread writes it
            tl.store(word, ballots | bit)
            store_tuple(ledger, 1, row < stop, entry)
            store_tuple(place, 1, joins, fused)
            store_tuple(cluster_shapes + slot, n, ~joins | (RULE != formulas.NMW), shape)
            tl.store(cluster_leaders + slot, leader)
            tl.store(leaders + row, leader)
            tl.debug_barrier()  # and the next box sees what it wrote

            row, opened = row + 1, tl.where(joins, opened, opened + 1)
            score = tl.load(scores + row, row < stop, other=DROPPED)

        for chunk in range(start, opened, BLOCK):
            slots = chunk + lanes
            inside = slots < opened
            sums = ledgers + tl.minimum(slots, opened - 1).to(tl.int64) * LEDGER
            tally = load_tuple(sums, 1, slots >= start, TALLY)
            voters, total_weight = tl.load(electorate), tl.load(electorate + 1)
            top = tl.load(sums + TALLY + 1)
            fused_score = formulas.fused_score(RULE, top, tally, voters, total_weight)
            fused_score = tl.minimum(fused_score, tl.load(settings + MAX_SCORE))
            rows = tl.load(cluster_leaders + slots, inside, other=0)
            tl.store(final_scores + rows, fused_score, inside & (tally[VOTES] >= min_votes))
        group += tl.num_programs(0)
        start, stop = bounds_of(starts, group, n, most)


@device_function
def _enrol(
    ledger: Tensor,
    score: Tensor,
    weight: Tensor,
    overlap: Tensor,
    joins: Tensor,
    is_repeat: Tensor,
    RULE: tl.constexpr,
) -> Tensor:
    """A cluster's ledger with one more member, and that member's share of the box."""
    wide, one = score.to(tl.float64), tl.full((), 1.0, tl.float64)
    old = load_tuple(ledger, 1, joins, LEDGER)
    best = tl.maximum(old[TALLY + 1], wide)
    pull = formulas.pull(RULE, formulas.ratio(wide, best), overlap.to(tl.float64), is_repeat)
    pull = tl.where(joins, pull, one)
    added = formulas.tally_of(wide, weight.to(tl.float64), one, tl.where(is_repeat, 0.0, one))
    entry: Tensor = ()
    for column in tl.static_range(TALLY):
        entry = entry + (old[column] + added[column],)
    return entry + (old[TALLY] + pull, best), (pull / (old[TALLY] + pull)).to(score.dtype)
