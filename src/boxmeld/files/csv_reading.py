"""Reads CSV files: one box a row, or one image a row with Kaggle's PredictionString."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from boxmeld.files import cells, roles, sheet
from boxmeld.files.matching import as_words, without_extension
from boxmeld.files.sheet import Sheet
from boxmeld.files.table import (
    BoxTable,
    Entry,
    Layout,
    Locator,
    Voters,
    check_boxes,
    complete_scores,
    known_size,
    looks_normalised,
    refuse_first,
)


def read(
    path: Path, fields: Sequence[str] | None, columns: Mapping[str, str], decimal: str | None
) -> BoxTable:
    """`columns` maps roles to names. The role "source" splits the file into voters."""
    found = sheet.read(path, columns)
    by_role = pl.DataFrame({role: found.cells[name] for role, name in found.roles.items()})

    def where_row(row: int) -> str:
        return f"{path}, row {found.row_numbers[row]}"

    def where(box: int) -> str:
        return where_row(int(rows[box]))

    is_kaggle = "predictions" in found.roles
    if is_kaggle:
        rows, texts = _split_predictions(path, by_role["predictions"], fields, where_row)
    else:
        rows, texts = _rows_with_boxes(by_role)
    shape = roles.shape_in(texts.columns) or ()
    numeric = [*shape, "score"] if "score" in texts.columns else shape
    usual_mark = "," if found.separator == ";" else "."
    numbers = cells.read_numbers(texts.select(numeric), where, decimal, usual_mark)
    boxes = cells.read_boxes(numbers, where)
    scores = _read_scores(numbers, "source" in found.roles, where)
    option = "--fields" if is_kaggle else "--columns"
    check_boxes(boxes, scores, where, f"; if these are not {' '.join(shape)}, give {option}")
    image_of_rows, images = _read_images(by_role, where_row)
    class_numbers, classes = cells.read_classes(texts, where)
    normalised = looks_normalised(boxes)
    unread = found.cells.drop(found.roles.values())
    extras = {column.name: column.gather(rows) for column in unread}
    layout = Layout(
        "kaggle" if is_kaggle else "csv",
        normalised if len(boxes) else None,
        found.cells.columns,
        found.roles,
        [field for field in fields or () if is_kaggle and field != roles.IGNORED],
        found.cells.filter(is_kaggle | (np.bincount(rows, minlength=len(by_role)) == 0)),
    )
    voters = None
    if "source" in found.roles:
        voters = _read_voters(by_role["source"], image_of_rows, rows, where_row)
    numbered = boxes, scores, image_of_rows[rows], class_numbers
    table = BoxTable(str(path), *numbered, images, classes, layout, normalised, extras, voters)
    if not is_kaggle:
        _refuse_unnamed_roles(found, table, columns)
        if shape == roles.XYWH and normalised and "x" not in columns:
            _refuse_centres(found, numbers.select(shape).to_numpy())
    return table


def _rows_with_boxes(by_role: pl.DataFrame) -> tuple[np.ndarray, pl.DataFrame]:
    """A row with no coordinates, or pandas' NaN for all, only says that the image was seen."""
    coordinates = pl.col(*roles.shape_in(by_role.columns) or ())
    is_given = ~coordinates.is_in(["nan", "NaN", "NA"]).fill_null(True) & coordinates.is_not_null()
    has_box = by_role.select(pl.any_horizontal(is_given)).to_series()
    return np.flatnonzero(has_box), by_role.filter(has_box)


def _split_predictions(
    path: Path, strings: pl.Series, fields: Sequence[str] | None, where: Locator
) -> tuple[np.ndarray, pl.DataFrame]:
    """Each box's row, and its fields."""
    if not fields:
        raise ValueError(
            f"{path}: each competition orders a PredictionString in its own way; "
            'give --fields, such as "label score x1 y1 x2 y2" or "score x y w h"'
        )
    words = cells.split_words(strings)
    counts = words.list.len().fill_null(0).cast(pl.Int64).to_numpy()
    refuse_first(
        counts % len(fields) != 0,
        where,
        lambda row: f"{counts[row]} values do not make boxes of {' '.join(fields)}",
    )
    flat = words.drop_nulls().explode().drop_nulls()
    texts = {role: flat.gather_every(len(fields), at) for at, role in enumerate(fields)}
    return np.arange(len(counts)).repeat(counts // len(fields)), pl.DataFrame(texts)


def _read_scores(numbers: pl.DataFrame, has_voters: bool, where: Locator) -> np.ndarray:
    if "score" not in numbers.columns:
        return np.ones(len(numbers))
    scores = numbers["score"].fill_null(1).to_numpy()
    if has_voters:  # people, who give no scores, may vote beside models
        return scores
    return complete_scores(scores, numbers["score"].is_null().to_numpy(), where)


def _read_images(by_role: pl.DataFrame, where: Locator) -> tuple[np.ndarray, list[Entry]]:
    keys = by_role["image" if "image" in by_role.columns else "file_name"]
    refuse_first(keys.is_null(), where, "the row names no image")
    numbers, first_rows = cells.distinct_texts(keys)
    firsts = by_role[first_rows]

    def column(role: str, dtype: type[pl.DataType]) -> list:
        if role not in firsts.columns:
            return [None] * len(firsts)
        return firsts[role].cast(dtype, strict=False).to_list()

    images = []
    ids = cells.as_ids(firsts[keys.name].to_list())
    widths, heights = column("image_width", pl.Float64), column("image_height", pl.Float64)
    for id, name, *size in zip(ids, column("file_name", pl.String), widths, heights, strict=True):
        if name is None and without_extension(str(id)) != str(id):
            name = id
        images.append(Entry(id if keys.name == "image" else None, name, known_size(*size)))
    return numbers, images


def _read_voters(
    names: pl.Series, image_of_rows: np.ndarray, rows: np.ndarray, where: Locator
) -> Voters:
    refuse_first(names.is_null(), where, "the source column is empty")
    numbers, first_rows = cells.distinct_texts(names, as_words)
    ballots = pl.DataFrame([image_of_rows, numbers]).unique(maintain_order=True).to_numpy()
    return Voters(names.gather(first_rows).to_list(), numbers[rows], ballots)


def _refuse_unnamed_roles(found: Sheet, table: BoxTable, given: Mapping[str, str]) -> None:
    """A file may lack scores or classes, but not have them under a name that is passed over."""
    settled = {*found.roles, *(role for role, name in given.items() if not name)}
    for name, texts in table.extras.items():
        values = texts.str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls()
        is_fractional = (values % 1 != 0).any()
        role = None
        if is_fractional and values.is_between(0, 1).all() and "score" not in settled:
            role = "score"
        elif not is_fractional and not settled & {"label", "class_id"}:
            pairs = pl.DataFrame({"image": table.image_numbers, "text": texts})
            varies_within_images = pairs.n_unique() > pairs["image"].n_unique()
            is_serial_number = len(values) == len(texts) == texts.n_unique()
            role = "label" if varies_within_images and not is_serial_number else None
        if role:
            raise ValueError(
                f"{found.path}: no column is named {role}, but {name!r} may be it; "
                f"give --columns {role}={name}, or {role}= for none"
            )


def _refuse_centres(found: Sheet, values: np.ndarray) -> None:
    if roles.count_outside(values, roles.XYWH) > roles.count_outside(values, roles.CXCYWH):
        x, y = found.roles["x"], found.roles["y"]
        raise ValueError(
            f"{found.path}: {x} and {y} look like centres, not top left corners; "
            f"give --columns cx={x} cy={y}, or x={x} to keep them as corners"
        )
