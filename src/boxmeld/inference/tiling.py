"""Reads a large image a batch of windows at a time, and puts what is found there in its place."""

import math
import os
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL import Image

from boxmeld.core import arrays
from boxmeld.core.columns import Columns
from boxmeld.core.errors import InputError, InputTypeError
from boxmeld.core.masks import Size
from boxmeld.core.progress import progress
from boxmeld.inference import details
from boxmeld.inference.images import PillowPixels, Sliceable, as_rgb

_LARGEST_OVERVIEW = 4096  # pixels a side; a larger image is shrunk as it is read
_WITH_PROGRESS = 100  # windows


class Pieces(NamedTuple):
    """Some windows of one image, as a model is shown them."""

    numbers: np.ndarray
    windows: np.ndarray
    images: list[np.ndarray]
    size: Size  # of the whole image
    zoom: int = 1  # the image's pixels to one of these

    def placed(self, rows: Columns) -> Columns:
        """From the pieces' pixels and places to the image's pixels and the windows' numbers."""
        ids, geometry, boxes = rows.or_zeros(rows.image_ids), rows.geometry, rows.boxes
        if self.zoom > 1:
            boxes = geometry.scaled(boxes, arrays.like(np.full(2, self.zoom), boxes))
            boxes = geometry.clipped(boxes, arrays.like(self.windows[0, 2:], boxes))
        boxes = geometry.shifted(boxes, arrays.like(self.windows[:, :2], boxes)[ids])
        if rows.fields:
            rows = details.moved(rows, self.windows[arrays.on_host(ids), :2], self.zoom, self.size)
        return replace(rows, boxes=boxes, image_ids=arrays.placed(self.numbers, ids)[ids])


def as_sliceable(image: Any) -> Sliceable:
    """Nothing is copied, and a file is decoded once."""
    if isinstance(image, str | os.PathLike | Image.Image):
        return PillowPixels(image)
    if not (hasattr(image, "shape") and hasattr(image, "__getitem__")) or arrays.is_tensor(image):
        kind = type(image).__name__
        raise InputTypeError(
            f"an image must be a path, a PIL image or like a NumPy array, not {kind}"
        )
    if len(image.shape) < 2 or tuple(image.shape[2:]) not in ((), (3,)):
        raise InputError(f"an image must be (H, W, 3) or (H, W), but its shape is {image.shape}")
    return image


def pieces_of(image: Sliceable, windows: np.ndarray, batch_size: int) -> Iterator[Pieces]:
    """The overview comes alone, as its shape would change the padding of tiles beside it."""
    height, width = image.shape[:2]
    has_overview = len(windows) > 1 and windows[-1].tolist() == [0, 0, width, height]
    numbers = np.arange(len(windows) - has_overview)
    is_long = len(windows) >= _WITH_PROGRESS
    with progress("Tiles", len(windows)) if is_long else nullcontext(lambda: None) as advance:
        for first in range(0, len(numbers), batch_size):
            own = numbers[first : first + batch_size]
            parts = [_read(image, *window) for window in windows[own].tolist()]
            yield Pieces(own, windows[own], parts, (height, width))
            for _ in own:
                advance()
        if has_overview:
            longest = max(width, height)
            zoom = 1 if longest <= _LARGEST_OVERVIEW else math.ceil(2 * longest / _LARGEST_OVERVIEW)
            parts = [_overview(image, zoom)]
            yield Pieces(np.array([len(numbers)]), windows[-1:], parts, (height, width), zoom)
            advance()


def _read(image: Sliceable, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    return as_rgb(np.asarray(image[top:bottom, left:right]))


def _overview(image: Sliceable, zoom: int) -> np.ndarray:
    """Each pixel is the mean of `zoom` × `zoom`."""
    height, width = image.shape[:2]
    if zoom == 1:
        return _read(image, 0, 0, width, height)
    step = zoom * max(1024 // zoom, 1)
    small = Image.new("RGB", (math.ceil(width / zoom), math.ceil(height / zoom)))
    for top in range(0, height, step):
        for left in range(0, width, step):
            block = _read(image, left, top, min(left + step, width), min(top + step, height))
            small.paste(Image.fromarray(block).reduce(zoom), (left // zoom, top // zoom))
    return as_rgb(small)
