"""How a detector offers keypoints and masks without computing them for every candidate."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from boxmeld.core import arrays
from boxmeld.core.detections import Detections, columns_of, table_of
from boxmeld.core.fields import DECODER, DETAILS, KEYPOINTS, MASKS
from boxmeld.core.masks import Patch, Size


class Details(NamedTuple):
    """Of some candidates, in the pixels of the image that the detector was given."""

    keypoints: np.ndarray | None = None
    masks: Sequence[Patch | None] | None = None


Decoder = Callable[[np.ndarray], Details]  # from the numbers of some rows


def with_decoder(table: Detections, decoder: Decoder) -> Detections:
    """`Ensemble` will call `decoder` for the rows that take part in a result."""
    own = columns_of(table)
    column = np.fromiter(zip(repeat(decoder), range(len(own))), object, len(own))
    fields = {name: values for name, values in own.fields.items() if name not in DETAILS}
    return table_of(replace(own, fields={**fields, DECODER: column}))


def offered(table: Detections, size: Size, factors: Sequence[float] = (1, 1)) -> Detections:
    """With a decoder for what a table holds already. `factors` scale its keypoints."""
    fields = columns_of(table).fields
    if fields.keys().isdisjoint(DETAILS):
        return table

    def decode(rows: np.ndarray) -> Details:
        points = masks = None
        if KEYPOINTS in fields:
            points = arrays.on_host(fields[KEYPOINTS])[rows] * (*factors, 1)
        if MASKS in fields:
            masks = [
                mask and mask.patch().resized(size) for mask in np.asarray(fields[MASKS])[rows]
            ]
        return Details(points, masks)

    return with_decoder(table, decode)
