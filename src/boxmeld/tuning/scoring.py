"""Matches boxes to labels once, and from that gives the mAP of any selection of images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxmeld.core.columns import Columns
from boxmeld.files.tasks.evaluation import Accuracy
from boxmeld.kernels.cpu import judging
from boxmeld.kernels.cpu.jit import compiled
from boxmeld.kernels.cpu.launch import box_like

STEPS = len(judging.THRESHOLDS)


class Matches(NamedTuple):
    """By box. The bits are for IoU 0.5, 0.55 and so on, from the lowest."""

    right: np.ndarray
    ignored: np.ndarray  # it lies on a crowd
    partners: np.ndarray  # its row of `Labels.boxes` at IoU 0.5, or -1
    overlaps: np.ndarray  # with that


class Outcome(NamedTuple):
    """Some boxes' results, by class and descending score."""

    classes: np.ndarray
    images: np.ndarray
    right: np.ndarray
    ignored: np.ndarray
    scores: np.ndarray

    @staticmethod
    def ranked(*columns: np.ndarray) -> "Outcome":
        order = np.lexsort((columns[1], -columns[4], columns[0]))
        return Outcome(*(column[order] for column in columns))

    @staticmethod
    def joined(parts: Sequence["Outcome"]) -> "Outcome":
        return Outcome.ranked(*map(np.concatenate, zip(*parts, strict=True)))

    def at_half_overlap(self) -> tuple[np.ndarray, np.ndarray]:
        """The scores of the boxes that count, and which are right at IoU 0.5."""
        counts = self.ignored & 1 == 0
        return self.scores[counts], (self.right & 1 == 1)[counts]


class Labels:
    """True boxes, whose labels and image ids are below `class_count` and `image_count`."""

    def __init__(
        self, rows: Columns, crowds: np.ndarray, class_count: int, image_count: int
    ) -> None:
        self.class_count, self.image_count = class_count, image_count
        order = np.lexsort((crowds, self._groups_of(rows)))
        self.rows, self.crowds = rows.take(order), crowds[order]
        self.boxes, self._groups = np.asarray(self.rows.boxes), self._groups_of(self.rows)
        self._images, self._classes = np.divmod(self._groups[~self.crowds], class_count)

    def _groups_of(self, rows: Columns) -> np.ndarray:
        return rows.or_zeros(rows.image_ids) * self.class_count + rows.or_zeros(rows.labels)

    def count(self, weights: np.ndarray) -> float:
        return float(weights[self._images].sum())

    def match(self, found: Columns) -> Matches:
        groups, size = self._groups_of(found), len(found)
        firsts, lasts = (self._groups.searchsorted(groups, side) for side in ("left", "right"))
        order = np.flatnonzero(lasts > firsts)
        order = order[np.argsort(-found.scores[order], kind="stable")]
        bits = np.zeros(size, np.int16), np.zeros(size, np.int16)
        matches = Matches(*bits, np.full(size, -1), np.zeros(size))
        boxes, like = (
            np.ascontiguousarray(found.boxes, float),
            box_like(self.boxes.dtype, found.geometry),
        )
        kernel = compiled(judging.match, found.geometry.name)
        kernel((boxes, order, firsts, lasts), self.boxes, self.crowds, tuple(matches), like)
        return matches

    def outcome(self, found: Columns) -> Outcome:
        images, classes = np.divmod(self._groups_of(found), self.class_count)
        return Outcome.ranked(classes, images, *self.match(found)[:2], np.asarray(found.scores))

    def accuracy(self, outcome: Outcome, weights: np.ndarray) -> Accuracy:
        """COCO's figures, with each image counted as often as `weights` says."""
        labelled = np.bincount(self._classes, weights[self._images], self.class_count)
        sums = np.zeros(STEPS)
        compiled(judging.average_precisions)(outcome[:4], weights.astype(float), labelled, sums)
        by_step = 100 * sums / max(int(np.count_nonzero(labelled)), 1)
        return Accuracy(float(by_step.mean()), float(by_step[0]), float(by_step[5]))

    def best_f1(self, outcome: Outcome, weights: np.ndarray) -> tuple[float, float]:
        """The score from which boxes give the highest F1 at IoU 0.5, and that F1."""
        scores, is_right = outcome.at_half_overlap()
        if len(scores) == 0:
            return 0.0, 0.0
        order = np.argsort(-scores)
        f1 = 2 * is_right[order].cumsum() / (np.arange(1, len(order) + 1) + self.count(weights))
        f1[:-1][np.diff(scores[order]) == 0] = 0  # no threshold parts equal scores
        return float(scores[order[f1.argmax()]]), float(f1.max())


def calibration_error(outcome: Outcome) -> float:
    """The mean gap between score and share of right boxes, over ten equal ranges of score."""
    scores, is_right = outcome.at_half_overlap()
    gaps = np.bincount((scores * 10).astype(int).clip(0, 9), scores - is_right)
    return float(abs(gaps).sum() / max(len(scores), 1))
