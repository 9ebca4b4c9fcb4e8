"""`draw`: the sources and their fusion on one image, side by side."""

import colorsys
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxmeld.core.errors import InputError, option
from boxmeld.files.dataset.aligning import align_on_image, unite_images
from boxmeld.files.dataset.matching import match_images
from boxmeld.files.dataset.plain import TableLike, as_table
from boxmeld.files.dataset.table import BoxTable, Entry, with_columns
from boxmeld.files.storage import PathLike
from boxmeld.files.tasks.fusing import Sources
from boxmeld.inference.images import as_rgb
from boxmeld.methods import WBF, Method

_PANEL = 640  # pixels on the longer side
_GAP, _TITLE, _TAG = 12, 38, 20
_MOST_TAGS = 15  # with more boxes, only the best of each class is named
_PAPER, _INK = (24, 26, 31), (240, 240, 240)


def draw(
    sources: Sequence[TableLike],
    image: PathLike,
    method: Method | None = None,
    *,
    image_id: int | str | None = None,
    threshold: float = 0.25,
) -> Image.Image:
    """A panel for each source and one for the fused boxes, of those that score `threshold` or more.

    The boxes are found by the image's file name, or else by `image_id`.
    """
    photo, method = Image.fromarray(as_rgb(image)), method or WBF()
    wanted = Entry(name=Path(image).absolute().as_posix()) if image_id is None else Entry(image_id)
    tables = [as_table(source, f"source {n}") for n, source in enumerate(sources)]
    images, _ = unite_images(tables)
    (number,) = match_images(images, [wanted])
    if number is None:
        name = Path(image).name if image_id is None else image_id
        advice = f"give its id with {option('image_id')}"
        raise InputError(f"{image}: no source has the image {name!r}; {advice}")
    # The photograph gives the size if no file does, but it may be a thumbnail.
    tables = align_on_image(tables, number, images[number].size or photo.size)
    panels = [(Path(table.origin).name, table) for table in tables]
    pooled = Sources(tables)
    if (annotators := pooled.table.annotators) is not None:
        present = np.unique(annotators.shown[:, 1])
        panels = [(annotators.names[at], pooled.table.take(pooled.numbers == at)) for at in present]
    panels.append((f"Fused by {type(method).__name__}", pooled.fuse(method, None)))
    shown = [(title, _on_photo(t.take(t.scores >= threshold), photo)) for title, t in panels]
    return contact_sheet(photo, shown)


def _on_photo(table: BoxTable, photo: Image.Image) -> BoxTable:
    shares = table.in_units(True, "")
    return with_columns(shares, boxes=table.geometry.scaled(shares.boxes, np.array(photo.size)))


def contact_sheet(
    photo: Image.Image, panels: Sequence[tuple[str, BoxTable]], footer: str = ""
) -> Image.Image:
    """A grid of titled copies of `photo`, each with the boxes of an aligned table in pixels."""
    scale = _PANEL / max(photo.size)
    backdrop = photo.resize((math.ceil(photo.width * scale), math.ceil(photo.height * scale)))
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    width, height = max(backdrop.width, _PANEL // 2) + _GAP, backdrop.height + _TITLE
    bottom = math.ceil(len(panels) / columns) * height
    size = columns * width + _GAP, bottom + (_TITLE if footer else _GAP)
    pen = ImageDraw.Draw(sheet := Image.new("RGB", size, _PAPER))
    in_use = np.unique(np.concatenate([table.class_numbers for _, table in panels]))
    colours = {number: _colour(rank) for rank, number in enumerate(in_use.tolist())}
    for place, (title, table) in enumerate(panels):
        x, y = _GAP + place % columns * width, _TITLE + place // columns * height
        sheet.paste(_with_boxes(backdrop, table, scale, colours), (x, y))
        count = f"{len(table):,} {'box' if len(table) == 1 else 'boxes'}"
        pen.text((x, y - 10), f"{title}: {count}", _INK, ImageFont.load_default(19), "ls")
    pen.text((_GAP, bottom + _TITLE / 2), footer, "darkgray", ImageFont.load_default(15), "lm")
    return sheet


def _colour(rank: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep any number of hues apart."""
    hue = (0.5 + rank * (math.sqrt(5) - 1) / 2) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, 1))


def _with_boxes(
    backdrop: Image.Image, table: BoxTable, scale: float, colours: dict[int, tuple[int, ...]]
) -> Image.Image:
    pen = ImageDraw.Draw(panel := backdrop.point(lambda value: value * 0.8), "RGBA")
    table = table.take(np.argsort(-table.scores, kind="stable"))
    corners = (table.geometry.corners(table.boxes) * scale).clip(-10 * _PANEL, 10 * _PANEL)
    if not table.is_rotated:
        corners = corners.clip(1, np.array(panel.size) - 2)
    is_crowded = len(table) > _MOST_TAGS
    for row in reversed(range(len(table))):
        points = [tuple(point) for point in corners[row].tolist()]
        colour = (*colours[table.class_numbers[row]], 210 if is_crowded else 255)
        pen.line([*points, *points[:2]], colour, 1 if is_crowded else 3, "curve")
    best_of_classes = np.sort(np.unique(table.class_numbers, return_index=True)[1])
    font, taken = ImageFont.load_default(15), list[tuple[float, float, float]]()
    for row in best_of_classes[:_MOST_TAGS] if is_crowded else range(len(table)):
        kind = table.class_numbers[row]
        name = table.classes[kind].name or f"#{table.classes[kind].id}"
        text = f"{' '.join(name.split())[:40]} {table.scores[row]:.2f}"
        width = pen.textlength(text, font) + 10
        x, y = min(corners[row].tolist(), key=lambda point: (point[1], point[0]))
        x, y = max(min(x - 1, panel.width - width), 0), max(y - _TAG, 0)
        while any(
            x < right and left < x + width and abs(y - top) < _TAG for left, right, top in taken
        ):
            y += _TAG / 4
        taken.append((x, x + width, y))
        pen.rectangle((x, y, x + width, y + _TAG - 1), colours[kind])
        pen.text((x + 5, y + _TAG / 2), text, _PAPER, font, "lm")
    return panel
