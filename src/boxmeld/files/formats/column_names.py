"""What a column or a field can mean, and the names that it goes by."""

import re

from boxmeld.core.errors import InputError
from boxmeld.files.dataset.shapes import CORNERS, CXCYWH, ROLES, shape_in

# In a field order: one value to skip, all the rest to skip, an outline, and keypoints.
IGNORED, REST, POLYGON, POSE = "_", "...", "polygon", "keypoints"
WITH_POLYGON, WITH_POSE = ("label", POLYGON), ("label", *CXCYWH, POSE)
CARRIED = ("track", "difficult", "visibility")  # values of a line that become fields

_NAMES = {
    "image": "imageid imgid image img frame frameid patientid",
    "file_name": "filename file imagename imagefile imagepath filepath path",
    "image_width": "imagewidth imgwidth imagew imgw",
    "image_height": "imageheight imgheight imageh imgh",
    "label": "label class category cls name labelname classname categoryname",
    "class_id": "classid categoryid labelid",
    "score": "score scores confidence conf prob probability",
    "predictions": "predictionstring predstring boxesstring",
    "bbox": "bbox",
    "crowd": "iscrowd isgroupof",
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
_FIELDS = {"image", "label", "score", *ROLES}
_WORDS = {IGNORED, REST, POLYGON, POSE, *CARRIED}


def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def role_of(name: str) -> str | None:
    return _ROLES.get(plain(name))


def parse_fields(text: str) -> tuple[str, ...]:
    """The roles in a field order such as "label score x y w h"."""
    fields = []
    for word in text.replace(",", " ").split():
        role = word if word in _WORDS else role_of(word)
        role = {"class_id": "label", "file_name": "image"}.get(role or "", role)
        if role is None or (role != IGNORED and (role not in _FIELDS | _WORDS or role in fields)):
            raise InputError(f"the field order {text!r} has an unknown or repeated field {word!r}")
        fields.append(role)
    if REST in fields[:-1]:
        raise InputError(f"the field order {text!r} must end at ...")
    for order in WITH_POLYGON, WITH_POSE:
        if order[-1] in fields and tuple(fields) not in (order, (*order, "score")):
            raise InputError(
                f"the field order {text!r} must be '{' '.join(order)}', or that and score"
            )
    if shape_in(fields) is None and POLYGON not in fields:
        raise InputError(
            f"the field order {text!r} needs x1 y1 x2 y2, x y w h or cx cy w h, all in one quote"
        )
    return tuple(fields)
