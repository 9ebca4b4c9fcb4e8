"""The boxes of one class in one image, as the methods see them."""

from typing import NamedTuple

import numpy as np

DROPPED = 2**32 - 1


class Group(NamedTuple):
    """A method rewrites boxes and scores in place, and gives each member a leader.

    The members that lead themselves are the output.
    """

    boxes: np.ndarray
    scores: np.ndarray
    voter_numbers: np.ndarray
    leaders: np.ndarray
