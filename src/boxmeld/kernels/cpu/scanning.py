"""Finds the few scores over a threshold in a detector's dense output."""

import numpy as np

from boxmeld.kernels.cpu.arithmetic import lowest_bit
from boxmeld.kernels.cpu.lanes import WIDTH, bits_of
from boxmeld.kernels.cpu.memory import load
from boxmeld.kernels.cpu.subroutines import helper

_STRIDE = 4 * WIDTH


def scan(scores: np.ndarray, threshold: float, hits: np.ndarray) -> int:
    """Lists in `hits`, and counts, the positions of scores over the threshold."""
    return _scan(scores, np.float32(threshold), hits)


def scan_head(
    head: np.ndarray, classes: int, threshold: float, multi_label: bool, work: np.ndarray
) -> tuple[int, int]:
    """Counts the hits in a (4 + classes + extra, anchors) head, and the rows that they will make.

    `work` gets each anchor's first row, and after those the hits. It needs room for every score.
    """
    size = head.shape[1]
    places, hits = work[:size], work[size:]
    found = _scan(head.reshape(-1)[4 * size : (4 + classes) * size], np.float32(threshold), hits)

    # The hits come class by class; a counting sort puts them in order of anchor.
    for anchor in range(size):
        places[anchor] = 0
    start = count = 0
    for i in range(found):
        while hits[i] >= start + size:
            start += size
        places[hits[i] - start] += multi_label or places[hits[i] - start] == 0
    for anchor in range(size):
        places[anchor], count = count, count + places[anchor]
    return found, count


def gather_head(
    head: np.ndarray, work: np.ndarray, found: int, multi_label: bool, to_corners: bool, out: tuple
) -> None:
    """After `scan_head`, fills `out` with boxes, scores, labels and anchors, by anchor.

    With `to_corners`, boxes go from cxcywh to xyxy.
    """
    size, (boxes, scores, labels, anchors) = head.shape[1], out
    places, hits = work[:size], work[size:]
    for row in range(len(scores)):
        scores[row] = -np.inf
    label = 0
    for i in range(found):
        while hits[i] >= (label + 1) * size:
            label += 1
        anchor = hits[i] - label * size
        row, score = places[anchor], head[4 + label, anchor]
        places[anchor] += multi_label
        if score > scores[row] or score != score:
            scores[row], labels[row], anchors[row] = score, label, anchor
    for row in range(len(scores)):
        for axis in range(2):
            centre, side = head[axis, anchors[row]], head[axis + 2, anchors[row]]
            reach = side * np.float32(0.5)
            boxes[row, axis] = centre - reach if to_corners else centre
            boxes[row, axis + 2] = centre + reach if to_corners else side


@helper
def _scan(scores: np.ndarray, threshold: float, hits: np.ndarray) -> int:
    """Lists the positions of scores over the threshold, and of NaN, which must be reported."""
    count, whole = 0, len(scores) & -_STRIDE
    for start in range(0, whole, _STRIDE):
        over = -1
        for offset in range(0, _STRIDE, WIDTH):
            over ^= bits_of(threshold >= load(scores, start + offset)) << offset
        while over:
            hits[count] = start + lowest_bit(over)
            count += 1
            over &= over - 1
    for position in range(whole, len(scores)):
        hits[count] = position
        count += not threshold >= scores[position]
    return count
