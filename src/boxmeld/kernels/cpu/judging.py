"""COCO's matching of boxes to labels, and its average precision under weights for the images."""

import numpy as np

from boxmeld.kernels.cpu.arithmetic import formulas
from boxmeld.kernels.cpu.memory import load_row
from boxmeld.kernels.formulas import Box

THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


def match(found: tuple, truths: np.ndarray, crowds: np.ndarray, output: tuple, like: Box) -> None:
    """`found` is boxes, an order by descending score, and the first and last label of each's group.

    Crowds come last in a group. `output` gets, for each box, a bit for each threshold at which it
    is right and at which it lies on a crowd, and its label and IoU at the lowest threshold.
    """
    (boxes, order, firsts, lasts), (right, ignored, partners, partner_overlaps) = found, output
    taken, overlaps = np.zeros(len(truths), np.int64), np.empty(len(truths))
    for row in order:
        shape, highest = formulas.shape_of(load_row(boxes, row, like), 1.0), 0.0
        for label in range(firsts[row], lasts[row]):
            other, o = formulas.shape_of(load_row(truths, label, like), 1.0), 0.0
            if formulas.envelope_intersection(shape, other) > 0:
                o = formulas.overlap(formulas.IOU, shape, other)
            if crowds[label] and o > 0:  # the share of the box that lies in the crowd
                o *= (1 + other[4] / shape[4]) / (1 + o)
            overlaps[label], highest = o, max(o, highest)
        for step in range(len(THRESHOLDS)):
            bar, best, bit = THRESHOLDS[step], -1, 1 << step
            if highest < bar:
                break
            for label in range(firsts[row], lasts[row]):
                if crowds[label] and best >= 0:
                    break
                if overlaps[label] >= bar and (crowds[label] or not taken[label] & bit):
                    bar, best = overlaps[label], label
            if best >= 0 and crowds[best]:
                ignored[row] |= bit
            elif best >= 0:
                taken[best] |= bit
                right[row] |= bit
                if step == 0:
                    partners[row], partner_overlaps[row] = best, bar


def average_precisions(
    ranked: tuple, weights: np.ndarray, labelled: np.ndarray, sums: np.ndarray
) -> None:
    """Adds each class's AP at each threshold to `sums`.

    `ranked` is classes, images and the two sets of bits, by class and descending score. An image
    counts `weights[image]` times, and `labelled` is each class's number of objects so counted.
    """
    classes, images, right, ignored = ranked
    steps = len(THRESHOLDS)
    hits, skipped = np.zeros(steps), np.zeros(steps)
    best = np.zeros((steps, len(_RECALLS)))  # the highest precision up to the next recall
    seen = 0.0
    for row in range(len(classes)):
        weight, total = weights[images[row]], labelled[classes[row]]
        seen += weight
        for step in range(steps if weight * total > 0 and right[row] | ignored[row] else 0):
            skipped[step] += weight * (ignored[row] >> step & 1)
            if right[row] >> step & 1:
                hits[step] += weight
                at = np.searchsorted(_RECALLS, hits[step] / total, "right") - 1
                best[step, at] = max(best[step, at], hits[step] / (seen - skipped[step]))
        if row + 1 == len(classes) or classes[row + 1] != classes[row]:
            for step in range(steps):
                precision = 0.0
                for at in range(len(_RECALLS) - 1, -1, -1):
                    precision, best[step, at] = max(precision, best[step, at]), 0
                    sums[step] += precision / len(_RECALLS)
                hits[step] = skipped[step] = 0
            seen = 0.0
