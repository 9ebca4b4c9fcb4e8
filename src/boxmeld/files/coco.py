"""COCO JSON: a list of results, or a data set with images, categories and annotations."""

import re
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from boxmeld.files import cells, roles, storage
from boxmeld.files.matching import with_ids, without_extension
from boxmeld.files.table import (
    BoxTable,
    Entry,
    Layout,
    Locator,
    check_boxes,
    complete_scores,
    factorize,
    known_size,
    looks_normalised,
    refuse_first,
)

_ABSENT = float("-inf")  # JSON cannot spell it
_BATCH = 500_000  # records encoded at a time


# Millions of these are made, and with gc=False the collector never visits them.
class _Box(msgspec.Struct, array_like=True, gc=False):
    x: float
    y: float
    w: float
    h: float
    surplus: float = _ABSENT  # msgspec could refuse it, but would not say in which record


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: _Box
    score: float = _ABSENT
    iscrowd: bool | float | None = None


class _Image(msgspec.Struct):
    id: int | str
    file_name: str | None = None
    width: int | float | None = None
    height: int | float | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int | None = None


class _DataSet(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Annotation] = []


def read(path: Path) -> BoxTable:
    text = storage.read_text(path)
    try:
        content = msgspec.json.decode(text, type=list[_Annotation] | _DataSet, strict=False)
        if isinstance(content, list):
            return _as_table(path, content, [], [], Layout("coco-results"))
        sections = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        sections.pop("annotations", None)
        preamble = {key: msgspec.json.decode(section) for key, section in sections.items()}
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}: not COCO JSON: {error}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(_describe_syntax_error(path, text, error)) from error
    images = [
        Entry(image.id, image.file_name, known_size(image.width, image.height), details)
        for image, details in zip(content.images, preamble.pop("images"), strict=True)
    ]
    classes = [
        Entry(kind.id, None if kind.name is None else str(kind.name), details=details)
        for kind, details in zip(content.categories, preamble.pop("categories", []), strict=True)
    ]
    layout = Layout("coco-dataset", preamble=preamble)
    return _as_table(path, content.annotations, images, classes, layout)


def _describe_syntax_error(path: Path, text: str, error: Exception) -> str:
    if not text.strip():
        return f"{path}: the file is empty; results with no boxes are written []"
    if (byte := re.search(r"\(byte (\d+)\)", str(error))) is None:
        return f"{path}: {error}"
    content, at = text.encode(), int(byte[1])
    line, near = content.count(b"\n", 0, at) + 1, content[at : at + 12].decode(errors="replace")
    return f"{path}, line {line}: {error}, at {near!r}"


def _as_table(
    path: Path, rows: list[_Annotation], images: list[Entry], classes: list[Entry], layout: Layout
) -> BoxTable:
    def column(field: str, dtype: type = np.float64) -> np.ndarray:
        return np.fromiter(map(attrgetter(field), rows), dtype, len(rows))

    def where(row: int) -> str:
        return f"{path}, at ${'.annotations' if layout.format == 'coco-dataset' else ''}[{row}]"

    boxes = roles.to_corners(np.stack([column(f"bbox.{k}") for k in roles.XYWH], 1), roles.XYWH)
    refuse_first(column("bbox.surplus") != _ABSENT, where, "bbox has over 4 values")
    scores = column("score")
    scores = complete_scores(scores, scores == _ABSENT, where)
    check_boxes(boxes, scores, where)
    image_numbers, images = _look_up(path, rows, "image_id", images, where)
    class_numbers, classes = _look_up(path, rows, "category_id", classes, where)
    extras = {}
    if any(map(attrgetter("iscrowd"), rows)):
        extras["iscrowd"] = cells.spread([0, 1], column("iscrowd", bool).astype(np.int64))
    normalised = looks_normalised(boxes)
    layout = Layout(layout.format, normalised, preamble=layout.preamble)
    columns = boxes, scores, image_numbers, class_numbers
    return BoxTable(str(path), *columns, images, classes, layout, normalised, extras)


def _look_up(
    path: Path, rows: list[_Annotation], field: str, listed: list[Entry], where: Locator
) -> tuple[np.ndarray, list[Entry]]:
    """Each row's position among the listed entries, or among those in use if none are listed."""
    numbers, ids = factorize(list(map(attrgetter(field), rows)))
    entries = listed or [_entry(field, id) for id in {str(id): id for id in ids}.values()]
    positions = {str(entry.id_or_name): at for at, entry in enumerate(entries)}
    for at, entry in enumerate(entries):
        if positions[str(entry.id_or_name)] != at:
            raise ValueError(f"{path}: the {field} {entry.id!r} is listed twice")
    numbers = np.array([positions.get(str(id), -1) for id in ids], np.int64)[numbers]
    refuse_first(
        numbers < 0, where, lambda row: f"{field} {getattr(rows[row], field)!r} is not listed"
    )
    return numbers, entries


def _entry(field: str, id: int | str) -> Entry:
    if field == "category_id" and isinstance(id, str) and not re.match(cells.WHOLE_NUMBER, id):
        return Entry(name=id)
    return Entry(id)


def write_results(table: BoxTable, path: Path) -> None:
    stems = cells.as_ids([without_extension(image.name_or_id) for image in table.images])
    if len(set(stems)) < len(stems):
        stems = [image.name_or_id for image in table.images]
    image_ids = [
        stem if image.id is None else image.id
        for image, stem in zip(table.images, stems, strict=True)
    ]
    class_ids = [kind.id_or_name for kind in table.classes]
    _write(table, path, image_ids, class_ids, None)


def write_dataset(table: BoxTable, path: Path) -> None:
    images, classes = with_ids(table.images, first=1), with_ids(table.classes, first=1)
    sections = {
        **table.layout.preamble,
        "images": [_image_record(image) for image in images],
        "categories": [
            {**kind.details, "id": kind.id, "name": kind.name_or_id} for kind in classes
        ],
    }
    _write(table, path, [image.id for image in images], [kind.id for kind in classes], sections)


def _image_record(image: Entry) -> dict[str, Any]:
    size = dict(zip(("width", "height"), image.size, strict=True)) if image.size else {}
    return {**image.details, "id": image.id, "file_name": image.name_or_id, **size}


def _write(
    table: BoxTable,
    path: Path,
    image_ids: Sequence[object],
    class_ids: Sequence[object],
    sections: dict[str, Any] | None,
) -> None:
    """Records are joined as columns of text, since ids may mix numbers and text."""
    if not (table.layout.format.startswith("coco") and table.layout.normalised):
        table = table.in_units(False, "COCO JSON is in pixels, but these boxes are normalised")
    columns = cells.number_columns(table, roles.XYWH)
    columns["image"] = cells.spread(_as_json(image_ids), table.image_numbers)
    columns["class"] = cells.spread(_as_json(class_ids), table.class_numbers)
    columns["crowd"] = pl.Series(crowds(table)).cast(pl.Int8)
    frame = pl.DataFrame(columns).with_row_index("id", offset=1)
    template = '"image_id":{},"category_id":{},"bbox":[{},{},{},{}],"score":{}'
    values: list[Any] = ["image", "class", *roles.XYWH, "score"]
    opening, closing = b"[\n", b"]\n"
    if sections is not None:
        template = '"id":{},' + template + ',"area":{},"iscrowd":{}'
        values = ["id", *values, (pl.col("w") * pl.col("h")).round(10), "crowd"]
        opening, closing = msgspec.json.encode(sections)[:-1] + b',"annotations":[\n', b"]}\n"
    ending = pl.when(pl.col("id") < len(frame)).then(pl.lit("},")).otherwise(pl.lit("}"))
    record = pl.concat_str(pl.lit("{"), pl.format(template, *values), ending)
    with storage.writing(path) as stream:
        stream.write(opening)
        for batch in frame.iter_slices(_BATCH):
            lines = batch.select(record).write_csv(include_header=False, quote_style="never")
            stream.write(lines.encode())
        stream.write(closing)


def _as_json(ids: Sequence[object]) -> list[str]:
    return [msgspec.json.encode(id).decode() for id in ids]


def crowds(table: BoxTable) -> np.ndarray:
    """Which boxes mark a crowd, on which COCO counts no detection as right or wrong."""
    if "iscrowd" not in table.extras:
        return np.zeros(len(table), bool)
    marks = table.extras["iscrowd"].str.to_lowercase()
    return marks.is_in(["1", "1.0", "true"]).fill_null(False).to_numpy()
