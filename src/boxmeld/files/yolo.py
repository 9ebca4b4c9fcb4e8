"""YOLO txt: a file for each image, a line for each box."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from boxmeld.files import cells, roles, storage
from boxmeld.files.matching import without_extension, without_folders
from boxmeld.files.table import (
    BoxTable,
    Entry,
    Layout,
    Locator,
    check_boxes,
    looks_normalised,
    refuse_first,
)

CLASS_LIST = "classes.txt"  # where labelling tools keep the names, among the labels

_UPRIGHT, _ROTATED = ("label", *roles.CXCYWH), ("label", *roles.CORNERS)
_SCORE_SECOND = ("label", "score", *roles.CXCYWH)
_ULTRALYTICS = {
    len(fields): fields
    for box in (_UPRIGHT, _ROTATED)
    for fields in (box, (*box, "score"), (*box, "score", roles.IGNORED))  # the last is a track id
}
_ADVICE = 'give the order with --fields, such as "label score x1 y1 x2 y2", with _ to skip one'


def read(path: Path, fields: Sequence[str] | None, decimal: str | None) -> BoxTable:
    """A folder of files, or one file."""
    files = _label_files(path) if path.is_dir() else [path]
    storage.check_size(path, sum(file.stat().st_size for file in files))
    lines = (
        pl.DataFrame({"text": map(storage.read_text, files)}, schema={"text": pl.String})
        .with_row_index("file")
        .with_columns(pl.col("text").str.split("\n"))
        .with_columns(line=pl.int_ranges(1, pl.col("text").list.len() + 1))
        .explode("text", "line")
        .with_columns(pl.col("text").str.strip_chars())
        .filter(pl.col("text") != "")
    )

    def where(row: int) -> str:
        return f"{files[lines['file'][row]]}, line {lines['line'][row]}"

    words = cells.split_words(lines["text"])
    counts = words.list.len()
    order = fields or _ULTRALYTICS.get(counts[0] if len(counts) else len(_UPRIGHT), ())
    expected = f"{len(order)} ({' '.join(order)})" if order else "those of a box"
    refuse_first(
        counts != len(order), where, lambda row: f"{counts[row]} values, not {expected}; {_ADVICE}"
    )
    texts = pl.DataFrame({role: words.list.get(at) for at, role in enumerate(order)})
    numbers = cells.read_numbers(texts.drop("label", roles.IGNORED, strict=False), where, decimal)
    if fields is None:
        _check_ultralytics_layout(texts, numbers, where)
        if order == (*_UPRIGHT, "score") and _is_score_second(path, numbers.to_numpy()):
            numbers.columns = list(_SCORE_SECOND[1:])
    boxes = cells.read_boxes(numbers, where)
    scores = numbers["score"].to_numpy() if "score" in order else np.ones(len(boxes))
    check_boxes(boxes, scores, where, f"; {_ADVICE}")
    class_numbers, classes = cells.read_classes(texts, where)
    images = [Entry(name=file.stem) for file in files]
    columns = boxes, scores, lines["file"].cast(pl.Int64).to_numpy(), class_numbers
    normalised = fields is None or looks_normalised(boxes)
    return BoxTable(str(path), *columns, images, classes, Layout("yolo", normalised), normalised)


def _label_files(folder: Path) -> list[Path]:
    visible = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    files = [file for file in visible if file.suffix.lower() == ".txt"]
    for file in files:
        storage.check_name(folder, file.name)
    if visible and not files:
        hint = f"; did you mean {folder / 'labels'}?" if (folder / "labels").is_dir() else ""
        raise ValueError(f"{folder}: this folder has no .txt files{hint}")
    return [file for file in files if file.name != CLASS_LIST]


def _check_ultralytics_layout(texts: pl.DataFrame, numbers: pl.DataFrame, where: Locator) -> None:
    """Polygons, keypoints and pixels can have just as many values on a line."""
    for role in {"label", roles.IGNORED} & set(texts.columns):
        is_whole = (texts[role].cast(pl.Float64, strict=False) % 1 == 0).fill_null(False)
        what = "class" if role == "label" else "last value, a track id,"
        refuse_first(~is_whole, where, f"the {what} is not a whole number; {_ADVICE}")
    is_large = numbers.select(pl.any_horizontal(pl.all().abs().is_between(2, np.inf, "none")))
    refuse_first(is_large.to_series(), where, f"YOLO values are from 0 to 1; {_ADVICE}")
    if "score" in numbers.columns:
        refuse_first(numbers["score"] > 1, where, f"the score is above 1; {_ADVICE}")


def _is_score_second(path: Path, values: np.ndarray) -> bool:
    """Ultralytics puts the score last, others second. Read wrongly, boxes leave the image."""
    if_last = roles.count_outside(values[:, :4], roles.CXCYWH)
    if_second = roles.count_outside(values[:, 1:], roles.CXCYWH)
    if if_last <= if_second:
        return False
    if if_second == 0 and if_last >= max(20, len(values) / 5):
        return True
    raise ValueError(
        f"{path}: cannot tell which column is the score: {if_last} box(es) leave the image if it "
        f'is last, {if_second} if second; give --fields "label cx cy w h score" or '
        f'"{" ".join(_SCORE_SECOND)}"'
    )


def write(table: BoxTable, folder: Path, fields: Sequence[str] | None) -> None:
    fields = fields or (*(_ROTATED if table.is_rotated else _UPRIGHT), "score")
    table = table.in_units(True, "YOLO txt is normalised, but these boxes are in pixels")
    files = {}
    if all(str(kind.id).isdecimal() for kind in table.classes):
        labels = [kind.id for kind in table.classes]
    else:
        labels = list(range(len(table.classes)))
        files[CLASS_LIST] = "\n".join(" ".join(kind.name_or_id.split()) for kind in table.classes)
    texts = cells.join_by_image(table, fields, labels, "\n")
    for image, text in zip(table.images, texts, strict=True):
        name = without_extension(without_folders(image.name_or_id)) + ".txt"
        storage.check_name(folder, name)
        if name.startswith(".") or Path(name).drive or len(name.encode()) > 255:
            raise ValueError(f"{folder}: image {image.name_or_id!r} cannot be the name of a file")
        if name in files or name == CLASS_LIST:
            raise ValueError(f"{folder}: {name} is already taken, for image {image.name_or_id!r}")
        files[name] = text
    if folder.is_dir() and (other := {file.name for file in folder.iterdir()} - set(files)):
        raise ValueError(f"{folder}: replacing it would lose {min(other)}; pick a new folder")
    with storage.replacing(folder) as draft:
        draft.mkdir()
        for name, text in files.items():
            with open(draft / name, "x", encoding="utf-8") as file:  # A and a may be one file
                file.write(text and text + "\n")
