"""Measures, on a sample, how well a reading fits: with the images, and with another source."""

from typing import NamedTuple

import numpy as np

from boxmeld import ops
from boxmeld.core.arrays import best_first
from boxmeld.files.dataset.matching import class_places
from boxmeld.files.dataset.table import BoxTable

_MOST_BOXES, _MOST_IMAGES, _MOST_PAIRS = 2_000, 100, 20_000
_BEST_OF_IMAGE = 3
_SAME_PLACE = 0.5  # IoU
_MARGIN = 0.01  # of the image, by which a box may leave it


def sample_in_known_images(table: BoxTable) -> BoxTable:
    sample = table.take(_evenly(np.arange(len(table)), _MOST_BOXES))
    return sample.take(~np.isnan(_boxes(sample, normalised=True)).any(1))


def lie_inside(sample: BoxTable) -> np.ndarray:
    shares = _boxes(sample, normalised=True)
    return (abs(shares - 0.5) <= 0.5 + _MARGIN).all(1) & (shares[:, 2:] >= shares[:, :2]).all(1)


def have_centres_outside(sample: BoxTable) -> np.ndarray:
    shares = _boxes(sample, normalised=True)
    return (abs(shares[:, :2] + shares[:, 2:] - 1) > 1).any(1)


def samples(table: BoxTable, other: BoxTable) -> tuple[BoxTable, BoxTable]:
    """On some images that both have: a table's few best boxes, and all of the other's, by image."""
    ours, theirs = (np.bincount(t.image_numbers, minlength=len(t.images)) for t in (table, other))
    shared = np.flatnonzero((ours > 0) & (theirs > 0))
    affordable = _MOST_PAIRS // (_BEST_OF_IMAGE * max(int(theirs.max(initial=1)), 1))
    is_chosen = np.zeros(len(table.images), bool)
    is_chosen[_evenly(shared, min(max(affordable, 10), _MOST_IMAGES))] = True
    table, other = (t.take(np.flatnonzero(is_chosen[t.image_numbers])) for t in (table, other))
    best = best_first(table.scores, _BEST_OF_IMAGE, table.image_numbers)
    everything = best_first(other.scores, len(other), other.image_numbers)
    return table.take(np.asarray(best)), other.take(np.asarray(everything))


def are_among_best(other: BoxTable) -> np.ndarray:
    """For the second of `samples`: which boxes score as high as an image's few best."""
    images = other.image_numbers
    last = np.minimum(
        images.searchsorted(images) + _BEST_OF_IMAGE, images.searchsorted(images, "right")
    )
    return other.scores >= other.scores[last - 1]


def can_compare(sample: BoxTable, other: BoxTable) -> bool:
    return len(sample) > 0 and not np.isnan(_boxes(sample, other.normalised)).any()


class Meetings(NamedTuple):
    """The pairs of boxes that are in one place. Of one box's pairs, the other's best is last."""

    size: int  # of the sample
    ours: np.ndarray
    theirs: np.ndarray
    overlaps: np.ndarray

    def marks(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Which boxes of the sample are in a pair, or in one `among` those."""
        return np.bincount(self.ours[among], minlength=self.size) > 0

    def with_best(self) -> "Meetings":
        """One pair for each box that has any."""
        last = np.unique(self.ours[::-1], return_index=True)[1]
        return Meetings(self.size, *(column[::-1][last] for column in self[1:]))

    def same_class(self, sample: BoxTable, other: BoxTable) -> np.ndarray:
        """For each pair."""
        classes = class_places(other, sample)[sample.class_numbers]
        return classes[self.ours] == other.class_numbers[self.theirs]


def meetings(sample: BoxTable, other: BoxTable, by_chance: bool = False) -> Meetings:
    """`by_chance` looks in the next image instead."""
    images, own = np.unique(other.image_numbers), sample.image_numbers
    own = images[(images.searchsorted(own) + by_chance) % len(images)]
    starts, stops = (other.image_numbers.searchsorted(own, side) for side in ("left", "right"))
    ours = np.arange(len(sample)).repeat(stops - starts)
    theirs = starts[ours] + np.arange(len(ours)) - ours.searchsorted(ours)
    a, b = (np.nan_to_num(_boxes(t, other.normalised)) for t in (sample, other))
    for boxes in (a, b):  # a wrong reading may turn a box inside out
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
    overlaps = ops.paired_iou(a[ours], b[theirs])
    near = np.flatnonzero(overlaps > _SAME_PLACE)
    near = near[np.lexsort((overlaps[near], other.scores[theirs[near]]))]
    return Meetings(len(sample), ours[near], theirs[near], overlaps[near])


def _boxes(table: BoxTable, normalised: bool) -> np.ndarray:
    """Upright, in that unit, and NaN where an image's size would be needed and is unknown."""
    boxes = table.geometry.envelopes(table.boxes)
    if normalised == table.normalised:
        return boxes
    sizes = [table.images[number].size or (np.nan,) * 2 for number in table.image_numbers.tolist()]
    factors = np.tile(np.reshape(sizes, (-1, 2)), 2)
    return boxes / factors if normalised else boxes * factors


def _evenly(values: np.ndarray, most: int) -> np.ndarray:
    return values[:: len(values) // most + 1] if len(values) > most else values
