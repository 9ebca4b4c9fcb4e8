"""`draw`: the sources and their fusion on one image, side by side."""

import colorsys
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from boxmeld.files import pictures
from boxmeld.files.aligning import align, unite_images
from boxmeld.files.fusing import fuse_aligned, pool
from boxmeld.files.matching import match_images
from boxmeld.files.storage import PathLike
from boxmeld.files.table import BoxTable, Entry
from boxmeld.methods import WBF, Method

_PANEL = 640  # pixels on the longer side
_GAP, _TITLE, _TAG = 12, 38, 20
_MOST_TAGS = 15  # with more boxes, only the best of each class is named
_PAPER, _INK = (24, 26, 31), (240, 240, 240)


def draw(
    sources: Sequence[BoxTable],
    image: PathLike,
    method: Method | None = None,
    *,
    image_id: int | str | None = None,
    threshold: float = 0.25,
) -> Image.Image:
    """A panel for each source and one for the fused boxes, of those that score `threshold` or more.

    The boxes are found by the image's file name, or else by `image_id`.
    """
    photo, method = Image.fromarray(pictures.load(Path(image))), method or WBF()
    wanted = Entry(name=Path(image).name) if image_id is None else Entry(image_id)
    images, places = unite_images(sources)
    (number,) = match_images(images, [wanted])
    if number is None:
        raise ValueError(
            f"{image}: no source has the image {wanted.name_or_id!r}; give its id with --image-id"
        )
    own_size = images[number].size or photo.size  # the photograph may be a thumbnail
    on_image = (_on_image(table, at == number) for table, at in zip(sources, places, strict=True))
    tables = align([_rescaled(table, own_size, photo.size) for table in on_image])
    panels = [(Path(table.origin).name, table) for table in tables]
    if voters := (pooled := pool(tables)).voters:
        present = np.unique(voters.ballots[:, 1])
        panels = [(voters.names[at], pooled.take(voters.of_boxes == at)) for at in present]
    panels.append((f"Fused by {type(method).__name__}", fuse_aligned(tables, method, None)))
    shown = [(title, table.take(table.scores >= threshold)) for title, table in panels]
    return contact_sheet(photo, shown)


def _on_image(table: BoxTable, is_wanted: np.ndarray) -> BoxTable:
    """The boxes and voters of one image, which becomes number 0."""
    table = table.take(is_wanted[table.image_numbers])
    if voters := table.voters:
        voters = replace(voters, ballots=voters.ballots[is_wanted[voters.ballots[:, 0]]] * [0, 1])
    return replace(table, image_numbers=table.image_numbers * 0, voters=voters)


def _rescaled(table: BoxTable, old: tuple[float, float], new: tuple[float, float]) -> BoxTable:
    shares = replace(table, images=[Entry(0, size=old)]).in_units(True, "")
    return replace(shares, images=[Entry(0, size=new)]).in_units(False, "")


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
    if table.is_rotated:
        corners = (table.boxes * scale).reshape(-1, 4, 2).clip(-10 * _PANEL, 10 * _PANEL)
    else:
        corners = table.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2) * scale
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
