"""NMS, WBF and NMW: visit boxes by descending score; each joins a cluster or opens one."""

from typing import Any, NamedTuple

import numpy as np

from boxmeld.kernels.cpu.arithmetic import formulas, lowest_bit, widen
from boxmeld.kernels.cpu.group import DROPPED, Group
from boxmeld.kernels.cpu.index import (
    BUCKET,
    Index,
    buckets_near,
    insert,
    is_out_of_reach,
    prefetch_home,
    reset,
    update,
)
from boxmeld.kernels.cpu.lanes import WIDTH, bits_of, lane_of, minimum
from boxmeld.kernels.cpu.memory import as_item, load_block, load_row, store_row
from boxmeld.kernels.cpu.sorting import Sorter
from boxmeld.kernels.cpu.subroutines import allocating, helper, inline
from boxmeld.kernels.plan import Fusion, Matching

_FLAT_LIMIT = 1536  # up to here, scanning every cluster beats building a tree
_LOOK_AHEAD = 6
_TALLY = (0.0,) * 6  # see `formulas.tally_of`
_VOTES = 3


class Ledger(NamedTuple):
    """What fusion remembers of each cluster, by its first member."""

    tallies: np.ndarray
    pulls: np.ndarray
    voted: np.ndarray  # a bit for each source
    weights: np.ndarray
    voters: float
    total_weight: float
    fusion: Fusion


@allocating
def new_ledger(size: int, weights: np.ndarray, fusion: Any) -> Ledger:
    voters = total_weight = 0.0
    for source in range(len(weights)):
        voters += weights[source] > 0
        total_weight += weights[source]
    tallies, pulls = np.empty(size * len(_TALLY), np.float64), np.empty(size, np.float64)
    voted = np.empty(size * ((len(weights) + 63) >> 6), np.int64)
    return Ledger(tallies, pulls, voted, weights, voters, total_weight, Fusion(*fusion))


@helper
def cluster(
    group: Group,
    like: Any,
    matching: Matching,
    ledger: Ledger | None,
    limit: int,
    index: Index,
    sorter: Sorter,
) -> None:
    """Without a `ledger` this is NMS, which stops after `limit` clusters."""
    size = len(group.scores)
    buckets = reset(index, group.boxes, like, _FLAT_LIMIT, sorter)
    opened = 0
    for member in range(size):
        if ledger is None and opened == limit:
            group.leaders[member] = DROPPED
            continue
        shape = formulas.shape_of(load_row(group.boxes, member, like), matching.reach)
        if buckets > 1 and member + _LOOK_AHEAD < size:
            prefetch_home(index, member + _LOOK_AHEAD, shape)
        leader, overlap = _find_cluster(index, buckets, shape, matching, ledger)
        if leader < 0:
            leader = member
            insert(index, buckets, member, shape)
            opened += 1
        group.leaders[member] = leader
        if ledger is not None:
            _enrol(group, like, ledger, leader, member, overlap)
            if leader != member and ledger.fusion.rule != formulas.NMW:
                fused = load_row(group.boxes, leader, like)
                update(index, buckets, leader, formulas.shape_of(fused, matching.reach))
    if ledger is not None:
        _score_clusters(group, ledger)


@inline
def _find_cluster(
    index: Index, buckets: int, shape: Any, matching: Matching, ledger: Ledger | None
) -> tuple[int, float]:
    """The leader of the cluster overlapped most (the oldest of equals), or -1. NMS takes any."""
    threshold = as_item(index.shapes, matching.threshold)
    least_area = matching.least_share * shape[4]
    best_leader, best_overlap = -1, threshold
    for i in range(buckets_near(index, buckets, shape, least_area)):
        start = index.found[i] * BUCKET
        for slot in range(start, start + index.sizes[index.found[i]], WIDTH):
            shapes = load_block(index.shapes, slot >> 4, shape)
            if is_out_of_reach(shapes, shape, least_area):
                continue
            overlaps = formulas.overlap(matching.overlap, shapes, shape)
            matches = bits_of(overlaps > threshold)
            while matches:
                lane = lowest_bit(matches)
                matches &= matches - 1
                leader, overlap = widen(index.members[slot + lane]), lane_of(overlaps, lane)
                if ledger is None:
                    return leader, overlap
                if (overlap > best_overlap) | ((overlap == best_overlap) & (leader < best_leader)):
                    best_leader, best_overlap = leader, overlap
    return best_leader, best_overlap


@inline
def _enrol(group: Group, like: Any, ledger: Ledger, leader: int, member: int, o: float) -> None:
    """Counts a member into its cluster, and lets it pull the cluster's box."""
    words = (len(ledger.weights) + 63) >> 6
    if member == leader:
        store_row(ledger.tallies, leader, _TALLY)
        ledger.pulls[leader] = 1.0
        for word in range(words):
            ledger.voted[leader * words + word] = 0

    source, score = group.sources[member], np.float64(group.scores[member])
    word, bit = leader * words + (source >> 6), 1 << (source & 63)
    is_repeat = ledger.voted[word] & bit != 0
    ledger.voted[word] |= bit
    tally = formulas.tally_of(score, np.float64(ledger.weights[source]), 1.0, 1.0 - is_repeat)
    for column in range(len(_TALLY)):
        ledger.tallies[leader * len(_TALLY) + column] += tally[column]

    if member != leader:
        strength = formulas.ratio(score, np.float64(group.scores[leader]))
        pull = formulas.pull(ledger.fusion.rule, strength, np.float64(o), is_repeat)
        ledger.pulls[leader] += pull
        share = as_item(group.boxes, pull / ledger.pulls[leader])
        fused, box = load_row(group.boxes, leader, like), load_row(group.boxes, member, like)
        store_row(group.boxes, leader, formulas.blend(fused, box, share))


@inline
def _score_clusters(group: Group, ledger: Ledger) -> None:
    for member in range(len(group.scores)):
        if group.leaders[member] == member:
            best, tally = np.float64(group.scores[member]), load_row(ledger.tallies, member, _TALLY)
            score = formulas.fused_score(
                ledger.fusion.rule, best, tally, ledger.voters, ledger.total_weight
            )
            group.scores[member] = minimum(score, ledger.fusion.max_score)
            if tally[_VOTES] < ledger.fusion.min_votes:
                group.leaders[member] = DROPPED
