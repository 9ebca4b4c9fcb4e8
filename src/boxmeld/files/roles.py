"""What a column or a field can mean, and the names that it goes by."""

import re
from collections.abc import Collection, Sequence

import numpy as np

CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
XYXY = CORNERS[:4]
XYWH = ("x", "y", "w", "h")
CXCYWH = ("cx", "cy", "w", "h")
SHAPES = (CORNERS, XYXY, CXCYWH, ("x1", "y1", "w", "h"), XYWH)
IGNORED = "_"

_NAMES = {
    "image": "imageid imgid image img frame frameid patientid",
    "file_name": "filename file imagename imagefile imagepath filepath path",
    "image_width": "imagewidth imgwidth imagew imgw",
    "image_height": "imageheight imgheight imageh imgh",
    "label": "label class category cls name labelname classname categoryname",
    "class_id": "classid categoryid labelid",
    "score": "score scores confidence conf prob probability",
    "predictions": "predictionstring",
    "angle": "angle rotation theta",
    "x": "x bboxx",
    "y": "y bboxy",
    "w": "w width bboxw bboxwidth boxwidth",
    "h": "h height bboxh bboxheight boxheight",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "x1": "x1 xmin minx left xtl",
    "y1": "y1 ymin miny top ytl",
    "x2": "x2 xmax maxx right xbr",
    "y2": "y2 ymax maxy bottom ybr",
    **{corner: corner for corner in CORNERS[4:]},
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_FIELDS = {"label", "score", *(role for shape in SHAPES for role in shape)}


def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def role_of(name: str) -> str | None:
    return _ROLES.get(plain(name))


def shape_in(roles: Collection[str | None]) -> tuple[str, ...] | None:
    """The roles among these that describe a box."""
    return next((shape for shape in SHAPES if all(role in roles for role in shape)), None)


def parse_fields(text: str) -> tuple[str, ...]:
    """The roles in a field order such as "label score x y w h"."""
    fields = []
    for word in text.replace(",", " ").split():
        role = IGNORED if word == IGNORED else role_of(word)
        role = "label" if role == "class_id" else role
        if role is None or (role != IGNORED and (role not in _FIELDS or role in fields)):
            raise ValueError(f"the field order {text!r} has an unknown or repeated field {word!r}")
        fields.append(role)
    if shape_in(fields) is None:
        raise ValueError(
            f"the field order {text!r} needs x1 y1 x2 y2, x y w h or cx cy w h, all in one quote"
        )
    return tuple(fields)


def to_corners(values: np.ndarray, shape: Sequence[str]) -> np.ndarray:
    if "w" not in shape:
        return values
    place, size = values[:, :2], values[:, 2:]
    with np.errstate(invalid="ignore", over="ignore"):  # the rows are checked next
        if "cx" in shape:
            return np.hstack([place - size / 2, place + size / 2])
        return np.hstack([place, place + size])


def from_corners(boxes: np.ndarray, shape: Sequence[str]) -> np.ndarray:
    if "w" not in shape:
        return boxes
    low, high = boxes[:, :2], boxes[:, 2:]
    return np.hstack([(low + high) / 2 if "cx" in shape else low, high - low])


def count_outside(values: np.ndarray, shape: Sequence[str]) -> int:
    """How many normalised boxes leave the image: the sign of fields read in the wrong order."""
    return int((abs(to_corners(values, shape) - 0.5) > 0.51).any(1).sum())
