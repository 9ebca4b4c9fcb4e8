"""Between columns of text, named by role, and a `BoxTable`. CSV and txt files share this."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from boxmeld.files import roles
from boxmeld.files.matching import as_words, composed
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
    mark = decimal or _find_decimal_mark(cells, where)
    gap = r"[,\s]" if mark == "." else r"[.\s]"
    is_grouped = pl.all().str.contains(rf"^-?[1-9]\d{{0,2}}({gap}\d{{3}})+([{mark}]|$)")
    ungrouped = pl.when(is_grouped).then(pl.all().str.replace_all(gap, "")).otherwise(pl.all())
    numbers = cells.select(ungrouped.str.replace(mark, ".", literal=True))
    numbers = numbers.cast(pl.Float64, strict=False)
    for column in cells:
        _refuse_cell(column, column.is_not_null() & numbers[column.name].is_null(), where)
    return numbers


def _find_decimal_mark(cells: pl.DataFrame, where: Locator) -> str:
    """Refuses a file in which the mark might as well separate thousands."""
    texts = pl.concat([column.rename("") for column in cells]).drop_nulls()
    thousands = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
    telling = texts.filter(~texts.str.contains(thousands))
    decimals = {mark: telling.str.contains(rf"^[^{mark}]*[{mark}][^.,]*$").sum() for mark in ".,"}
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


def distinct_texts(
    texts: pl.Series, key: Callable[[str], str] = composed
) -> tuple[np.ndarray, list[int]]:
    """Numbers the texts that differ in `key`. For each number, a row with its usual spelling."""
    numbers, spellings = factorize(texts.to_list())
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
    same, _ = factorize([key(spelling) for spelling in spellings])
    by_use = np.argsort(-np.bincount(numbers), kind="stable")
    usual = by_use[np.unique(same[by_use], return_index=True)[1]]
    return same[numbers], first_rows[usual].tolist()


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
    present = [column for column in present if column.is_not_null().any()] or present
    for column in present:
        refuse_first(column.is_null(), where, "the box has no class")
    keys, names = present[0], present[-1]
    is_numbered = keys.unique().str.contains(WHOLE_NUMBER).all()
    numbers, rows = distinct_texts(keys, _without_point if is_numbered else as_words)
    ids = as_ids([_without_point(key) if is_numbered else key for key in keys.gather(rows)])
    if len(present) == 1:
        return numbers, [Entry(id) if is_numbered else Entry(name=str(id)) for id in ids]
    name_numbers, name_rows = distinct_texts(names, as_words)
    others = np.array(rows, np.int64)[numbers]
    refuse_first(
        name_numbers != name_numbers[others],
        where,
        lambda row: f"class {keys[row]} is {names[row]!r} here, {names[int(others[row])]!r} before",
    )
    usual_names = names.gather(name_rows).gather(name_numbers[rows])
    return numbers, list(map(Entry, ids, usual_names))


def _without_point(whole_number: str) -> str:
    """pandas writes 3.0 in a column that has gaps."""
    return whole_number.partition(".")[0]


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
