"""Between columns of text, named by role, and a `BoxTable`. CSV and txt files share this."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import polars as pl

from boxmeld.files import roles
from boxmeld.files.table import BoxTable, Entry, Locator, factorize, refuse_first

WHOLE_NUMBER = r"^-?[0-9]{1,18}(\.0*)?$"


def split_words(texts: pl.Series) -> pl.Series:
    """The words of each text, which must be stripped and not empty."""
    return texts.str.replace_all(r"\s{2,}|[^\S ]", " ").str.split(" ")


def read_numbers(
    cells: pl.DataFrame, where: Locator, decimal: str | None, usual: str = "."
) -> pl.DataFrame:
    """Text as float64, with empty cells as null.

    The decimal mark is `decimal`, or else the one in the file. `usual` is the mark that goes
    with the file's separator.
    """
    numbers = cells.cast(pl.Float64, strict=False)
    is_plain = numbers.null_count().equals(cells.null_count())
    if decimal is None and is_plain and usual == ".":
        return numbers
    if decimal is None:
        mark, ungrouped = _find_decimal_mark(cells, where), pl.all()
    else:
        separator = "," if decimal == "." else "."
        is_grouped = pl.all().str.contains(rf"^-?[1-9]\d{{0,2}}([{separator}\s]\d{{3}})+(\D|$)")
        joined = pl.all().str.replace_all(rf"[{separator}\s]", "")
        mark, ungrouped = decimal, pl.when(is_grouped).then(joined).otherwise(pl.all())
    numbers = cells.select(ungrouped.str.replace(mark, ".", literal=True))
    numbers = numbers.cast(pl.Float64, strict=False)
    for column in cells:
        _refuse_cell(column, column.is_not_null() & numbers[column.name].is_null(), where)
    return numbers


def _find_decimal_mark(cells: pl.DataFrame, where: Locator) -> str:
    """Refuses a file in which the mark might as well separate thousands."""
    texts = pl.concat([column.rename("") for column in cells]).drop_nulls()
    marked = {mark: texts.filter(texts.str.contains(mark, literal=True)) for mark in ".,"}
    thousands = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
    decimals = {mark: (~found.str.contains(thousands)).sum() for mark, found in marked.items()}
    mark = "," if decimals[","] > decimals["."] else "."
    for doubtful in ".,":
        if doubtful != mark or not decimals[mark]:
            for column in cells:
                is_doubtful = column.str.contains(thousands) & column.str.contains(f"[{doubtful}]")
                cause = "may have a decimal mark or a thousands mark; give --decimal . or ,"
                _refuse_cell(column, is_doubtful.fill_null(False), where, cause)
    return mark


def _refuse_cell(
    column: pl.Series, is_bad: pl.Series, where: Locator, cause: str = "is not a number"
) -> None:
    refuse_first(is_bad, where, lambda row: f"{column.name} {column[row][:40]!r} {cause}")


def read_boxes(numbers: pl.DataFrame, where: Locator) -> np.ndarray:
    shape = roles.shape_in(numbers.columns) or ()
    for role in shape:
        refuse_first(numbers[role].is_null(), where, f"{role} is empty")
    return roles.to_corners(numbers.select(shape).to_numpy(order="c"), shape)


def distinct_texts(texts: pl.Series) -> tuple[np.ndarray, list[int]]:
    """Each text's number, and each number's first row. Accents may be composed or not."""
    numbers, spellings = factorize(texts.to_list())
    same, _ = factorize([unicodedata.normalize("NFC", spelling) for spelling in spellings])
    numbers = same[numbers]
    is_first = np.diff(np.maximum.accumulate(numbers), prepend=-1) > 0
    return numbers, np.flatnonzero(is_first).tolist()


def as_ids(texts: Sequence[str]) -> Sequence[int | str]:
    """Integers if all of these would be written back the same, as "7" would and "007" not."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        return [int(text) for text in texts]
    return texts


def read_classes(cells: pl.DataFrame, where: Locator) -> tuple[np.ndarray, list[Entry]]:
    """From the columns "class_id" and "label", of which either or both may be missing."""
    present = [cells[role] for role in ("class_id", "label") if role in cells.columns]
    if not present:
        return np.zeros(len(cells), np.int64), [Entry(0)]
    for column in present:
        refuse_first(column.is_null(), where, f"the box has no {column.name}")
    keys, names = present[0], present[-1]
    numbers, first_rows = distinct_texts(keys)
    spellings = keys.gather(first_rows)
    is_numbered = spellings.str.contains(WHOLE_NUMBER).all()
    if is_numbered:  # pandas writes 3.0 in a column that has gaps
        same, ids = factorize(spellings.str.replace(r"\.0*$", "").to_list())
        numbers, first_rows = same[numbers], np.take(first_rows, _first_of_each(same)).tolist()
    else:
        ids = spellings.to_list()
    if len(present) == 1:
        return numbers, [Entry(id) if is_numbered else Entry(name=str(id)) for id in as_ids(ids)]
    name_numbers, _ = distinct_texts(names)
    firsts = np.array(first_rows, np.int64)[numbers]
    refuse_first(
        name_numbers != name_numbers[firsts],
        where,
        lambda row: f"class {keys[row]} is {names[row]!r} here, {names[int(firsts[row])]!r} above",
    )
    return numbers, list(map(Entry, as_ids(ids), names.gather(first_rows)))


def _first_of_each(numbers: np.ndarray) -> np.ndarray:
    return np.unique(numbers, return_index=True)[1]


def number_columns(table: BoxTable, shape: Sequence[str]) -> dict[str, pl.Series]:
    """Scores and coordinates by role, rounded just enough to shed the noise of conversions."""
    if table.is_rotated != (shape == roles.CORNERS) and len(table):
        kind = "rotated" if table.is_rotated else "upright"
        raise ValueError(
            f"{table.origin}: {kind} boxes cannot be written as {' '.join(shape)}; "
            "write a YOLO folder or a CSV"
        )
    values = roles.from_corners(table.boxes.reshape(-1, len(shape)), shape)
    values = values.round(10 if table.normalised else 6) + 0.0  # no negative zeros
    columns = {role: pl.Series(role, values[:, at]) for at, role in enumerate(shape)}
    return {**columns, "score": pl.Series("score", table.scores).round_sig_figs(10)}


def spread(values: Sequence[object], numbers: np.ndarray) -> pl.Series:
    """A column of text that has `values[number]` for each number."""
    texts = [None if value is None else str(value) for value in values]
    return pl.Series(texts, dtype=pl.String).gather(numbers)


def join_by_image(
    table: BoxTable, fields: Sequence[str], labels: Sequence[object], separator: str
) -> list[str]:
    """For each image, the fields of its boxes: spaces within a box, and `separator` between."""
    columns = number_columns(table, roles.shape_in(fields) or ())
    columns["label"] = spread(labels, table.class_numbers)
    spaced = [label for label in map(str, labels) if len(label.split()) != 1]
    if "label" in fields and spaced:
        raise ValueError(f"{table.origin}: this format cannot hold the space in {spaced[0]!r}")
    if "label" not in fields and len(np.unique(table.class_numbers)) > 1:
        raise ValueError(f"{table.origin}: there are several classes, so the fields need a label")
    line = pl.concat_str([field for field in fields if field in columns], separator=" ")
    lines = pl.DataFrame({**columns, "image": table.image_numbers}).select("image", line=line)
    texts = dict(lines.group_by("image").agg(pl.col("line").str.join(separator)).iter_rows())
    return [texts.get(number, "") for number in range(len(table.images))]
