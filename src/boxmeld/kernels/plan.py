"""What every back end is asked, and what it answers."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from boxmeld.kernels import formulas

Array = Any  # a NumPy array on the host, or a torch tensor on another device

NO_LIMIT = 2**31 - 1  # also the most rows in one call

# Faults in the input, as bits. Back ends skip unusable rows and report; callers decide.
NOT_FINITE, SWAPPED, NEGATIVE_SCORE = 1, 2, 4

# Past these, by bytes per number, an area would overflow.
LARGEST_COORDINATE = {4: 1e18, 8: 1e70}


class Decay(NamedTuple):
    kind: int
    steepness: float
    min_score: float


class Fusion(NamedTuple):
    rule: int
    min_votes: int = 1
    max_score: float = math.inf


class Plan(NamedTuple):
    """A method as numbers: Soft-NMS with `decay`, WBF or NMW with `fusion`, else NMS."""

    overlap: int
    threshold: float
    decay: Decay | None = None
    fusion: Fusion | None = None


class Candidates(NamedTuple):
    """Columns of equal length. Labels, image ids and sources are int64, or None for all alike."""

    boxes: Array
    scores: Array
    labels: Array = None
    image_ids: Array = None
    sources: Array = None
    weights: tuple[float, ...] = (1.0,)  # per source, the largest being 1


class Merged(NamedTuple):
    """One row per output, by image and then by descending score."""

    indices: Array
    scores: Array
    boxes: Array
    faults: int
    leaders: Array = None  # on request, per input row: the best row of its cluster, or -1


class Matching(NamedTuple):
    """A plan's overlap test, fitted to the precision and the geometry of the boxes."""

    overlap: int
    threshold: float
    reach: float  # see `formulas.shape_of`
    least_share: float  # a match covers more than this share of a box's area
    largest_coordinate: float


@lru_cache(maxsize=1024)
def matching_for(plan: Plan, itemsize: int) -> Matching:
    threshold = plan.threshold
    if itemsize == 4:
        rounded = np.float32(threshold)
        if plan.decay is None and plan.fusion is None and float(rounded) > threshold:
            rounded = np.nextafter(rounded, np.float32(0))  # torchvision compares with a double
        threshold = float(rounded)

    felt_above = 0.0 if plan.decay and plan.decay.kind == formulas.GAUSSIAN else threshold
    reach = 1.0
    if plan.overlap == formulas.PROBIOU:
        # Boxes further apart along x or y than this have too great a Bhattacharyya distance.
        distance = -math.log(max(felt_above * (2 - felt_above), 1e-17))
        reach = 1.01 * math.sqrt(4 / 3 * distance) + 0.01
    is_over_union = plan.overlap in (formulas.IOU, formulas.DIOU)
    least_share = 0.99 * felt_above if is_over_union else 0.0  # 0.99 leaves room for rounding
    return Matching(plan.overlap, threshold, reach, least_share, LARGEST_COORDINATE[itemsize])
