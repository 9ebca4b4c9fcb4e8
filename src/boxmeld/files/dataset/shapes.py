"""The ways in which files give a box as numbers."""

from collections.abc import Collection

import numpy as np

from boxmeld.core.geometry import Geometry
from boxmeld.core.types import Array, Boxes

Shape = tuple[str, ...]  # the role of each number

CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
XYXY, YXYX = CORNERS[:4], ("y1", "x1", "y2", "x2")
XYWH, CXCYWH = ("x", "y", "w", "h"), ("cx", "cy", "w", "h")
SHAPES = (CORNERS, XYXY, CXCYWH, ("x1", "y1", "w", "h"), XYWH)
ROLES = frozenset(role for shape in SHAPES for role in shape)
BY_NAME = {"xyxy": XYXY, "xywh": XYWH, "cxcywh": CXCYWH, "yxyx": YXYX}


class _Quads(Geometry):
    """Four corners. Unlike a rotated box, they can be scaled by an image's width and height."""

    name, columns, overlaps = "corners", 8, ()
    inversion = "must be corners"

    def extents(self, boxes: Boxes) -> Array:
        return np.ptp(self.corners(np.asarray(boxes)), axis=1)

    def mirrored(self, boxes: Boxes, widths: Array) -> Boxes:
        return np.where(np.arange(8) % 2, boxes, np.asarray(widths)[:, None] - boxes)

    def corners(self, boxes: np.ndarray) -> np.ndarray:
        return boxes.reshape(-1, 4, 2)


QUADS: Geometry = _Quads()


def shape_in(roles: Collection[str | None]) -> Shape | None:
    """The roles among these that describe a box."""
    return next((shape for shape in SHAPES if all(role in roles for role in shape)), None)


def to_corners(values: np.ndarray, shape: Shape) -> np.ndarray:
    if "w" not in shape:
        return values[:, [1, 0, 3, 2]] if shape == YXYX else values
    x, y, w, h = values.T  # column by column, as NumPy is slow on rows of two
    with np.errstate(invalid="ignore", over="ignore"):  # the rows are checked next
        sides = (
            (x - w / 2, y - h / 2, x + w / 2, y + h / 2) if "cx" in shape else (x, y, x + w, y + h)
        )
    return np.stack(sides, 1)


def from_corners(boxes: np.ndarray, shape: Shape) -> np.ndarray:
    if "w" not in shape:
        return to_corners(boxes, shape)
    x1, y1, x2, y2 = boxes.T
    place = ((x1 + x2) / 2, (y1 + y2) / 2) if "cx" in shape else (x1, y1)
    return np.stack([*place, x2 - x1, y2 - y1]).T
