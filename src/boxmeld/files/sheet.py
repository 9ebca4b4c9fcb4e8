"""Finds the table in a CSV file and the role of each of its columns, and writes one back."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from boxmeld.files import roles, storage
from boxmeld.files.cells import WHOLE_NUMBER
from boxmeld.files.table import refuse_first

_SEPARATORS = ",;\t|"
_TITLE_LINES = 30  # how far down the header may stand
_FORMULA = r"'*\s*[=+\-@]"  # with the quotes of earlier escaping, so that it can be undone
_NUMBER = r"^[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?$"


@dataclass(frozen=True)
class Sheet:
    """A CSV file's rows that are not empty, as stripped text, with null for an empty cell."""

    path: Path
    cells: pl.DataFrame
    row_numbers: np.ndarray  # as a spreadsheet shows them
    roles: Mapping[str, str]  # role -> column
    separator: str


def read(path: Path, given: Mapping[str, str]) -> Sheet:
    """`given` maps roles to the names of columns, or to "" for none."""
    if not (text := storage.read_text(path).rstrip(" \n")):
        raise ValueError(f"{path}: the file is empty; a table without boxes still has its header")
    top = text.split("\n", _TITLE_LINES)
    header_row, separator, names = _find_header(path, top[:_TITLE_LINES], given)
    last = text[text.rfind("\n") + 1 :]
    if last.strip() and separator not in last and '"' not in last:  # it would pass for an image
        raise ValueError(f"{path}: the last line, {last[:40]!r}, is a note or has been cut off")
    # One column more than the header has shows the rows that are too long.
    places = [str(place) for place in range(len(names) + 1)]
    content = "\n".join([separator.join(places), *top[header_row:], ""]).encode()
    try:
        cells = pl.read_csv(
            content, separator=separator, infer_schema=False, truncate_ragged_lines=True
        )
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0][:120]
        raise ValueError(f"{path}: not valid CSV, as from a stray quote: {cause}") from error
    stripped = pl.all().str.strip_chars().str.replace(f"^'({_FORMULA})", "$1")
    cells = cells.select(stripped).select(pl.when(pl.all() != "").then(pl.all()))
    is_filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    cells, row_numbers = cells.filter(is_filled), np.flatnonzero(is_filled) + header_row + 1
    refuse_first(
        cells[places[-1]].is_not_null(),
        lambda row: f"{path}, row {row_numbers[row]}",
        f"more cells than the header's {len(names)}; is there a {separator!r} outside quotes?",
    )
    if repeated := [name for at, name in enumerate(names) if name and name in names[:at]]:
        raise ValueError(f"{path}, row {header_row}: two columns are named {repeated[0]!r}")
    if patterns := [name for name in names if re.fullmatch(r"\*|\^.*\$", name)]:  # to polars
        raise ValueError(f"{path}, row {header_row}: a column cannot be named {patterns[0]!r}")
    # Columns with no name are pandas' index, or come of a separator at the end of each line.
    cells = cells.select(pl.nth(at).alias(name) for at, name in enumerate(names) if name)
    return Sheet(path, cells, row_numbers, _assign_roles(path, cells, given), separator)


def _find_header(
    path: Path, lines: Sequence[str], given: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The first row that names a box's columns. Titles and notes may stand above it."""
    for number, line in enumerate(lines, start=1):
        separator = max(_SEPARATORS, key=line.count)
        line = line[:100_000].replace("\0", " ")  # more, or NUL, and the csv module raises
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        names = [re.sub(f"^'({_FORMULA})", r"\1", name.strip()) for name in row]
        found = {_role(name, given) for name in names}
        if "predictions" in found or roles.shape_in(found):
            return number, separator, names
    raise ValueError(
        f"{path}: found no header with x1 y1 x2 y2, x y w h, cx cy w h or PredictionString; "
        "name other columns with --columns, such as x1=Left"
    )


def _role(name: str, given: Mapping[str, str]) -> str | None:
    for role, column in given.items():
        if column and roles.plain(column) == roles.plain(name):
            return role
    usual = roles.role_of(name)
    return None if given.get(usual or "") == "" else usual


def _assign_roles(path: Path, cells: pl.DataFrame, given: Mapping[str, str]) -> dict[str, str]:
    claims: dict[str, list[str]] = {}
    for name in cells.columns:
        if role := _role(name, given):
            claims.setdefault(role, []).append(name)
    for role, column in given.items():
        named = [name for name in cells.columns if roles.plain(name) == roles.plain(column)]
        if column and not named and role not in claims and role != "score":
            raise ValueError(f"{path}: no column {column!r} among {', '.join(cells.columns)}")
        if column and named:
            claims[role] = named
    _settle_by_context(claims, cells)
    for role, names in claims.items():
        if len(names) > 1:
            raise ValueError(
                f"{path}: the {role} may be {' or '.join(map(repr, names))}; "
                f"give --columns {role}={names[0]}"
            )
    if "angle" in claims:
        raise ValueError(
            f"{path}: rotated boxes are read as corners, x1 y1 to x4 y4, not with an angle; "
            f"to ignore {claims['angle'][0]!r}, give --columns angle="
        )
    if not claims.keys() & {"image", "file_name"}:
        raise ValueError(f"{path}: no column names the image; give --columns image=NAME")
    return {role: names[0] for role, names in claims.items()}


def _settle_by_context(claims: dict[str, list[str]], cells: pl.DataFrame) -> None:
    """Some names have a second meaning, which the other columns show."""
    for role, names in claims.items():
        claims[role] = [name for name in names if cells[name].is_not_null().any()] or names
    ids = [name for name in cells.columns if roles.plain(name) == "id"]
    if ids and not claims.keys() & {"image", "file_name"}:
        claims["image"] = ids
    labels = claims.get("label", [])
    numbered = [name for name in labels if cells[name].str.contains(WHOLE_NUMBER).all()]
    if numbered and "class_id" not in claims:  # "class" holds numbers as often as names
        labels.remove(class_id := min(numbered, key=lambda name: "name" in name.lower()))
        claims["class_id"] = [class_id]
        if not labels:
            del claims["label"]
    shape = roles.shape_in(claims) or ()
    for role, word in (("w", "width"), ("h", "height")):
        names = claims.get(role, [])
        whole = [name for name in names if roles.plain(name) == word]
        if whole and (role not in shape or len(names) > 1):  # the box does without it
            names.remove(whole[0])
            claims.setdefault(f"image_{word}", whole[:1])
    for role in {role for other in roles.SHAPES for role in other} - set(shape):
        claims.pop(role, None)


def write(cells: pl.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a quote in front, which `read` drops."""
    escaped = [_escape(column) if column.dtype == pl.String else column for column in cells]
    cells = pl.DataFrame(escaped)
    cells.columns = _escape(pl.Series(cells.columns)).to_list()
    separator = "\t" if storage.suffix_of(path) == ".tsv" else ","
    with storage.writing(path) as stream:
        stream.write(cells.write_csv(separator=separator).encode())


def _escape(texts: pl.Series) -> pl.Series:
    is_formula = texts.str.contains(f"^{_FORMULA}").fill_null(False)
    if not is_formula.any():
        return texts
    is_formula &= ~texts.str.contains(_NUMBER).fill_null(False)
    return ("'" + texts).zip_with(is_formula, texts).rename(texts.name)
