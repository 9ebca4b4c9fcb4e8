"""What every back end is asked, and what it answers."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec
import numpy as np

from boxmeld.core.geometry import Geometry
from boxmeld.core.limits import LARGEST_COORDINATE
from boxmeld.core.types import Boxes, Integers, Scores
from boxmeld.kernels import formulas
from boxmeld.kernels.voters import Voters


@cache
def code_of(name: str) -> int:
    """An overlap, a decay or a rule as `formulas` numbers it."""
    return getattr(formulas, name.upper())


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

    overlap: str
    threshold: float
    decay: Decay | None = None
    fusion: Fusion | None = None


class Candidates(msgspec.Struct, frozen=True):
    """Columns of equal length. Where one is None, all boxes are alike in that."""

    boxes: Boxes
    scores: Scores
    labels: Integers | None
    image_ids: Integers | None
    voter_numbers: Integers | None
    voters: Voters
    geometry: Geometry


class Merged(msgspec.Struct, frozen=True):
    """One row per output, by image and then by descending score."""

    indices: Integers
    scores: Scores
    boxes: Boxes
    faults: int
    leaders: Integers | None  # with fusion, per input row: the best row of its cluster, or -1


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
    if plan.overlap == "probiou":
        # Boxes further apart along x or y than this have too great a Bhattacharyya distance.
        distance = -math.log(max(felt_above * (2 - felt_above), 1e-17))
        reach = 1.01 * math.sqrt(4 / 3 * distance) + 0.01
    is_over_union = plan.overlap in ("iou", "diou")
    least_share = 0.99 * felt_above if is_over_union else 0.0  # 0.99 leaves room for rounding
    largest = LARGEST_COORDINATE[itemsize]
    return Matching(code_of(plan.overlap), threshold, reach, least_share, largest)
