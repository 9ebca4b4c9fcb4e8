"""Reads COCO JSON: a list of results, or a data set with images, categories and annotations."""

import re
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from boxmeld.core.errors import InputError
from boxmeld.core.fields import as_objects
from boxmeld.files import storage
from boxmeld.files.dataset import readings, shapes
from boxmeld.files.dataset.table import CROWD, BoxTable, Entry, Layout, detections_of, factorize
from boxmeld.files.formats.cells import WHOLE_NUMBER
from boxmeld.files.formats.rows import Locator, Parsed, complete_scores, known_size, refuse_first

_ABSENT = float("-inf")  # JSON cannot spell it
_Row = TypeVar("_Row")


# Millions of these are made, and with gc=False the collector never visits them.
class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, ...] = ()
    score: float = _ABSENT
    file_name: str | None = None
    iscrowd: bool | float | None = None
    id: int | str | None = None
    area: float | None = None
    poly: tuple[float, ...] = ()  # Ultralytics' OBB results have the corners, and the same box
    rbox: tuple[float, ...] = ()  # again with an angle


class _PlainAnnotation(_Annotation, forbid_unknown_fields=True, gc=False):
    pass


class _Image(msgspec.Struct):
    id: int | str
    file_name: str | None = None
    width: int | float | None = None
    height: int | float | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int | None = None


class _DataSet(msgspec.Struct, Generic[_Row]):
    images: list[_Image]
    categories: list[_Category] = []
    annotations: list[_Row] = []


def read(path: Path) -> Parsed:
    text = storage.read_text(path)
    try:
        content, fields = _decode(text.content)
        if isinstance(content, list):
            return _parse(path, content, fields, [], [], Layout("coco-results"))
        sections = msgspec.json.decode(text.content, type=dict[str, msgspec.Raw])
        sections.pop("annotations", None)
        preamble = {key: msgspec.json.decode(section) for key, section in sections.items()}
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not COCO JSON: {error}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(_describe_syntax_error(path, text, error)) from error
    images = [
        Entry(image.id, image.file_name, known_size(image.width, image.height), details)
        for image, details in zip(content.images, preamble.pop("images"), strict=True)
    ]
    classes = [
        Entry(kind.id, None if kind.name is None else str(kind.name), details=details)
        for kind, details in zip(content.categories, preamble.pop("categories", []), strict=True)
    ]
    layout = Layout("coco-dataset", preamble=preamble)
    return _parse(path, content.annotations, fields, images, classes, layout)


def _decode(text: str) -> tuple[Any, dict[str, np.ndarray]]:
    """The content, and the keys of annotations that boxmeld only carries."""

    def decode(row: Any) -> Any:
        return msgspec.json.decode(text, type=list[row] | _DataSet[row], strict=False)

    try:
        return decode(_PlainAnnotation), {}
    except msgspec.ValidationError:  # most files have no other keys, and are spared this
        content, loose = decode(_Annotation), decode(dict[str, msgspec.Raw])
    rows = loose if isinstance(loose, list) else loose.annotations
    keys = [k for k in dict.fromkeys(chain(*rows)) if k not in _Annotation.__struct_fields__]
    return content, {key: as_objects([_scalar(row.get(key)) for row in rows]) for key in keys}


def _scalar(raw: msgspec.Raw | None) -> object:
    """Lists and objects, such as masks, stay as their JSON text."""
    if raw is None:
        return None
    return raw.copy() if bytes(memoryview(raw)[:1]) in b"[{" else msgspec.json.decode(raw)


def _describe_syntax_error(path: Path, text: storage.Text, error: Exception) -> str:
    if not text.content.strip():
        return f"{path}: the file is empty; results with no boxes are written []"
    if (byte := re.search(r"\(byte (\d+)\)", str(error))) is None:
        return f"{path}: {error}"
    content, at = text.content.encode(), int(byte[1])
    line, near = content.count(b"\n", 0, at) + 1, content[at : at + 12].decode(errors="replace")
    return f"{path}, line {text.line_in_file(line)}: {error}, at {near!r}"


def _parse(
    path: Path,
    rows: list[_Annotation],
    fields: dict[str, np.ndarray],
    images: list[Entry],
    classes: list[Entry],
    layout: Layout,
) -> Parsed:
    def where(row: int) -> str:
        return f"{path}, at ${'.annotations' if layout.format == 'coco-dataset' else ''}[{row}]"

    shape = shapes.CORNERS if rows and rows[0].poly else shapes.XYWH
    boxes = shapes.to_corners(_numbers(rows, shape, where), shape)
    scores = np.fromiter(map(attrgetter("score"), rows), np.float64, len(rows))
    scores = complete_scores(scores, scores == _ABSENT, where)
    declared = range(len(classes)) if classes else None
    image_numbers, images = _images(path, rows, images, where)
    class_numbers, classes = _look_up(path, rows, "category_id", classes, where)
    if any(map(attrgetter("iscrowd"), rows)):
        fields[CROWD] = np.fromiter(map(attrgetter("iscrowd"), rows), bool, len(rows))
    for key in ["id", "area"][: 1 + ("segmentation" in fields)]:  # else it is the box's area
        if rows and getattr(rows[0], key) is not None:
            fields[key] = as_objects(list(map(attrgetter(key), rows)))
    detections = detections_of(boxes, scores, class_numbers, image_numbers, fields)
    layout = Layout(layout.format, shape=shape, preamble=layout.preamble)
    table = BoxTable(str(path), detections, images, classes, layout, declared=declared)
    return Parsed(readings.with_guessed_units(table), where)


def _numbers(rows: list[_Annotation], shape: shapes.Shape, where: Locator) -> np.ndarray:
    key, width = "poly" if shape == shapes.CORNERS else "bbox", len(shape)
    lists = list(map(attrgetter(key), rows))
    if set(map(len, lists)) - {width}:
        row = next(row for row, numbers in enumerate(lists) if len(numbers) != width)
        count = "over" if len(lists[row]) > width else "under"
        cause = f"has {count} {width} values" if lists[row] else "is missing"
        raise InputError(f"{where(row)}: {key} {cause}")
    return np.fromiter(chain.from_iterable(lists), np.float64, width * len(rows)).reshape(-1, width)


def _images(
    path: Path, rows: list[_Annotation], listed: list[Entry], where: Locator
) -> tuple[np.ndarray, list[Entry]]:
    """Results may name each image's file. Ultralytics gives `1.jpg` and `01.jpg` one id."""
    if listed or not rows or rows[0].file_name is None:
        return _look_up(path, rows, "image_id", listed, where)
    numbers, pairs = factorize(list(map(attrgetter("image_id", "file_name"), rows)))
    is_unnamed = np.array([name is None for _, name in pairs])[numbers]
    refuse_first(is_unnamed, where, "the file_name is missing, though other boxes have one")
    return numbers, [Entry(*pair) for pair in pairs]


def _look_up(
    path: Path, rows: list[_Annotation], field: str, listed: Sequence[Entry], where: Locator
) -> tuple[np.ndarray, list[Entry]]:
    """Each row's position among the listed entries, or among those in use if none are listed."""
    numbers, ids = factorize(list(map(attrgetter(field), rows)))
    entries = list(listed) or [_entry(field, id) for id in {str(id): id for id in ids}.values()]
    positions = {str(entry.id_or_name): at for at, entry in enumerate(entries)}
    for at, entry in enumerate(entries):
        if positions[str(entry.id_or_name)] != at:
            raise InputError(f"{path}: the {field} {entry.id!r} is listed twice")
    numbers = np.array([positions.get(str(id), -1) for id in ids], np.int64)[numbers]
    refuse_first(
        numbers < 0, where, lambda row: f"{field} {getattr(rows[row], field)!r} is not listed"
    )
    return numbers, entries


def _entry(field: str, id: int | str) -> Entry:
    if field == "category_id" and isinstance(id, str) and not re.match(WHOLE_NUMBER, id):
        return Entry(name=id)
    return Entry(id)
