"""Writes CSV files, in the columns of the first input where that was one too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from boxmeld.files import cells, roles, sheet
from boxmeld.files.table import BoxTable, Layout

_FUSED = "fused"  # what the source column says of a merged box


def write_boxes(table: BoxTable, path: Path) -> None:
    layout = table.layout if table.layout.format == "csv" else _own_layout(table)
    table = _in_units_of(layout, table)
    # Neither scores nor classes may be lost for want of a column.
    needs_label = len(table.classes) > 1 and "class_id" not in layout.roles
    for role in ("label", "score") if needs_label else ("score",):
        if role not in layout.roles:
            name = role if role not in layout.columns else f"{_FUSED}_{role}"
            columns, named = [*layout.columns, name], {**layout.roles, role: name}
            layout = replace(layout, columns=columns, roles=named)
    by_role = {
        **cells.number_columns(table, roles.shape_in(layout.roles) or ()),
        **_image_columns(table, table.image_numbers, layout),
        "class_id": cells.spread([kind.id_or_name for kind in table.classes], table.class_numbers),
        "label": cells.spread([kind.name_or_id for kind in table.classes], table.class_numbers),
    }
    rows = {**table.extras, **{name: by_role[role] for role, name in layout.roles.items()}}
    boxless = np.flatnonzero(np.bincount(table.image_numbers, minlength=len(table.images)) == 0)
    placeholders = _image_rows(table, boxless, layout)
    merged = pl.concat([pl.DataFrame(rows), placeholders], how="diagonal")
    order = np.argsort(np.concatenate([table.image_numbers, boxless]), kind="stable")
    sheet.write(_in_columns(merged[order], layout), path)


def write_prediction_strings(table: BoxTable, path: Path, fields: Sequence[str] | None) -> None:
    layout = table.layout
    if layout.format != "kaggle":
        named = {"image": "image_id", "predictions": "PredictionString"}
        layout = Layout("kaggle", table.normalised, list(named.values()), named)
    if not (fields := fields or layout.fields):
        raise ValueError(f'{path}: give --output-fields, such as "label score x1 y1 x2 y2"')
    table = _in_units_of(layout, table)
    strings = cells.join_by_image(table, fields, [kind.id_or_name for kind in table.classes], " ")
    column = pl.Series(layout.roles["predictions"], [text or None for text in strings], pl.String)
    rows = _image_rows(table, np.arange(len(table.images)), layout).with_columns(column)
    sheet.write(_in_columns(rows, layout), path)


def _own_layout(table: BoxTable) -> Layout:
    """Columns for all that is known of the boxes."""
    known = {
        "image": any(image.id is not None for image in table.images) or not table.images,
        "file_name": any(image.name is not None for image in table.images),
        "class_id": any(kind.id is not None for kind in table.classes),
        "label": any(kind.name is not None for kind in table.classes),
        **dict.fromkeys(["score", *(roles.CORNERS if table.is_rotated else roles.XYXY)], True),
        **dict.fromkeys(["image_width", "image_height"], any(i.size for i in table.images)),
    }
    named = {role: "image_id" if role == "image" else role for role in known if known[role]}
    columns = [*named.values(), *table.extras.keys() & {"iscrowd"}]
    return Layout("csv", table.normalised, columns, named)


def _in_units_of(layout: Layout, table: BoxTable) -> BoxTable:
    normalised = table.normalised if layout.normalised is None else layout.normalised
    return table.in_units(normalised, "the first input is in other units than these boxes")


def _image_columns(table: BoxTable, numbers: np.ndarray, layout: Layout) -> dict[str, pl.Series]:
    sizes = [[f"{side:.10g}" for side in i.size] if i.size else [None] * 2 for i in table.images]
    values: dict[str, Sequence[object]] = {
        "image": [image.id_or_name for image in table.images],
        "file_name": [image.name_or_id for image in table.images],
        "image_width": [size[0] for size in sizes],
        "image_height": [size[1] for size in sizes],
        "source": [_FUSED] * len(table.images),
    }
    return {role: cells.spread(values[role], numbers) for role in values if role in layout.roles}


def _image_rows(table: BoxTable, numbers: np.ndarray, layout: Layout) -> pl.DataFrame:
    """A row for each of these images, with what the input's own row had, such as "No finding"."""
    by_role = _image_columns(table, numbers, layout)
    rows = pl.DataFrame({layout.roles[role]: column for role, column in by_role.items()})
    if layout.boxless_rows is None:
        return rows
    key = layout.roles.get("image") or layout.roles["file_name"]
    numeric = (*(roles.shape_in(layout.roles) or ()), "score", "predictions")
    rewritten = {*rows.columns, *(layout.roles.get(role, "") for role in numeric)} - {key}
    kept = layout.boxless_rows.drop(rewritten, strict=False).unique(key, keep="first")
    return rows.join(kept, on=key, how="left", maintain_order="left")


def _in_columns(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    empty = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
    return pl.DataFrame({name: rows.get_column(name, default=empty) for name in layout.columns})
