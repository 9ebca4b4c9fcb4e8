"""`draw`: the sources and their fusion on one image, side by side."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from boxmeld.core.errors import InputError, option
from boxmeld.core.fields import KEYPOINTS, MASKS
from boxmeld.core.tiles import Tiles, as_tiles
from boxmeld.files.dataset import details
from boxmeld.files.dataset.aligning import align_on_image, unite_images
from boxmeld.files.dataset.matching import match_images
from boxmeld.files.dataset.outlines import OUTLINES, POINTS
from boxmeld.files.dataset.plain import TableLike, as_table
from boxmeld.files.dataset.table import BoxTable, Entry, with_columns
from boxmeld.files.storage import PathLike
from boxmeld.files.tasks.fusing import Sources
from boxmeld.files.tasks.painting import contact_sheet
from boxmeld.inference.images import as_rgb
from boxmeld.methods import WBF, Method


def draw(
    sources: Sequence[TableLike],
    image: PathLike,
    method: Method | None = None,
    *,
    image_id: int | str | None = None,
    threshold: float = 0.25,
    tiles: Tiles | int | None = None,
    full_size: bool = False,
) -> Image.Image:
    """A panel for each source and one for the fused boxes, of those that score `threshold` or more.

    The boxes are found by the image's file name, or else by `image_id`. `tiles` shows that grid.
    Panels are 640 pixels long, or with `full_size` as large as the image.
    """
    photo = Image.fromarray(as_rgb(image))
    wanted = Entry(name=Path(image).absolute().as_posix()) if image_id is None else Entry(image_id)
    tables = [as_table(source, f"source {n}") for n, source in enumerate(sources)]
    images, _ = unite_images(tables)
    (number,) = match_images(images, [wanted])
    if number is None:
        name = Path(image).name if image_id is None else image_id
        advice = f"give its id with {option('image_id')}"
        raise InputError(f"{image}: no source has the image {name!r}; {advice}")
    # The photograph gives the size if no file does, but it may be a thumbnail.
    size = images[number].size or photo.size
    tables, windows = align_on_image(tables, number, size), None
    if (grid := as_tiles(tiles)) is not None:
        windows = grid.windows(*map(round, size)) * np.tile(np.divide(photo.size, size), 2)
    panels = [(Path(table.origin).name, table) for table in tables]
    pooled = Sources(details.typed(tables))
    if (annotators := pooled.table.annotators) is not None:
        present = np.unique(annotators.shown[:, 1])
        panels = [(annotators.names[at], pooled.table.take(pooled.numbers == at)) for at in present]
    method = method or WBF()
    panels.append((f"Fused by {type(method).__name__}", pooled.fuse(method, None)))
    shown = [(title, _on_photo(t.take(t.scores >= threshold), photo)) for title, t in panels]
    return contact_sheet(photo, shown, windows=windows, full_size=full_size)


def _on_photo(table: BoxTable, photo: Image.Image) -> BoxTable:
    shares = table.in_units(True, "")
    fields = {}
    if details.has(table, OUTLINES):
        fields[MASKS] = details.masks_of(table)
    if details.has(table, POINTS):
        factors = np.divide(photo.size, 1 if table.normalised else table.image_sizes()[0])
        fields[KEYPOINTS] = details.keypoints_of(table) * (*factors, 1)
    boxes = table.geometry.scaled(shares.boxes, np.array(photo.size))
    return with_columns(shares, boxes=boxes, fields=fields)
