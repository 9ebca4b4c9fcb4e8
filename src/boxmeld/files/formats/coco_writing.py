"""Writes COCO JSON. Records are joined as columns of text, since ids may mix numbers and text."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from boxmeld.files import storage
from boxmeld.files.dataset import details, quads, shapes
from boxmeld.files.dataset.entries import with_ids
from boxmeld.files.dataset.matching import without_extension
from boxmeld.files.dataset.outlines import OUTLINES, POINTS
from boxmeld.files.dataset.table import CROWD, BoxTable, Entry
from boxmeld.files.formats import cells, contents

_BATCH = 50_000  # records encoded at a time
_OWN_KEYS = {"id", "image_id", "file_name", "category_id", "score", "bbox", "poly", "rbox", CROWD}

Record = dict[str, pl.Series | list[pl.Series]]  # each key's JSON text, or numbers for a list


def write_results(table: BoxTable, path: Path) -> set[str]:
    stems = cells.as_ids([without_extension(image.name_or_id) for image in table.images])
    if len(set(stems)) < len(stems):
        stems = [image.name_or_id for image in table.images]
    pairs = zip(table.images, stems, strict=True)
    image_ids = [stem if image.id is None else image.id for image, stem in pairs]
    record = _record(table, image_ids, [kind.id_or_name for kind in table.classes])
    kept = {
        *record,
        *([] if any(k.id is not None for k in table.classes) else [contents.CLASS_NAMES]),
    }
    if table.layout.format == "coco-results" and all(i.name and i.id for i in table.images):
        names = _as_json(image.name for image in table.images)
        record["file_name"] = cells.spread(names, table.image_numbers)
    if "file_name" in record or all(image.id is None for image in table.images):
        kept.add(contents.FILE_NAMES)
    if CROWD in table.fields:
        record[CROWD] = pl.Series(table.crowds).cast(pl.Int8)
    _write(record, path, b"[\n", b"]\n")
    return kept | {CROWD}


def write_dataset(table: BoxTable, path: Path) -> set[str]:
    images, classes = with_ids(table.images, first=1), with_ids(table.classes, first=1)
    sections = {
        **table.layout.preamble,
        "images": [_image_record(image) for image in images],
        "categories": [{**k.details, "id": k.id, "name": k.name_or_id} for k in classes],
    }
    cells.check_geometry(table, shapes.XYWH)
    record = _record(table, [image.id for image in images], [kind.id for kind in classes])
    ids = table.fields["id"].tolist() if "id" in table.fields else [None]
    are_ids = set(map(type, ids)) == {int} and len(set(ids)) == len(ids)
    _, _, width, height = record["bbox"]
    area, given_area = (width * height).round(10), record.get("area")
    if isinstance(given_area, pl.Series):  # a mask's own
        area = given_area.fill_null(area.cast(pl.String))
    numbers = pl.Series(ids) if are_ids else pl.int_range(1, len(table) + 1, eager=True)
    record = {"id": numbers, **record, "area": area, CROWD: pl.Series(table.crowds).cast(pl.Int8)}
    _write(record, path, msgspec.json.encode(sections)[:-1] + b',"annotations":[\n', b"]}\n")
    return set(contents.of(table)) - (_OWN_KEYS - record.keys())


def _image_record(image: Entry) -> dict[str, Any]:
    size = dict(zip(("width", "height"), image.size, strict=True)) if image.size else {}
    return {**image.details, "id": image.id, "file_name": image.name_or_id, **size}


def _record(table: BoxTable, image_ids: Sequence[object], class_ids: Sequence[object]) -> Record:
    if not (table.layout.format.startswith("coco") and table.layout.normalised):
        table = table.in_units(False, "COCO JSON is in pixels, but these boxes are normalised")
    shape = shapes.CORNERS if table.is_rotated else shapes.XYWH
    numbers = cells.number_columns(table, shape)
    record: Record = {
        "image_id": cells.spread(_as_json(image_ids), table.image_numbers),
        "category_id": cells.spread(_as_json(class_ids), table.class_numbers),
        "poly" if table.is_rotated else "bbox": [numbers[role] for role in shape],
        "score": numbers["score"],
    }
    if table.is_rotated:
        record["rbox"] = list(map(pl.Series, quads.to_rotated(table.boxes).round(6).T))
    for name, column in contents.fields(table).items():
        if name in (POINTS, OUTLINES) and details.has(table, name):
            column = details.as_json(table, name)
        if name not in _OWN_KEYS:
            texts = [None if value is None else cells.json_text(value) for value in column]
            record[name] = pl.Series(texts, dtype=pl.String)
    return record


def _write(record: Record, path: Path, opening: bytes, closing: bytes) -> None:
    """A key whose value is missing is left out of that record."""
    columns: dict[str, pl.Series] = {}
    parts: list[pl.Expr] = []
    for key, value in record.items():
        start = ("," if parts else "{") + cells.json_text(key) + ":"
        listed = value if isinstance(value, list) else [value]
        own = {str(len(columns) + at): column for at, column in enumerate(listed)}
        columns |= own
        if isinstance(value, list):
            joined = [item for name in own for item in (pl.lit(","), pl.col(name))][1:]
            parts += [pl.lit(start + "["), *joined, pl.lit("]")]
        elif value.null_count():
            parts.append((pl.lit(start) + pl.col(*own)).fill_null(""))
        else:
            parts += [pl.lit(start), pl.col(*own)]
    frame = pl.DataFrame(columns)
    with storage.writing(path) as stream:
        stream.write(opening)
        for first in range(0, len(frame), _BATCH):
            batch = frame[first : first + _BATCH].select(pl.concat_str(parts))
            text = batch.write_csv(
                include_header=False, quote_style="never", line_terminator="},\n"
            )
            is_last = first + _BATCH >= len(frame)
            stream.write((text[:-2] + "\n" if is_last else text).encode())
        stream.write(closing)


def _as_json(values: Iterable[object]) -> list[str]:
    return list(map(cells.json_text, values))
