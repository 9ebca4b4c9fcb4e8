"""The kernel behind every method: checks rows, splits images into groups, and ranks the output."""

from typing import Any, NamedTuple

import numpy as np

from boxmeld.kernels.cpu.arithmetic import box_faults, descending_key
from boxmeld.kernels.cpu.clustering import cluster, new_ledger
from boxmeld.kernels.cpu.decaying import new_contest, soften
from boxmeld.kernels.cpu.group import DROPPED, Group
from boxmeld.kernels.cpu.index import new_index
from boxmeld.kernels.cpu.subroutines import helper, inline
from boxmeld.kernels.cpu.lanes import maximum
from boxmeld.kernels.cpu.memory import as_item, load_row, store_row
from boxmeld.kernels.cpu.sorting import Sorter, new_sorter, sort
from boxmeld.kernels.plan import NEGATIVE_SCORE, NOT_FINITE, Decay, Fusion, Matching

_SAMPLES = 96


class Image(NamedTuple):
    """One image's usable rows, numbered in input order."""

    rows: np.ndarray
    scores: np.ndarray  # weighted
    ranking: np.ndarray  # the numbers in play, in the order that methods visit them
    order: np.ndarray  # the same by label, which is the order of the `Group` table
    places: np.ndarray  # where each number stands in `order`


def order_by_image(image_ids: np.ndarray, rows: np.ndarray) -> None:
    sorter = new_sorter(len(rows))
    sort(rows, Sorter(image_ids, sorter.packed, sorter.spare, sorter.counts))


def merge_images(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    image_ids: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    leaders: np.ndarray,
    like: Any,
    matching: Matching,
    decay: Decay | None,
    fusion: Fusion | None,
    clusters: bool | None,
    limit: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Merges `rows`, which are in order of image, and returns indices, scores, boxes and faults.

    An empty column stands for an absent one. Everything is allocated here, once. `clusters` is
    None with `decay`, since Numba leaves a branch uncompiled only for an argument that is None.
    """
    size = start = 0
    while start < len(rows):
        stop = _end_of_run(image_ids, rows, start)
        size, start = stop - start if stop - start > size else size, stop
    image = Image(
        np.empty(size, np.uint32),
        np.empty(size, scores.dtype),
        np.empty(size, np.uint32),
        np.empty(size, np.uint32),
        np.empty(size, np.uint32),
    )
    table = Group(
        np.empty((size, len(like)), boxes.dtype),
        np.empty(size, scores.dtype),
        np.empty(size, np.uint32),
        np.empty(size, np.uint32),
    )
    sorter, index = new_sorter(size), new_index(size, boxes, like)
    if clusters is not None:
        ledger = new_ledger(0 if fusion is None else size, weights)
    if decay is not None:
        contest = new_contest(size, scores)
    out_rows, out_scores = np.empty(len(rows), np.int64), np.empty(len(rows), scores.dtype)
    out_boxes = np.empty((len(rows), len(like)), boxes.dtype)

    min_score = -np.inf if decay is None else decay.min_score
    keeps_scores = decay is None and fusion is None
    start = count = faults = 0
    while start < len(rows):
        stop = _end_of_run(image_ids, rows, start)
        usable, seen = _admit(
            image, rows[start:stop], boxes, scores, sources, weights, like, matching
        )
        faults |= seen & ~NEGATIVE_SCORE if keeps_scores else seen
        start = stop

        # Without fusion a box affects only weaker ones, so the best few may settle the output.
        wanted = 3 * limit if fusion is None else usable
        while True:
            floor = maximum(_score_of_rank(image, usable, wanted, sorter), min_score)
            playing = _arrange(image, usable, floor, labels, decay is None, sorter)
            _gather(image, playing, table, boxes, sources, like)
            first = 0
            while first < playing:
                last = _end_of_run(sorter.keys[: len(labels)], image.order[:playing], first)
                group = Group(
                    table.boxes[first:last],
                    table.scores[first:last],
                    table.sources[first:last],
                    table.leaders[first:last],
                )
                # `sorter.keys` holds the labels, so trees sort in the unused part of the output.
                spare = Sorter(out_rows[count:], sorter.packed, sorter.spare, sorter.counts)
                if clusters is not None:
                    cluster(group, like, matching, fusion, limit, index, ledger, spare)
                if decay is not None:
                    soften(group, like, matching, decay, floor, limit, index, contest, spare)
                _note_leaders(image, group, first, leaders)
                first = last
            survivors = _rank_survivors(image, playing, table, keeps_scores, fusion is None, sorter)
            if survivors >= limit or 2 * wanted > usable:
                break
            wanted *= 4

        for rank in range(survivors if survivors < limit else limit):
            number = image.ranking[rank]
            place = image.places[number]
            out_rows[count], out_scores[count] = image.rows[number], table.scores[place]
            store_row(out_boxes, count, load_row(table.boxes, place, like))
            count += 1
    return out_rows[:count], out_scores[:count], out_boxes[:count], faults


@helper
def _end_of_run(keys: np.ndarray, items: np.ndarray, start: int) -> int:
    """Where the items that share the key of items[start] end. Without keys, all share one."""
    stop = start + 1 if len(keys) else len(items)
    while stop < len(items) and keys[items[stop]] == keys[items[start]]:
        stop += 1
    return stop


@helper
def _admit(
    image: Image,
    rows: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
    like: Any,
    matching: Matching,
) -> tuple[int, int]:
    """Weighs the rows that are finite and have a say. Returns their count and the faults seen."""
    usable = seen = 0
    for i in range(len(rows)):
        row = rows[i]
        faults = box_faults(load_row(boxes, row, like), matching.largest_coordinate)
        faults |= NOT_FINITE * (not abs(scores[row]) < np.inf) | NEGATIVE_SCORE * (scores[row] < 0)
        weight = weights[sources[row] if len(sources) else 0]
        image.rows[usable], image.scores[usable] = row, scores[row] * weight
        usable += (faults & NOT_FINITE == 0) & (weight > 0)
        seen |= NOT_FINITE if faults & NOT_FINITE else faults
    return usable, seen


@helper
def _score_of_rank(image: Image, usable: int, rank: int, sorter: Sorter) -> float:
    """A score that about `rank` rows reach, or -inf if that is half of them or more."""
    if 2 * rank > usable:
        return as_item(image.scores, -np.inf)
    for i in range(_SAMPLES if usable > _SAMPLES else usable):
        image.ranking[i] = number = i * usable // _SAMPLES if usable > _SAMPLES else i
        sorter.keys[number] = descending_key(image.scores[number])
    samples = image.ranking[: i + 1]
    sort(samples, sorter)
    return image.scores[samples[rank * len(samples) // usable]]


@helper
def _arrange(
    image: Image, usable: int, floor: float, labels: np.ndarray, by_score: bool, sorter: Sorter
) -> int:
    """Orders the rows that reach `floor`, and leaves their labels in `sorter.keys`."""
    playing = 0
    for number in range(usable):
        image.ranking[playing] = number
        sorter.keys[number] = descending_key(image.scores[number])
        playing += image.scores[number] >= floor
    if by_score:
        sort(image.ranking[:playing], sorter)
    for rank in range(playing):
        image.order[rank] = image.ranking[rank]
    if len(labels):
        for number in range(usable):
            sorter.keys[number] = labels[image.rows[number]]
        sort(image.order[:playing], sorter)
    return playing


@helper
def _gather(
    image: Image, playing: int, table: Group, boxes: np.ndarray, sources: np.ndarray, like: Any
) -> None:
    for place in range(playing):
        number = image.order[place]
        row = image.rows[number]
        image.places[number], table.scores[place] = place, image.scores[number]
        table.sources[place] = sources[row] if len(sources) else 0
        store_row(table.boxes, place, load_row(boxes, row, like))


@inline
def _note_leaders(image: Image, group: Group, first: int, leaders: np.ndarray) -> None:
    """Reports each row's leader if asked to, and marks all but the leaders as dropped."""
    for member in range(len(group.leaders)):
        leader = group.leaders[member]
        if len(leaders) and leader != DROPPED:
            row = image.rows[image.order[first + member]]
            leaders[row] = image.rows[image.order[first + leader]]
        group.leaders[member] = leader if leader == member else DROPPED


@helper
def _rank_survivors(
    image: Image, playing: int, table: Group, is_ranked: bool, is_listed: bool, sorter: Sorter
) -> int:
    """Leaves the survivors in `image.ranking`, by final score and then in input order."""
    survivors = 0
    for rank in range(playing):
        number = image.ranking[rank] if is_listed else rank  # fusion has every row in play
        image.ranking[survivors] = number
        survivors += table.leaders[image.places[number]] != DROPPED
    if not is_ranked:
        for rank in range(survivors):
            number = image.ranking[rank]
            sorter.keys[number] = descending_key(table.scores[image.places[number]])
        sort(image.ranking[:survivors], sorter)
    return survivors
